// `npm start` runs the daemon. `npm start -- ARGS` runs any other command in the caller's working directory.
import './build.mjs';

if (process.argv.length === 2) process.argv.push('daemon');
process.chdir(process.env.INIT_CWD ?? '.');
await import('../dist/cli.mjs');
