// Roles, nested owners, and the reevaluation of spared processes.

import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import { listOwners, readLog, sendRequest, startAgent, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import { findRule, runJsonCommand, test } from '../support/scenario-test.mjs';

/** Makes `outer` start an owner that has its own leak. */
async function startNestedOwner(scenario, outer, id, role) {
  const [self, leak] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  await outer.leak(`sh -c ${shellQuote(`STRAW_BOSS_OWNER=${id} setsid -f ${leak.line}; exec ${self.line}`)}`);
  await Promise.all([self.waitUntilReady(), leak.waitUntilReady()]);
  expect(
    await sendRequest(scenario.environment, { cmd: 'procs-hello', id, role, pid: self.pid, cwd: outer.cwd }),
  ).toMatchObject({
    ok: true,
  });
  return { self, leak };
}

test('a main or a session that a worker started ends with it; a registered worker does not', async ({ scenario }) => {
  await scenario.open();
  const outer = await scenario.startWorker();
  for (const role of ['main', 'session']) {
    for (const fixtureProcess of Object.values(await startNestedOwner(scenario, outer, role, role)))
      scenario.expectTerminated(fixtureProcess);
  }
  const inner = await startNestedOwner(scenario, outer, 'inner', 'worker');
  for (const fixtureProcess of Object.values(inner)) scenario.expectAlive(fixtureProcess);
  await scenario.endWorker(outer);
  expect(await scenario.collectResults(5000)).toMatchObject({ missed: [], killed: [] });
  process.kill(inner.self.pid, 'SIGKILL');
  await waitForExit(inner.leak.pid);
});

test("a nested worker's end spares the outer worker's processes", async ({ scenario, environment }) => {
  await scenario.open();
  const outer = await scenario.startWorker();
  const inner = await startNestedOwner(scenario, outer, 'inner', 'worker');
  scenario.expectTerminated(inner.leak);
  await scenario.startSurvivor(outer);
  await scenario.startSurvivor(outer, 'idle', { via: 'env -i setsid' });
  process.kill(inner.self.pid, 'SIGKILL');
  await waitForReap(environment, 'inner');
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test("a main's end reaps nothing, and `reap --owner` then terminates its leftovers", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const main = await startAgent(environment, { role: 'main', cwd: environment.createWorktree('tree') });
  const leak = await scenario.startProcess(main);
  expect(await runJsonCommand(environment, ['reap', '--owner', main.id])).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/is live/),
  });
  await main.kill();
  expect(await waitForReap(environment, main.id)).toMatchObject({ targets: 0 });
  expect(await listOwners(environment)).toMatchObject([{ id: main.id, live: false, snapshot: 1 }]);
  expect(await runJsonCommand(environment, ['reap', '--owner', main.id, '--dry-run'])).toMatchObject({
    targets: 1,
    termed: 0,
  });
  expect(leak.isRunning()).toBe(true);
  expect(await runJsonCommand(environment, ['procs', 'reap', '--owner', main.id])).toMatchObject({
    status: 0,
    termed: 1,
    left: [],
  });
  await waitUntil(async () => (await listOwners(environment)).length === 0, 'the record to be dropped');
});

test("a session's end reaps its stdio helpers, and the rest once its worktree is removed", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const [helper, listener, server] = [
    scenario.createFixtureProcess('idle'),
    scenario.createFixtureProcess('listen', { argument: '0' }),
    scenario.createFixtureProcess('idle'),
  ];
  const script = `
    const { spawn } = require('node:child_process');
    const [helper, listener, server] = process.argv.slice(1);
    for (const line of [helper, listener]) spawn('sh', ['-c', 'exec ' + line]);
    spawn('sh', ['-c', 'exec ' + server], { stdio: 'ignore', detached: true });`;
  const cwd = environment.createWorktree('tree');
  const session = environment.spawn(process.execPath, ['-e', script, helper.line, listener.line, server.line], { cwd });
  await Promise.all([helper, listener, server].map((fixtureProcess) => fixtureProcess.waitUntilReady()));
  await sendRequest(environment, { cmd: 'procs-hello', id: 'session', role: 'session', pid: session.pid, cwd });
  session.kill('SIGKILL');
  expect(await waitForReap(environment, 'session')).toMatchObject({ targets: 1 });
  expect([helper, listener, server].map((fixtureProcess) => fixtureProcess.isRunning())).toEqual([false, true, true]);
  environment.runGit(environment.repo, 'worktree', 'remove', '--force', cwd);
  await waitForExit(listener.pid, server.pid);
});

test('a kept process is reaped when its keep record is released or expires', async ({ scenario, environment }) => {
  await scenario.open();
  const worker = await scenario.startWorker();
  const [released, timed] = [await scenario.startProcess(worker), await scenario.startProcess(worker)];
  await environment.runGleaner(['keep', String(released.pid)]);
  await environment.runGleaner(['keep', String(timed.pid), '--for', '1h']);
  await scenario.endWorker(worker);
  expect([released.isRunning(), timed.isRunning()]).toEqual([true, true]);
  await environment.runGleaner(['keep', String(timed.pid), '--for', '300ms']);
  await waitForExit(timed.pid);
  expect(released.isRunning()).toBe(true);
  expect((await environment.runGleaner(['keep', '--release', String(released.pid)])).status).toBe(0);
  await waitForExit(released.pid);
});

test('a server that another worker has used is reaped when that worker ends', async ({ scenario, environment }) => {
  await scenario.open();
  const [worker, other] = [await scenario.startWorker(), await scenario.startWorker()];
  const server = await scenario.startProcess(worker, 'listen', { argument: '0' });
  const client = await scenario.startProcess(other, 'connect', { argument: await server.waitForValue('.port') });
  await scenario.endWorker(worker);
  expect(findRule(await runJsonCommand(environment, ['reap', '--owner', worker.id]), server)).toBe('in-use');
  process.kill(client.pid, 'SIGKILL');
  await waitForExit(client.pid);
  expect(findRule(await runJsonCommand(environment, ['reap', '--owner', worker.id]), server)).toBe('in-use');
  await other.kill();
  await waitForExit(server.pid);
});

test('an orphan is reaped once the younger worker in the same worktree has ended', async ({
  scenario,
  environment,
}) => {
  await scenario.open({ tick: '1h' });
  const worker = await scenario.startWorker();
  const orphan = await scenario.startProcess(worker, 'idle', { via: 'env -i setsid' });
  await environment.run('sleep', ['0.02']);
  const other = await scenario.startWorker({ cwd: worker.cwd });
  await scenario.endWorker(worker);
  expect(orphan.isRunning()).toBe(true);
  await scenario.endWorker(other);
  await waitForExit(orphan.pid);
});

test('configured programs and patterns are protected, with their descendants', async ({ scenario }) => {
  await scenario.open({ protect: { programs: ['my-db'], patterns: ['--role=[a-z]+-cache'] } });
  const worker = await scenario.startWorker();
  await scenario.startSurvivor(worker, 'idle', { as: 'my-db' });
  await scenario.startSurvivor(worker, 'idle', { argument: '--role=shared-cache' });
  await scenario.startLeak(worker, 'idle', { as: 'my-db2', argument: '--role=-cache' });
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test('a worker inside tmux is reaped, and its pane survives', async ({ scenario, environment }) => {
  await scenario.open();
  const tmux = (...args) => environment.run('tmux', ['-S', `${environment.root}/tmux`, '-f', '/dev/null', ...args]);
  const leak = scenario.createFixtureProcess('idle');
  const run = `${process.execPath} ${CLI_PATH} run -- sh -c ${shellQuote(`${leak.line} & until [ -e ${leak.file} ]; do sleep 0.01; done`)}`;
  const { stdout } = await tmux('new-session', '-d', '-P', '-F', '#{pane_pid}', `${run}; sleep 120`);
  await waitForExit((await leak.waitUntilReady()).pid);
  await waitUntil(() => readLog(environment, 'procs-reaped').length > 0);
  expect(isAlive(Number(stdout))).toBe(true);
});
