import { existsSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { executeCommand } from '../../../src/service/commands/dispatcher.ts';
import { startAgent } from '../../support/daemon.mjs';
import { waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import { getFixtureBinary } from '../../support/fixtures.mjs';
import { test } from '../../support/test.mjs';
import { installGitStub, runGuard, spawnInDirectory, spawnOrphan } from './support.mjs';

const guardShellLine = (line, options) => executeCommand('guard', { call: { kind: 'line', line }, ...options });
const guardWorktreeTarget = (target, options) =>
  executeCommand('guard', { call: { kind: 'target', target }, ...options });
const guardExitWorktree = (options) => executeCommand('guard', { call: { kind: 'exit' }, ...options });

async function collectOutcomes(inputs, evaluate) {
  const outcomes = {};
  for (const input of Object.keys(inputs)) outcomes[input] = (await evaluate(input)).outcome;
  return outcomes;
}

const expectOutcomes = async (cwd, lines) =>
  expect(await collectOutcomes(lines, (line) => guardShellLine(line, { cwd }))).toEqual(lines);

test('the guard resolves a removal target as git does', async ({ environment }) => {
  const paths = ['a/wt', 'b/wt', 'c/only', 'repo/only', 'repo/s p', 'd/x', 'repo/sub/y'].map((name) =>
    environment.createWorktree(name),
  );
  symlinkSync(join(environment.root, 'a/wt'), join(environment.repo, 'link'));
  const targets = [
    'wt',
    'a/wt',
    '../a/wt/',
    'only',
    'c/only',
    'nly',
    's p',
    'x',
    'x/',
    './x',
    'link',
    'link/../wt',
    'y',
  ];
  for (const target of [...targets, '.', '', 'repo', paths[1], `${paths[1]}/.`, 'missing']) {
    const { worktrees } = await guardShellLine(`git worktree remove '${target}'`, { cwd: environment.repo });
    await environment.run('git', ['worktree', 'remove', target], { cwd: environment.repo });
    const removed = paths.filter((path) => !existsSync(path));
    expect([target, worktrees.map(({ path }) => path)]).toEqual([target, removed]);
    for (const path of removed) environment.runGit(environment.repo, 'worktree', 'add', '-q', '--detach', path);
  }
});

test('the guard refuses a command line only if it may remove a held worktree', async ({ environment }) => {
  const [held] = ['a/wt', 'b/wt', 'free'].map((name) => environment.createWorktree(name));
  spawnInDirectory(environment, held);
  await expectOutcomes(environment.repo, {
    'git worktree remove free': 'pass',
    'git worktree remove --force a/wt': 'refused',
    'git worktree remove free && git worktree remove a/wt': 'refused',
    'git worktree remove b/wt; git worktree remove wt': 'refused',
    'cd ../a/wt && git worktree remove .': 'refused',
    'cd .. && git worktree remove a/wt': 'pass',
    'cd .. && git --git-dir repo/.git worktree remove a/wt': 'refused',
    'git -C .. -C free worktree remove ~/../a/wt': 'refused',
    'mkdir new && cd new && git worktree remove ../../a/wt': 'refused',
    'git worktree add ../new && git -C ../new worktree remove a/wt': 'refused',
    [`cd "$THERE" && git worktree remove ${held}`]: 'refused',
    [`cd "$THERE" && git worktree remove ${environment.root}/free`]: 'pass',
    'git commit -m "git worktree remove a/wt"': 'pass',
  });
});

test('the guard allows an unknown target only while no linked worktree is held', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const lines = [
    'git worktree remove "$(cat which)"',
    'ls | xargs git worktree remove',
    'git -C "$R" worktree remove x',
  ];
  spawnInDirectory(environment, environment.repo);
  await expectOutcomes(environment.repo, Object.fromEntries(lines.map((line) => [line, 'pass'])));
  await expectOutcomes(environment.root, { 'git -C "$R" worktree remove x': 'unknown' });
  spawnInDirectory(environment, path);
  for (const line of lines) {
    const verdict = await guardShellLine(line, { cwd: environment.repo });
    expect(verdict).toMatchObject({ outcome: 'refused', message: expect.stringMatching(/literal path\.$/) });
  }
});

test('the guard does not execute the command line', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  await runGuard(environment, 'touch ran; git worktree remove "$(touch ran)" `touch ran`; git worktree remove wt');
  expect([existsSync(join(environment.repo, 'ran')), existsSync(path)]).toEqual([false, true]);
});

test('the guard suggests `gleaner remove` for a reap and a removal in one command line', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  await spawnOrphan(environment, path);
  const { status, stdout } = await runGuard(
    environment,
    `gleaner reap --checkout ${path} && git worktree remove ${path}`,
  );
  expect([status, stdout.trimEnd().split('\n').at(-1)]).toEqual([1, `  gleaner remove '${path}'`]);
});

test('the guard detects holders of a worktree whose directory was deleted', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  spawnInDirectory(environment, path);
  rmSync(path, { recursive: true });
  await expectOutcomes(environment.repo, { 'git worktree remove ../wt': 'refused' });
});

test('the guard resolves Herdr workspaces and git branches to worktrees', async ({ environment }) => {
  const [held, free] = [environment.createWorktree('held', 'fix/login'), environment.createWorktree('free', 'other')];
  await expectOutcomes(environment.repo, { 'herdr worktree remove --workspace w1': 'pass' });
  const herdr = await FakeHerdr.start(environment);
  for (const checkout of [environment.repo, held, free]) herdr.openPane(herdr.openWorkspace({ checkout }));
  (await FakeHerdr.start(environment, { session: 's' })).openWorkspace({ id: 'w3', checkout: held });
  spawnInDirectory(environment, held);
  process.env.HERDR_WORKSPACE_ID = 'w2';
  await expectOutcomes(environment.root, {
    'herdr worktree remove --workspace w1': 'pass',
    'herdr worktree remove --workspace w2 --force': 'refused',
    'herdr worktree remove --workspace w3': 'pass',
    'herdr worktree remove --workspace w9': 'pass',
    'herdr worktree remove --workspace 2': 'refused',
    'herdr worktree remove': 'refused',
    'herdr --session s worktree remove --workspace w3': 'refused',
    'herdr worktree remove --workspace "$(cat id)"': 'refused',
  });
  const names = { [held]: 'refused', 'fix/login': 'refused', w2: 'refused', other: 'pass', w3: 'pass', main: 'pass' };
  expect(await collectOutcomes(names, (name) => guardWorktreeTarget(name, { cwd: environment.repo }))).toEqual(names);
  expect((await guardWorktreeTarget(held, { cwd: environment.root })).outcome).toBe('refused');
});

test('the guard requests one Herdr snapshot regardless of the number of candidate worktrees', async ({
  environment,
}) => {
  const herdr = await FakeHerdr.start(environment);
  for (const name of 'abc') herdr.openPane(herdr.openWorkspace({ checkout: environment.createWorktree(name) }));
  await expectOutcomes(environment.repo, { 'git worktree remove "$(cat which)"': 'pass' });
  expect(herdr.requests('session.snapshot')).toHaveLength(1);
});

test("the ExitWorktree guard ignores the agent's helpers but not its background jobs", async ({ environment }) => {
  const cwd = environment.createWorktree('wt');
  const script = `require('child_process').spawn(${JSON.stringify(getFixtureBinary('agent'))}).on('spawn', () => console.log())`;
  const host = environment.spawn(process.execPath, ['-e', script], { cwd });
  await waitUntil(() => host.output.stdout);
  const options = { cwd: environment.createDirectory('wt', 'src'), agentPid: host.pid };
  expect((await guardExitWorktree(options)).outcome).toBe('pass');
  const { message } = await guardShellLine(`git worktree remove ${cwd}`, options);
  expect(message).toContain(`You work there yourself, as the agent node (pid ${host.pid})`);
  expect(message).not.toMatch(/gleaner reap \d/);

  const otherWorktree = environment.createWorktree('other');
  const agent = await startAgent(environment, { cwd: otherWorktree, registers: false });
  const job = await agent.attach('sleep 600');
  const listExitHolders = async () =>
    (await guardExitWorktree({ cwd: otherWorktree, agentPid: agent.pid })).worktrees[0].holders;
  await waitUntil(async () => (await listExitHolders())[0]?.program === 'sleep');
  expect(await listExitHolders()).toMatchObject([{ pid: job }]);
});

test('the guard refuses with the reason when a check cannot run', async ({ environment }) => {
  const path = environment.createWorktree('wt');
  const herdr = await FakeHerdr.start(environment);
  herdr.openPane(herdr.openWorkspace({ checkout: path }));
  herdr.isUnresponsive = true;
  const cases = [
    ['git worktree remove wt', /git did not answer in time/, installGitStub(environment, 'sleep 600; true')],
    ['git worktree remove wt', /git could not be run/, { PATH: environment.createDirectory('empty') }],
    ['git worktree remove wt', /Herdr at .* did not answer in time/],
    ['herdr worktree remove --workspace w1', /Herdr at .* did not answer in time/],
    ['git worktree remove "wt', /does not parse/],
  ];
  const results = await Promise.all(cases.map(([line, , env]) => runGuard(environment, line, { env })));
  expect(results.map(({ status, stdout, stderr }) => [status, stdout + stderr])).toEqual(
    cases.map(([, reason]) => [3, expect.stringMatching(reason)]),
  );
});

test('the guard silently allows a line without a removal despite an invalid config and PATH', async ({
  environment,
}) => {
  writeFileSync(join(environment.home, 'config.json'), '{');
  const env = { PATH: environment.createDirectory('empty') };
  for (const args of [['--'], ['--cwd', 'x', '--'], ['--cwd=x', '--'], []]) {
    expect(await environment.runGleaner(['guard', ...args, 'ls "x'], { env })).toMatchObject({
      status: 0,
      stdout: '',
      stderr: '',
    });
  }
});

test('gleaner guard accepts --cwd and --json and rejects invalid arguments', async ({ environment }) => {
  const { pid } = spawnInDirectory(environment, environment.createWorktree('wt'));
  const line = 'git worktree remove wt';
  const { status, stdout } = await environment.runGleaner(['guard', '--json', '--cwd', 'repo', '--', line]);
  expect([status, JSON.parse(stdout)]).toMatchObject([1, { outcome: 'refused', worktrees: [{ holders: [{ pid }] }] }]);
  expect((await environment.runGleaner(['guard', '--cwd=repo', '--', line])).status).toBe(1);
  for (const args of [[], ['--'], ['--', ...line.split(' ')], ['--cwd', 'missing', '--', line]]) {
    expect((await environment.runGleaner(['guard', ...args])).status).toBe(2);
  }
});
