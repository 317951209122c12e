// Scenarios from public bug reports against agents and worktree tools.
import { once } from 'node:events';
import { expect } from 'vitest';
import { startAgent, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { isAlive, waitForExit } from '../../support/environment.mjs';
import { getFixtureBinary } from '../../support/fixtures.mjs';
import { requireCapability, test } from '../../support/test.mjs';
import {
  GLEANER_COMMAND,
  getHolderPids,
  runGuard,
  runHolders,
  runSuggestedCommands,
  spawnInDirectory,
  spawnOrphan,
} from './support.mjs';

test('the guard reports an unregistered process in the worktree (kenn-io/kwt#110)', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const pid = await spawnOrphan(environment, environment.createDirectory('wt', 'src'));
  const refusal = await runGuard(environment, 'git worktree remove ../wt');
  expect(refusal.status).toBe(1);
  expect(refusal.stdout).toMatch(new RegExp(`${pid} +sleep +\\d+ms +\\d+m?s +no marker`));
  expect(refusal.stdout.endsWith(`gleaner reap --checkout '${path}'\n`)).toBe(true);
  expect(isAlive(pid)).toBe(true);

  await runSuggestedCommands(environment, refusal.stdout);
  expect((await runGuard(environment, 'git worktree remove ../wt')).status).toBe(0);
});

test('an idle worker still holds a worktree after another worker in it exits (anthropics/claude-code#94221)', async ({
  environment,
}) => {
  const cwd = environment.createWorktree('wt');
  await startDaemon(environment);
  const [exitedWorker, idleWorker] = [await startAgent(environment, { cwd }), await startAgent(environment, { cwd })];
  await exitedWorker.leak('sleep 600');
  await exitedWorker.kill();
  await waitForReap(environment, exitedWorker.id);

  expect((await runHolders(environment, cwd)).holders).toMatchObject([
    { pid: idleWorker.pid, owner: idleWorker.id, ownerState: 'live' },
  ]);
  const refusal = await runGuard(environment, `git worktree remove ${cwd}`);
  expect(refusal.status).toBe(1);
  expect(refusal.stdout).toContain(`Let the worker ${idleWorker.id} (pid ${idleWorker.pid}) finish, or end it`);
  expect(refusal.stdout).not.toContain('gleaner reap');
  await idleWorker.kill();
  expect((await runGuard(environment, `git worktree remove ${cwd}`)).status).toBe(0);
});

test('an unreadable cwd is counted and does not block removal (marcusquinn/aidevops#31882)', async ({
  environment,
  skip,
}) => {
  requireCapability({ skip }, process.platform === 'linux', 'a process that can hide its cwd');
  const path = environment.createWorktree('wt');
  await once(environment.spawn(getFixtureBinary('undumpable')).stdout, 'data');
  // Root can read every cwd unless it drops CAP_SYS_PTRACE.
  const dropCapability = process.getuid() === 0 ? 'setpriv --bounding-set=-sys_ptrace' : '';
  const runCli = (args) =>
    environment.run('sh', ['-c', `${dropCapability} ${GLEANER_COMMAND} ${args}`], { cwd: environment.repo });

  const listing = await runCli(`holders ${path} --json`);
  expect([listing.status, JSON.parse(listing.stdout).holders]).toEqual([0, []]);
  expect(JSON.parse(listing.stdout).unreadable).toBeGreaterThan(0);
  expect(await runCli("guard -- 'git worktree remove wt'")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/the cwd of \d+ process(es)? cannot be read/),
  });
});

test('holders and reap distinguish a removed worktree from its recreation (ColinEspinas/jerry#470)', async ({
  environment,
}) => {
  const path = environment.createWorktree('wt');
  const oldHolder = await spawnOrphan(environment, path);
  environment.runGit(environment.repo, 'worktree', 'remove', path);
  expect(getHolderPids(await runHolders(environment, path))).toEqual([oldHolder]);

  environment.createWorktree('wt');
  const newHolder = spawnInDirectory(environment, path);
  expect(getHolderPids(await runHolders(environment, path))).toEqual(
    expect.arrayContaining([oldHolder, newHolder.pid]),
  );
  await environment.runGleaner(['reap', '--checkout', path]);
  await waitForExit(oldHolder);
  expect(getHolderPids(await runHolders(environment, path))).toEqual([newHolder.pid]);
});

test("a worker's exit reaps its holder of a removed worktree but not an orphan in the recreated one", async ({
  environment,
}) => {
  const cwd = environment.createWorktree('wt');
  await startDaemon(environment);
  const worker = await startAgent(environment, { cwd });
  const oldHolder = await worker.leak('env -i sleep 600');
  environment.runGit(environment.repo, 'worktree', 'remove', cwd);
  const newHolder = await spawnOrphan(environment, environment.createWorktree('wt'));
  await worker.kill();
  await waitForReap(environment, worker.id);
  expect([isAlive(oldHolder), getHolderPids(await runHolders(environment, cwd))]).toEqual([false, [newHolder]]);
});
