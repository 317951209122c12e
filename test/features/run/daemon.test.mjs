// `gleaner run` with a daemon, including daemon failures.

import { beforeEach, expect } from 'vitest';
import { killChild, listOwners, readLog, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { createLeakCommand, IGNORE_SIGTERM, installCommands, startRun, waitForLeakPid } from '../../support/run.mjs';
import { test } from '../../support/test.mjs';

beforeEach(({ environment }) => installCommands(environment));

/** Starts a registered run that has leaked a process and exits with 7 after reading an empty line. */
async function startRegisteredRun(environment, flags = [], prelude = '') {
  const run = startRun(environment, [
    ...flags,
    '--',
    'sh',
    '-c',
    `${createLeakCommand('leak', prelude)}; signal-log; exit 7`,
  ]);
  const [, command] = await run.waitUntilReady();
  const id = `run-${run.pid}`;
  expect(await waitUntil(async () => (await listOwners(environment)).find((owner) => owner.id === id))).toMatchObject({
    pid: command,
  });
  return Object.assign(run, { id, command, leak: await waitForLeakPid(environment) });
}

const getExpectedResult = (run) => ({ status: 7, stderr: `gleaner: stopped 1 process: perl (${run.leak})\n` });

test("the daemon reaps a run's leak and the wrapper reports it", async ({ environment }) => {
  const daemon = await startDaemon(environment);
  const run = await startRegisteredRun(environment);
  run.type('\n');
  expect(await run.done).toMatchObject(getExpectedResult(run));
  expect(await waitForReap(environment, run.id)).toMatchObject({ writer: daemon.pid, termed: 1 });
  expect(await listOwners(environment)).toEqual([]);
});

test('the wrapper reports a reap that the daemon finished while the wrapper was stopped', async ({ environment }) => {
  await startDaemon(environment);
  const run = await startRegisteredRun(environment);
  run.kill('SIGSTOP');
  run.type('\n');
  await waitForReap(environment, run.id);
  run.kill('SIGCONT');
  expect(await run.done).toMatchObject(getExpectedResult(run));
});

test('run reaps and reports leaks of commands that exit during registration', async ({ environment }) => {
  await startDaemon(environment);
  const delays = [0, 0.005, 0.01, 0.02, 0.04, 0.08];
  for (const delay of delays) {
    const { stderr } = await environment.runGleaner(['run', '--', 'sh', '-c', `sleep 120 & exec sleep ${delay}`]);
    expect(stderr).toMatch(/^gleaner: stopped 1 process: \w+ \(\d+\)\n$/);
  }
  expect(environment.listPids()).toEqual([]);
});

test('the daemon reaps the command and its leftovers when the wrapper gets SIGKILL', async ({ environment }) => {
  await startDaemon(environment);
  const run = await startRegisteredRun(environment, ['--grace', '100ms']);
  run.kill('SIGKILL');
  await waitForExit(run.command, run.leak);
  expect(await waitForReap(environment, run.id)).toMatchObject({ reason: expect.stringMatching(/exited/), left: 0 });
});

test.for(['SIGKILL', 'SIGTERM', 'SIGSTOP'])(
  'the wrapper reaps after the daemon receives %s',
  async (signal, { environment }) => {
    const daemon = await startDaemon(environment);
    const run = await startRegisteredRun(environment, ['--grace', '1h']);
    if (signal === 'SIGSTOP') daemon.kill(signal);
    else await killChild(daemon, signal);
    run.type('\n');
    expect(await run.done).toMatchObject(getExpectedResult(run));
    expect(isAlive(run.leak)).toBe(false);
  },
);

test('run reaps leaks when the daemon is unresponsive from the start', async ({ environment }) => {
  (await startDaemon(environment)).kill('SIGSTOP');
  expect(await environment.runGleaner(['run', '--', 'true'])).toMatchObject({ status: 0, stderr: '' });
  expect((await environment.runGleaner(['run', '--', 'sh', '-c', createLeakCommand()])).stderr).toMatch(
    /stopped 1 process/,
  );
  expect(environment.listPids()).toEqual([]);
});

test('the wrapper completes the reap when the daemon dies during it', async ({ environment }) => {
  const daemon = await startDaemon(environment);
  const run = await startRegisteredRun(environment, ['--grace', '1s'], IGNORE_SIGTERM);
  run.type('\n');
  await waitUntil(() => readLog(environment, 'procs-signal').length > 0);
  await killChild(daemon);
  expect((await run.done).status).toBe(7);
  expect(isAlive(run.leak)).toBe(false);
});

test("a signal to the wrapper skips the rest of the daemon's grace period", async ({ environment }) => {
  await startDaemon(environment);
  const run = await startRegisteredRun(environment, ['--grace', '1h'], IGNORE_SIGTERM);
  run.type('\n');
  await waitForExit(run.command);
  await waitUntil(() => !run.kill('SIGTERM'));
  expect(await run.done).toMatchObject(getExpectedResult(run));
  expect(isAlive(run.leak)).toBe(false);
});

test('run --timeout and --fail-on-leak work with a daemon', async ({ environment }) => {
  await startDaemon(environment);
  const run = await startRegisteredRun(environment, ['--fail-on-leak']);
  run.type('\n');
  expect(await run.done).toMatchObject(getExpectedResult(run));
  const leaky = await environment.runGleaner(['run', '--fail-on-leak', 'sh', '-c', 'sleep 120 & sleep 0.3']);
  expect(leaky.status).toBe(1);
  const timedOut = await environment.runGleaner([
    'run',
    '--timeout',
    '500ms',
    'sh',
    '-c',
    'sleep 120 & exec sleep 120',
  ]);
  expect(timedOut).toMatchObject({ status: 124, stderr: expect.stringContaining('timed out; stopped 2 processes') });
  expect(environment.listPids()).toEqual([]);
});

test("a run's mode and grace period override the daemon's", async ({ environment }) => {
  await startDaemon(environment, { grace: '1h' });
  const run = (name, env) =>
    environment.runGleaner(['run', 'sh', '-c', `${createLeakCommand(name, IGNORE_SIGTERM)}; sleep 0.3`], { env });
  expect((await run('watched', { GLEANER_MODE: 'observe' })).stderr).toMatch(/would stop 1 process/);
  expect((await run('killed', { GLEANER_GRACE: '50ms' })).stderr).toMatch(/stopped 1 process/);
  expect(environment.listPids()).toEqual([await waitForLeakPid(environment, 'watched')]);
});
