// Measures every target: see docs/performance.md, and --help.
await import('./bench/build.mjs');
await import('./bench/main.mjs');
