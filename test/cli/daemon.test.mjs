import { cpSync, readFileSync, readlinkSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect } from 'vitest';
import { connect } from '../../dist/index.mjs';
import { killChild, readLog, sendRequest, startAgent, startDaemon, stopDaemonAtClose } from '../support/daemon.mjs';
import { isAlive, waitForExit } from '../support/environment.mjs';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { test } from '../support/test.mjs';

beforeEach(({ environment }) => stopDaemonAtClose(environment));

async function runDaemonCommand(environment, action, options) {
  const { status, stdout, stderr } = await environment.runGleaner(['daemon', action, '--json'], options);
  expect(stderr).toBe('');
  return { status, ...JSON.parse(stdout) };
}

/** Copies the package with `version` and returns a function that runs the copy's CLI. */
function installVersion(environment, version) {
  const copy = environment.createDirectory(version);
  cpSync(join(REPOSITORY_ROOT, 'dist'), join(copy, 'dist'), { recursive: true });
  for (const name of ['node_modules', 'build']) symlinkSync(join(REPOSITORY_ROOT, name), join(copy, name));
  const manifest = JSON.parse(readFileSync(join(REPOSITORY_ROOT, 'package.json')));
  writeFileSync(join(copy, 'package.json'), JSON.stringify({ ...manifest, version }));
  return (...args) => environment.run(process.execPath, [join(copy, 'dist/cli.mjs'), ...args]);
}

test('daemon start, status, restart and stop preserve registered owners', async ({ environment }) => {
  expect(await runDaemonCommand(environment, 'status')).toMatchObject({ status: 1, running: false });
  const first = await runDaemonCommand(environment, 'start', {
    env: { STRAW_BOSS_OWNER: 'outer', GLEANER_HOME: 'gleaner/' },
  });
  expect(first).toMatchObject({ status: 0, running: true, stateDir: environment.home });
  if (process.platform === 'linux') {
    expect(readlinkSync(`/proc/${first.pid}/cwd`)).toBe('/');
    expect(readFileSync(`/proc/${first.pid}/stat`, 'utf8').split(') ')[1].split(' ')[3]).toBe(String(first.pid));
    expect(readFileSync(`/proc/${first.pid}/environ`, 'utf8')).not.toContain('STRAW_BOSS_OWNER');
  }
  expect((await environment.runGleaner(['daemon', 'start'])).stdout).toBe(
    `The daemon already runs (pid ${first.pid}).\n`,
  );

  const agent = await startAgent(environment);
  const leak = await agent.leak('tail -f /dev/null');
  const second = await runDaemonCommand(environment, 'restart');
  expect([isAlive(first.pid), second.owners]).toEqual([false, 1]);
  expect(await runDaemonCommand(environment, 'stop')).toMatchObject({ status: 0, running: false });
  expect([second.pid, leak].map(isAlive)).toEqual([false, true]);
  expect(await environment.runGleaner(['daemon', 'stop'])).toMatchObject({ status: 0, stdout: 'No daemon runs.\n' });

  await agent.kill();
  const { stdout, stderr } = await environment.runGleaner(['procs']);
  expect([stdout, stderr]).toEqual([expect.stringContaining('ended: '), expect.stringContaining('no daemon runs')]);
  await runDaemonCommand(environment, 'start');
  await waitForExit(leak);
});

test('concurrent daemon starts create one daemon, and none starts after a stop', async ({ environment }) => {
  const outputs = await Promise.all(
    [1, 2, 3, 4].map(async () => (await environment.runGleaner(['daemon', 'start'])).stdout),
  );
  const { pid } = await runDaemonCommand(environment, 'status');
  expect(outputs.sort()).toEqual([
    `Started the daemon (pid ${pid}).\n`,
    ...Array(3).fill(`The daemon already runs (pid ${pid}).\n`),
  ]);
  await runDaemonCommand(environment, 'stop');
  expect((await runDaemonCommand(environment, 'status')).running).toBe(false);
  expect(readLog(environment, 'service-started')).toHaveLength(1);
});

test('a second daemon is refused until the first is killed', async ({ environment }) => {
  const first = await startDaemon(environment);
  await startAgent(environment);
  expect(await environment.runGleaner(['daemon'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('already runs'),
  });
  expect(await sendRequest(environment, { cmd: 'version' })).toMatchObject({ pid: first.pid, owners: 1 });
  await killChild(first);
  expect((await runDaemonCommand(environment, 'status')).status).toBe(1);
  expect(await runDaemonCommand(environment, 'start')).toMatchObject({ status: 0, owners: 1 });
});

test.for(['SIGTERM', 'SIGINT', 'SIGHUP'])(
  '%s stops the daemon during a grace period',
  async (signal, { environment }) => {
    const running = await startDaemon(environment, { grace: '1h' });
    const agent = await startAgent(environment);
    await agent.sh('trap "" TERM; tail -f /dev/null >/dev/null &');
    await agent.kill();
    running.kill('SIGUSR1');
    running.kill(signal);
    expect(await running.done).toMatchObject({ status: 0, stderr: expect.not.stringContaining('Debugger') });
  },
);

test('daemon commands report the pid of an unresponsive daemon', async ({ environment }) => {
  const running = await startDaemon(environment);
  running.kill('SIGSTOP');
  const results = await Promise.all(
    ['status', 'stop', 'start'].map((action) => environment.runGleaner(['daemon', action])),
  );
  await killChild(running);
  expect(results).toMatchObject(
    Array(3).fill({ status: 3, stderr: expect.stringContaining(`kill -KILL ${running.pid}`) }),
  );
});

test('the daemon exits when its state directory is removed', async ({ environment }) => {
  const running = await startDaemon(environment);
  renameSync(environment.home, join(environment.root, 'trash'));
  expect(await running.done).toMatchObject({ status: 1, stderr: expect.stringContaining('was removed') });
});

test('a newer client replaces an older daemon and preserves owners, but an older client does not', async ({
  environment,
}) => {
  const runOlderCli = installVersion(environment, '0.0.9');
  const oldDaemon = JSON.parse((await runOlderCli('daemon', 'start', '--json')).stdout);
  const agent = await startAgent(environment);
  const leak = await agent.leak('tail -f /dev/null');
  const clients = await Promise.all([connect({ start: true }), connect({ start: true })]);
  const versionInfo = await clients[0].request({ cmd: 'version' });
  expect([oldDaemon.version, isAlive(oldDaemon.pid), versionInfo.owners]).toEqual(['0.0.9', false, 1]);
  expect(await clients[1].request({ cmd: 'version' })).toEqual(versionInfo);
  expect(JSON.parse((await runOlderCli('daemon', 'start', '--json')).stdout).pid).toBe(versionInfo.pid);
  await agent.kill();
  await waitForExit(leak);
});
