// Checks that the daemon's resource use stays bounded under fork and owner churn. See docs/performance.md and --help.
await import('./bench/build.mjs');
await import('./bench/soak.mjs');
