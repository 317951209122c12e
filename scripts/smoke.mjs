// Smoke-tests a built addon's read, watch and signal functions on Node 18 or later: node scripts/smoke.mjs FILE.node
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';

const addon = createRequire(import.meta.url)(resolve(process.argv[2]));
assert.ok(addon.readSystemInfo().bootId);

const cursor = addon.openTableCursor();
const child = spawn('sleep', ['60'], { cwd: '/', stdio: 'ignore' });
process.on('exit', () => child.kill('SIGKILL'));
const [pid, start, ppid] = addon.readProcess(child.pid);
assert.deepEqual([pid, ppid], [child.pid, process.pid]);
assert.ok((await addon.readTable()).includes(start));
assert.ok((await addon.readTableChanges(cursor)).born.includes(start));
assert.equal((await addon.details.cwd(Float64Array.of(pid, start)))[0].path, '/');

const exited = Promise.all([
  once(child, 'exit'),
  new Promise((listener) => {
    const exitWatcher = addon.openExitWatcher((tokens) => {
      addon.closeExitWatcher(exitWatcher);
      listener(tokens);
    });
    assert.ok(addon.watchExit(exitWatcher, pid, start, 7));
  }),
]);
const TERM = 0;
await addon.sendSignals(Float64Array.of(pid, start, 0, 0), TERM);
assert.deepEqual(await exited, [[null, 'SIGTERM'], [7]]);
