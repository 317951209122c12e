import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { startAgent, startDaemon } from '../../support/daemon.mjs';
import { isAlive } from '../../support/environment.mjs';
import { test } from '../../support/test.mjs';
import { GLEANER_COMMAND, runGuard, spawnInDirectory, spawnOrphan } from './support.mjs';

const runRemove = (environment, ...args) => environment.runGleaner(['remove', ...args]);
const countLinkedWorktrees = (environment) =>
  environment.runGit(environment.repo, 'worktree', 'list').trim().split('\n').length - 1;

test('remove reaps leftovers and then removes the worktree', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const pid = await spawnOrphan(environment, path);
  const plan = await runRemove(environment, 'wt', '--dry-run');
  expect([plan.status, plan.stdout]).toEqual([0, expect.stringMatching(/would stop.*Would have git remove/s)]);
  expect([isAlive(pid), existsSync(path)]).toEqual([true, true]);

  const { status, stdout } = await runRemove(environment, 'wt', '--json');
  expect([status, JSON.parse(stdout)]).toMatchObject([0, { path, removed: true, reap: { targets: 1 } }]);
  expect([isAlive(pid), existsSync(path), countLinkedWorktrees(environment)]).toEqual([false, false, 0]);
});

test('remove --force does not override a holder', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const { pid } = spawnInDirectory(environment, path);
  const { status, stdout } = await runRemove(environment, path, '--force');
  expect([status, stdout]).toEqual([1, expect.stringContaining(`gleaner reap ${pid}`)]);
  expect([isAlive(pid), existsSync(path)]).toEqual([true, true]);
});

test('remove signals nothing while a live owner uses the worktree', async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  await startDaemon(environment);
  const agent = await startAgent(environment, { cwd });
  const pid = await spawnOrphan(environment, cwd);
  const { status, stdout } = await runRemove(environment, cwd);
  expect([status, stdout]).toEqual([1, expect.stringContaining(`Let the worker ${agent.id}`)]);
  expect([isAlive(pid), existsSync(cwd)]).toEqual([true, true]);
  await agent.kill();
  expect([(await runRemove(environment, cwd)).status, isAlive(pid)]).toEqual([0, false]);
});

test('remove requires --force for uncommitted changes and -ff for a locked worktree', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  writeFileSync(join(path, 'draft'), '');
  expect(await runRemove(environment, path)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('use --force'),
  });
  environment.runGit(environment.repo, 'worktree', 'lock', path);
  expect((await runRemove(environment, path, '--force')).status).toBe(1);
  expect([(await runRemove(environment, path, '-ff')).status, existsSync(path)]).toEqual([0, false]);
});

test.for([
  [
    'locked',
    (environment, path) => environment.runGit(path, 'worktree', 'lock', '--reason', 'a\nb', path),
    ['-f'],
    ['-ff'],
  ],
  ['untracked', (_, path) => writeFileSync(join(path, 'draft'), ''), [], ['-f']],
  [
    'submodules',
    (environment, path) => {
      environment.runGit(
        path,
        '-c',
        'protocol.file.allow=always',
        'submodule',
        'add',
        '-q',
        environment.repo,
        'module',
      );
      environment.runGit(path, 'commit', '-qm', 'module');
    },
    [],
    ['-f'],
  ],
])(
  'remove signals nothing when git would refuse the removal: %s',
  async ([reason, prepare, insufficientFlags, sufficientFlags], { environment }) => {
    const path = environment.createWorktree('wt');
    prepare(environment, path);
    const pid = await spawnOrphan(environment, path);
    const refusal = { status: 1, stderr: expect.stringContaining(reason) };
    expect(await runRemove(environment, path, ...insufficientFlags)).toMatchObject(refusal);
    expect(isAlive(pid)).toBe(true);
    const { stdout, stderr } = await runGuard(environment, `git worktree remove ${path}`);
    expect(stdout + stderr).toMatch(new RegExp(`${reason}.*gleaner reap`, 's'));
    expect([(await runRemove(environment, path, ...sufficientFlags)).status, isAlive(pid)]).toEqual([0, false]);
  },
);

test('remove accepts the current worktree, a path suffix and a deleted directory', async ({ environment }) => {
  const [inside, , deleted] = ['inside', 'deep/named', 'deleted'].map((name) => environment.createWorktree(name));
  const pid = await spawnOrphan(environment, deleted);
  rmSync(deleted, { recursive: true });
  const commandLine = `${GLEANER_COMMAND} remove named && ${GLEANER_COMMAND} remove ../deleted && ${GLEANER_COMMAND} remove .; exit $?`;
  expect((await environment.run('sh', ['-c', commandLine], { cwd: inside })).status).toBe(0);
  expect([countLinkedWorktrees(environment), isAlive(pid)]).toEqual([0, false]);
});

test('remove refuses a path that is not a linked worktree and signals nothing', async ({ environment }) => {
  environment.createWorktree('wt');
  const cases = [
    [environment.repo, 'is a main checkout'],
    [environment.createDirectory('wt', 'src'), 'Name its top'],
    [environment.createDirectory('plain'), 'is not a linked worktree'],
  ];
  for (const [path, reason] of cases) {
    const pid = await spawnOrphan(environment, path);
    expect(await runRemove(environment, path)).toMatchObject({ status: 1, stderr: expect.stringContaining(reason) });
    expect(isAlive(pid)).toBe(true);
  }
  expect((await runRemove(environment, '')).status).toBe(2);
});
