import { once } from 'node:events';
import { chmodSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { createService, holders as holdersInProcess } from '../../../dist/index.mjs';
import { sendRequest, startAgent, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { readProcessState, waitForExit, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';
import {
  GLEANER_COMMAND,
  getHolderPids,
  runGuard,
  runHolders,
  runSuggestedCommands,
  spawnInDirectory,
  spawnOrphan,
  spawnWithProgramName,
} from './support.mjs';

test('holders matches working directories at or below the path by whole path components', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const inside = spawnInDirectory(environment, environment.createDirectory('wt', 'a', 'b'));
  spawnInDirectory(environment, environment.createDirectory('wt-other'));
  environment.spawn('sh', ['-c', `exec sleep 600 3>${path}/open`]);
  symlinkSync(path, join(environment.root, 'link'));
  const holder = { pid: inside.pid, program: 'sleep', ownerState: 'unmarked', blocks: true };
  for (const pathArgument of [path, 'wt/', 'link']) {
    expect(await runHolders(environment, pathArgument)).toMatchObject({
      status: 1,
      path,
      held: true,
      holders: [holder],
    });
  }
  expect(await runHolders(environment, environment.createDirectory('free'))).toMatchObject({
    status: 0,
    held: false,
    holders: [],
    steps: [],
  });
});

test('holders ignores zombies', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const parent = environment.spawn('sh', ['-c', `(cd ${path}; exec sleep 600) & echo $!; exec sleep 600`]);
  const pid = Number((await once(parent.stdout, 'data'))[0]);
  await waitUntil(async () => (await holdersInProcess(path)).held);
  process.kill(pid, 'SIGKILL');
  await waitUntil(() => readProcessState(pid) === undefined);
  expect(getHolderPids(await runHolders(environment, path))).toEqual([]);
});

test("holders reports each holder's owner and state, and the suggested steps free the worktree", async ({
  environment,
}) => {
  const path = environment.createWorktree('wt');
  await startDaemon(environment);
  const live = await startAgent(environment);
  const ended = await startAgent(environment, { role: 'main' });
  const sleepInWorktree = `sh -c 'cd ${path}; exec sleep 600'`;
  const [detached, attached, leftover] = [
    await live.leak(sleepInWorktree),
    await live.attach(sleepInWorktree),
    await ended.leak(sleepInWorktree),
  ];
  await ended.kill();
  await waitForReap(environment, ended.id);
  const unknownOwnerPid = await spawnOrphan(environment, path, { STRAW_BOSS_OWNER: 'elsewhere' });
  const kept = await spawnOrphan(environment, path, { GLEANER_KEEP: '1' });
  const child = spawnInDirectory(environment, path).pid;
  await waitUntil(async () => (await holdersInProcess(path)).holders.length === 6);

  const listing = await runHolders(environment, path);
  const states = Object.fromEntries(listing.holders.map(({ pid, owner, ownerState }) => [pid, [owner, ownerState]]));
  expect(states).toEqual({
    [detached]: [live.id, 'live'],
    [attached]: [live.id, 'live'],
    [leftover]: [ended.id, 'ended'],
    [unknownOwnerPid]: ['elsewhere', 'unknown'],
    [kept]: [undefined, 'unmarked'],
    [child]: [undefined, 'unmarked'],
  });
  await runSuggestedCommands(environment, (await runGuard(environment, 'git worktree remove wt')).stdout);
  await waitForExit(attached, kept);
  expect((await runGuard(environment, 'git worktree remove wt')).status).toBe(0);
});

test('a live owner holds its worktree from any cwd, and reaping its leftovers is the last step', async ({
  environment,
}) => {
  const path = environment.createWorktree('wt');
  await startDaemon(environment);
  const agent = await startAgent(environment, { registers: false });
  await sendRequest(environment, { cmd: 'procs-hello', id: agent.id, pid: agent.pid, cwd: path, role: 'main' });
  await waitUntil(async () => (await holdersInProcess(path)).held);
  const leak = Number(await agent.sh(`cd ${path}; sleep 600 >/dev/null 2>&1 & echo $!`));

  const listing = await runHolders(environment, path);
  expect(getHolderPids(listing).sort()).toEqual([agent.pid, leak].sort());
  expect(listing.steps).toEqual([
    `Let the main ${agent.id} (pid ${agent.pid}) finish, or end it`,
    `Stop what was left behind: gleaner reap --checkout '${path}'`,
  ]);
  await agent.kill();
  await runSuggestedCommands(environment, listing.steps.join('\n'));
  expect((await runHolders(environment, path)).status).toBe(0);
});

test('holders reports an unregistered `gleaner run` as a worker', async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  const run = environment.spawn('sh', ['-c', `exec ${GLEANER_COMMAND} run -- sh -c 'echo up; exec sleep 600'`], {
    cwd,
  });
  await once(run.stdout, 'data');
  const listing = await runHolders(environment, cwd);
  expect(listing.holders.find(({ owner }) => owner)).toMatchObject({ owner: `run-${run.pid}`, ownerState: 'unknown' });
  expect(listing.steps[0]).toBe(`Let the worker run-${run.pid} (pid ${run.pid}) finish, or end it`);
});

test('holders excludes the calling shell but includes its other children', async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  writeFileSync(join(environment.root, 'check.sh'), `${GLEANER_COMMAND} holders . --json\ntrue\n`);
  const commandLines = [
    `${GLEANER_COMMAND} holders . --json | cat | cat`,
    `echo "$(${GLEANER_COMMAND} holders . --json)"`,
    'sh ../check.sh; true',
  ];
  for (const commandLine of commandLines) {
    expect(JSON.parse((await environment.run('bash', ['-ec', commandLine], { cwd })).stdout).holders).toEqual([]);
  }
  const { stdout } = await environment.run('sh', ['-c', `sleep 600 & ${GLEANER_COMMAND} holders . --json; kill $!`], {
    cwd,
  });
  expect(JSON.parse(stdout).holders).toHaveLength(1);
});

test('the guard reports when the calling shell or agent is inside the worktree', async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  const commandLine = `${GLEANER_COMMAND} guard -- 'git worktree remove .'`;
  const shell = await environment.run('bash', ['--norc'], { cwd, input: `${commandLine}\nexit $?\n` });
  expect(shell).toMatchObject({ status: 1, stdout: expect.stringContaining('You work there yourself, in bash') });

  await startDaemon(environment);
  const agent = await startAgent(environment, { cwd });
  expect(await agent.sh(commandLine)).toContain(
    `You work there yourself, as the worker ${agent.id} (pid ${agent.pid})`,
  );
});

test('holders lists shared services as non-blocking and an editor as blocking', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const services = [
    await spawnWithProgramName(environment, 'watchman', path),
    await spawnWithProgramName(environment, 'java', path, ['org.gradle.launcher.daemon.bootstrap.GradleDaemon']),
    await spawnWithProgramName(environment, 'git', path, ['fsmonitor--daemon', 'run']),
  ];
  const listing = await runHolders(environment, path);
  expect(listing).toMatchObject({ status: 0, held: false, holders: services.map(() => ({ blocks: false })) });
  expect(await runGuard(environment, 'git worktree remove wt')).toMatchObject({
    status: 0,
    stdout: expect.stringContaining('watchman'),
  });

  const editor = await spawnWithProgramName(environment, 'nvim', path);
  expect(await runHolders(environment, path)).toMatchObject({
    status: 1,
    steps: [`Close the editor nvim (pid ${editor.pid})`],
  });
});

test("a tmux server does not block removal, but a pane's shell blocks until it changes directory", async ({
  environment,
  skip,
}) => {
  requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
  const cwd = environment.createWorktree('wt');
  const runTmux = (...args) =>
    environment.run('tmux', ['-S', join(environment.root, 'tmux'), '-f', '/dev/null', ...args], { cwd });
  await runTmux('new-session', '-d', '-c', cwd, 'bash', '--norc');
  const [pid, tty] = (await runTmux('display', '-p', '#{pane_pid} #{pane_tty}')).stdout.trim().split(' /dev/');
  const step = `Leave the directory in bash (pid ${pid}) on ${tty}, or close that terminal`;
  await waitUntil(async () => (await holdersInProcess(cwd)).steps[0] === step);

  await runTmux('send-keys', 'cd ..', 'Enter');
  await waitUntil(async () => !(await holdersInProcess(cwd)).held);
  expect((await runHolders(environment, cwd)).holders).toMatchObject([{ program: 'tmux', blocks: false }]);
});

test("holders reports another user's process", async ({ environment, skip }) => {
  if (process.getuid() !== 0) skip('needs root');
  const path = environment.createWorktree('wt');
  chmodSync(environment.root, 0o755);
  const otherUserProcess = spawnInDirectory(environment, path, { uid: 65534, gid: 65534 });
  expect((await runHolders(environment, path)).steps).toEqual([
    `Have the user with uid 65534 stop it: kill ${otherUserProcess.pid}`,
  ]);
});

test("holders excludes only the idle shell of the worktree's own Herdr workspace", async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const herdr = await FakeHerdr.start(environment);
  const pane = herdr.openPane(herdr.openWorkspace({ checkout: path }));
  expect(await runHolders(environment, path)).toMatchObject({ status: 0, holders: [] });

  const job = spawnInDirectory(environment, environment.root);
  pane.foreground = [{ pid: job.pid, name: 'sleep' }];
  expect(getHolderPids(await runHolders(environment, path))).toEqual([pane.shellPid]);

  pane.foreground = undefined;
  const otherPane = herdr.openPane(herdr.openWorkspace(), { cwd: path });
  const listing = await runHolders(environment, path);
  expect([getHolderPids(listing), listing.steps]).toEqual([
    [otherPane.shellPid],
    [expect.stringContaining(otherPane.id)],
  ]);

  await herdr.closePane(otherPane);
  pane.type('exec sleep 600');
  await waitUntil(async () => (await holdersInProcess(path)).held);
});

test('holders escapes special characters in paths, and the suggested command still works', async ({ environment }) => {
  const path = environment.createWorktree("it's a \x1b[31m\n$(tree) (deleted)");
  await spawnOrphan(environment, path);
  const { status, stdout } = await environment.runGleaner(['holders', path]);
  expect([status, stdout.includes('\x1b')]).toEqual([1, false]);
  await runSuggestedCommands(environment, stdout);
  expect((await runHolders(environment, path)).status).toBe(0);
});

test('holders suggests a reap by pid outside a linked worktree', async ({ environment }) => {
  const pid = await spawnOrphan(environment, environment.repo);
  expect((await runHolders(environment, environment.repo)).steps).toEqual([
    `Stop what was left behind: gleaner reap ${pid}`,
  ]);
});

test('holders reports invalid paths and a corrupt owner store', async ({ environment }) => {
  writeFileSync(join(environment.root, 'file'), '');
  const describeHoldersRun = async (path) => Object.values(await environment.runGleaner(['holders', path])).join(' ');
  expect(await describeHoldersRun('file')).toMatch(/^2 .*is not a directory/);
  expect(await describeHoldersRun('')).toMatch(/^2 .*the path is empty/);
  expect(await describeHoldersRun('typo')).toMatch(/^0 .*does not exist/s);
  mkdirSync(join(environment.home, 'procs'));
  writeFileSync(join(environment.home, 'procs/owners.json'), '{"v":');
  expect(await describeHoldersRun(environment.createWorktree('wt'))).toMatch(/^3 .*Could not tell.*owners\.json/s);
});

test('an embedded service uses its own owner records for holders, guard and remove', async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  const service = createService({ stateDir: environment.createDirectory('state'), socket: false });
  await service.start();
  environment.onClose(() => service.stop());
  const worker = service.spawn('sleep', ['600'], { cwd, id: 'job' });
  const holder = { pid: worker.child.pid, owner: 'job', ownerState: 'live' };
  expect(await service.holders(cwd)).toMatchObject({ held: true, holders: [holder] });
  expect(await service.guard('git worktree remove wt', { cwd: environment.repo })).toMatchObject({
    outcome: 'refused',
  });
  expect(await service.remove(cwd, { force: true })).toMatchObject({ removed: false, holders: [holder] });
  await expect(service.holders(7)).rejects.toMatchObject({ kind: 'usage' });
  await expect(service.remove(cwd, { force: 'yes' })).rejects.toThrow(/force/);

  await worker.stop();
  await spawnOrphan(environment, cwd);
  expect(await service.remove(cwd)).toMatchObject({ removed: true, reap: { targets: 1 } });
});
