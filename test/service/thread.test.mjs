// An embedded service runs on its own thread, independent of a slow, blocked or unusually configured embedder.
import { ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { format } from 'node:util';
import { describe, expect, vi } from 'vitest';
import { startAgent, writeConfig } from '../support/daemon.mjs';
import { isAlive, waitUntil } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import { LIBRARY_SPECIFIER, runEmbedder, startEmbeddedService } from '../support/library.mjs';
import { MARKED_LEAK_COMMAND, waitForLeakPid } from '../support/run.mjs';
import { startShellOrphan } from '../support/sweep.mjs';
import { test } from '../support/test.mjs';

/** Blocks this thread until `check` returns true or `timeoutMs` elapses. */
function blockUntil(check, timeoutMs) {
  const cell = new Int32Array(new SharedArrayBuffer(4));
  for (const end = Date.now() + timeoutMs; !check() && Date.now() < end;) Atomics.wait(cell, 0, 0, 10);
}

/** Calls `callback` with the pid of the next child, after the fork and before `spawn` returns. */
function interceptNextFork(callback) {
  const spy = vi.spyOn(ChildProcess.prototype, 'spawn').mockImplementation(function (options) {
    spy.mockRestore();
    const result = this.spawn(options);
    callback(this.pid);
    return result;
  });
}

function sendHelloSync(environment, hello) {
  const program = `const client = await (await import(${LIBRARY_SPECIFIER})).connect({ stateDir: 'embedded' });
    await client.request(${JSON.stringify({ cmd: 'procs-hello', ...hello })});`;
  execFileSync(process.execPath, ['--input-type=module', '-e', program], {
    cwd: environment.root,
    env: environment.env,
  });
}

test("a reap proceeds while the embedder's event loop is blocked", async ({ environment }) => {
  const worker = (await startEmbeddedService(environment)).sh(`${MARKED_LEAK_COMMAND}; exec sleep 120`);
  const pid = await waitForLeakPid(environment);
  worker.child.kill();
  blockUntil(() => !isAlive(pid), 20_000);
  expect(isAlive(pid)).toBe(false);
});

describe('a spawned worker that the service thread has not registered yet', () => {
  test('is spared by a reap of its pid', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    const env = { ...environment.env, GLEANER_HOME: environment.createDirectory('embedded') };
    let reaped;
    interceptNextFork((pid) => {
      reaped = once(spawn(process.execPath, [CLI_PATH, 'reap', String(pid)], { cwd: environment.root, env }), 'exit');
      blockUntil(() => !isAlive(pid), 1500);
    });
    const { child } = service.spawn('sleep', ['120'], { cwd: environment.root, stdio: 'ignore' });
    await reaped;
    expect(isAlive(child.pid)).toBe(true);
  });

  test('becomes a single owner with the worker role if its own hello arrives first', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    interceptNextFork((pid) => sendHelloSync(environment, { id: 'early', pid, role: 'main' }));
    const worker = service.spawn('sleep', ['120'], { id: 'early', cwd: environment.root, stdio: 'ignore' });
    expect((await service.procs()).owners).toMatchObject([{ id: 'early', role: 'worker' }]);
    expect(await worker.stop()).toMatchObject({ reason: 'stopped', termed: 1 });
  });

  test('does not reap the processes of an agent that has just registered with the same id', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    const agent = await startAgent(environment, { id: 'both', registers: false });
    const leftover = await agent.leak('sleep 120');
    interceptNextFork(() => sendHelloSync(environment, { id: 'both', pid: agent.pid }));
    const worker = service.spawn('sleep', ['120'], { id: 'both', cwd: environment.root, stdio: 'ignore' });
    await worker.stop();
    expect([worker.child.pid, agent.pid, leftover].map(isAlive)).toEqual([false, true, true]);
  });
});

test("spawn rejects every id of a live owner and accepts it after the owner's bye", async ({ environment }) => {
  const service = await startEmbeddedService(environment);
  const { pid } = await startAgent(environment, { id: 'first', registers: false });
  for (const id of ['first', 'second']) await service.handle({ cmd: 'procs-hello', id, pid });
  for (const id of ['first', 'second']) expect(() => service.sh('true', { id })).toThrow(/belongs to the live pid/);
  await service.handle({ cmd: 'procs-bye', id: 'first' });
  expect(await service.sh('true', { id: 'second' }).reaped).toMatchObject({ owner: 'second' });
});

test('spawn applies a markerKey change in the config file', async ({ environment }) => {
  const service = await startEmbeddedService(environment, { stateDir: environment.home });
  writeConfig(environment, { markerKey: 'MINE' });
  await waitUntil(async () => (await once(service.sh('[ -n "$MINE" ]').child, 'exit'))[0] === 0);
});

test("a service survives deletion of the embedder's working directory and starts despite thread-incompatible NODE_OPTIONS", async ({
  environment,
}) => {
  writeFileSync(join(environment.root, 'preload.cjs'), 'process.chdir(process.cwd())');
  environment.env.NODE_OPTIONS = `--max-old-space-size=512 --require ${environment.root}/preload.cjs`;
  const { result } = await runEmbedder(
    environment,
    `process.chdir(${JSON.stringify(environment.createDirectory('gone'))});
    const service = gleaner.createService({ stateDir: ${JSON.stringify(environment.createDirectory('embedded'))} });
    await service.start();
    process.getBuiltinModule('fs').rmdirSync(process.cwd());
    const options = { cwd: ${JSON.stringify(environment.root)}, stdio: 'ignore' };
    const { termed } = await service.spawn('sh', ['-c', 'sleep 120 &'], options).reaped;
    const { dryRun } = await service.sweep();
    await service.stop();
    printResult({ termed, dryRun, again: await service.start().catch(({ message }) => message) });`,
  );
  expect(result).toEqual({ termed: 1, dryRun: true, again: expect.stringMatching(/was removed. Call process.chdir/) });
});

test('a service thread failure emits a notice, and the next start restores its workers', async ({ environment }) => {
  const [[thread], service] = await Promise.all([once(process, 'worker'), startEmbeddedService(environment)]);
  const worker = service.sh('exec sleep 120');
  await service.handle({ cmd: 'procs-hello', id: worker.id, pid: worker.child.pid });
  const [[notice]] = await Promise.all([once(service, 'notice'), thread.terminate()]);
  expect(notice.kind).toBe('service-failed');
  await expect(worker.reaped).rejects.toThrow(/thread failed/);
  await service.start();
  expect((await service.procs()).owners).toMatchObject([{ id: worker.id, live: true }]);
});

test("`reaped` resolves after the child's exit event even in a busy embedder", async ({ environment }) => {
  const service = await startEmbeddedService(environment);
  for (let round = 0; round < 10; round++) {
    const { child, reaped } = service.sh('exit 3');
    blockUntil(() => false, 40);
    await reaped;
    expect(child.exitCode).toBe(3);
  }
});

test('`reaped` still resolves after a bye that a hello cancels', async ({ environment }) => {
  const service = await startEmbeddedService(environment);
  const { id, child, reaped } = service.spawn('sleep', ['120'], { cwd: environment.root, stdio: 'ignore' });
  await service.handle({ cmd: 'procs-bye', id });
  await service.handle({ cmd: 'procs-hello', id, pid: child.pid });
  child.kill();
  expect(await reaped).toMatchObject({ owner: id });
});

test("a worker's id can be reused in the event loop turn in which the worker is stopped", async ({ environment }) => {
  const service = await startEmbeddedService(environment);
  const stopped = service.sh('exec sleep 120', { id: 'job' }).stop();
  const { child } = service.sh('exec sleep 120', { id: 'job' });
  await stopped;
  expect(environment.listPids()).toEqual([child.pid]);
});

test.for([undefined, Object.create(null)])(
  'a protect callback that throws %o defers the reap',
  async (thrown, { environment }) => {
    const protect = () => {
      throw thrown;
    };
    const worker = (await startEmbeddedService(environment, { protect })).sh(MARKED_LEAK_COMMAND);
    const pid = await waitForLeakPid(environment);
    expect([(await worker.reaped).deferred, isAlive(pid)]).toEqual([format('%s', thrown), true]);
  },
);

test('service.sweep reads task getters like plain properties', async ({ environment }) => {
  class Row {
    id = 42;
    status = 'processing';
    get worktreeDir() {
      return '42-mine';
    }
  }
  const startOrphanAt = (path) => startShellOrphan(environment, environment.createDirectory(path));
  const pids = [await startOrphanAt('a/.task-worktrees/42-mine'), await startOrphanAt('b/.task-worktrees/42-other')];
  await (await startEmbeddedService(environment)).sweep({
    reap: true,
    explicit: true,
    taskIds: [42],
    tasks: [new Row()],
  });
  expect(pids.map(isAlive)).toEqual([false, true]);
});
