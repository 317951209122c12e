// Task worktrees, dev servers, ended sessions and removed checkouts, on real processes.
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { killChild, startAgent, startDaemon } from '../../support/daemon.mjs';
import { isAlive, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import {
  createEndedSession,
  createPidFile,
  createTaskDatabase,
  HOUR_MS,
  readPort,
  runAgedSweep,
  runSweepCli,
  startInRemovedWorktree,
  startNodeOrphan,
  startShellOrphan,
  writeAgedFile,
  writeIdleScript,
  writeLiveSessionFile,
  writeTranscript,
} from '../../support/sweep.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';

const formatHoursAgo = (hours) => new Date(Date.now() - hours * HOUR_MS).toISOString();
const createTaskWorktree = (environment, id) => environment.createDirectory('app/.task-worktrees', `${id}-work`);
const writeTaskFile = (environment, tasks) => writeAgedFile(join(environment.root, 'tasks.json'), tasks);
const createDoneTask = (id) => ({ id, status: 'done', lastActivity: formatHoursAgo(3), worktreeDir: `${id}-work` });

/** Maps each name in `pids` to `[rule, is running]`. */
const collectOutcomes = (report, pids) =>
  Object.fromEntries(Object.entries(pids).map(([name, pid]) => [name, [report.getDecision(pid)?.rule, isAlive(pid)]]));

function startTmux(environment, cwd, command, env) {
  const args = [
    '-S',
    join(environment.root, 'tmux.sock'),
    '-f',
    '/dev/null',
    'new',
    '-d',
    '-P',
    '-F',
    '#{pid}',
    command,
  ];
  return Number(execFileSync('tmux', args, { cwd, env: { ...environment.env, ...env }, encoding: 'utf8' }));
}

describe('sweep of task worktrees', () => {
  test('applies the first matching rule', async ({ environment }) => {
    const agent = writeIdleScript(environment, 'claude.js');
    const rows = [
      [undefined, 'not-our-task', true],
      [{ status: 'done', hours: 3, worktreeDir: '/x/.task-worktrees/2-other' }, 'not-our-task', true],
      [{ status: 'queued', hours: 99 }, 'task-active', true],
      [{ status: 'processing', hours: 99 }, 'task-active', true],
      [{ status: 'done', hours: 3, isAgent: true }, 'task-done', false],
      [{ status: 'archived', hours: 3 }, 'task-done', false],
      [{ status: 'trashed', hours: 1 }, 'within-done-grace', true],
      [{ status: 'done' }, 'within-done-grace', true],
      [{ status: 'blocked', hours: 99, isAgent: true }, 'agent-spared', true],
      [{ status: 'blocked', hours: 25 }, 'stale-idle', false],
      [{ status: 'backlog', hours: 23 }, 'within-idle-grace', true],
      [{ status: 'blocked' }, 'within-idle-grace', true],
    ];
    const tasks = rows.flatMap(([task], id) =>
      task ? { id, lastActivity: task.hours && formatHoursAgo(task.hours), ...task } : [],
    );
    const pids = await Promise.all(
      rows.map(([task], id) =>
        task?.isAgent
          ? startNodeOrphan(environment, createTaskWorktree(environment, id), agent)
          : startShellOrphan(environment, createTaskWorktree(environment, id)),
      ),
    );
    const report = await runSweepCli(environment, '--reap', '--tasks', writeTaskFile(environment, tasks));
    expect(pids.map((pid) => [report.getDecision(pid).rule, isAlive(pid)])).toEqual(
      rows.map(([, ...expected]) => expected),
    );
  });

  test('attributes a process to a task by its arguments and never outputs them', async ({ environment }) => {
    const args = [`${createTaskWorktree(environment, 21)}/a.js`, '--token=hunter2'];
    const pid = await startShellOrphan(environment, environment.root, {
      args,
      work: 'sleep 600; :',
      env: { API_KEY: 'hunter2' },
    });
    const ambiguous = await startShellOrphan(environment, createTaskWorktree(environment, 22), {
      args,
      work: 'sleep 600; :',
    });
    const tasks = writeTaskFile(environment, [createDoneTask(21), { id: 22, status: 'processing' }]);
    const report = await runSweepCli(environment, '--reap', '--tasks', tasks);
    expect(collectOutcomes(report, { pid, torn: ambiguous })).toEqual({
      pid: ['task-done', false],
      torn: ['task-active', true],
    });
    expect(JSON.stringify(report)).not.toMatch('hunter2');
    expect((await environment.run('grep', ['-r', 'hunter2', environment.home])).status).toBe(1);
  });

  test("--task limits the sweep, and --explicit reaps an active task's processes", async ({ environment }) => {
    const named = await startNodeOrphan(
      environment,
      createTaskWorktree(environment, 31),
      writeIdleScript(environment, 'claude.js'),
    );
    const other = await startShellOrphan(environment, createTaskWorktree(environment, 32));
    const args = [
      '--reap',
      '--tasks',
      writeTaskFile(environment, [{ id: 31, status: 'processing' }, createDoneTask(32)]),
      '--task',
      '31',
    ];
    expect(collectOutcomes(await runSweepCli(environment, ...args), { named, other })).toEqual({
      named: ['task-active', true],
      other: [undefined, true],
    });
    expect(collectOutcomes(await runSweepCli(environment, ...args, '--explicit'), { named, other })).toEqual({
      named: ['explicit-teardown', false],
      other: [undefined, true],
    });
  });

  test('protects its own process inside the swept worktree', async ({ environment }) => {
    const args = [
      'sweep',
      '--json',
      '--reap',
      '--task',
      '33',
      '--explicit',
      '--tasks',
      writeTaskFile(environment, [createDoneTask(33)]),
    ];
    const { status, stdout } = await environment.runGleaner(args, { cwd: createTaskWorktree(environment, 33) });
    expect([status, JSON.parse(stdout).decisions.map(({ rule }) => rule)]).toEqual([0, ['protected']]);
  });

  test('spares a tmux pane even while tmux hangs', async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
    const ready = createPidFile(environment);
    const server = startTmux(
      environment,
      createTaskWorktree(environment, 41),
      `sleep 600 & echo $! >${ready.path}; wait`,
    );
    const pid = await ready.read();
    process.kill(server, 'SIGSTOP');
    const report = await runSweepCli(
      environment,
      '--reap',
      '--tasks',
      writeTaskFile(environment, [createDoneTask(41)]),
    );
    expect(collectOutcomes(report, { pid, server })).toEqual({
      pid: ['live-pane', true],
      server: ['shared-service', true],
    });
  });

  test("spares a Herdr pane's shell", async ({ environment }) => {
    const pid = await startShellOrphan(environment, createTaskWorktree(environment, 43));
    const herdr = await FakeHerdr.start(environment);
    herdr.openPane(undefined, { shellPid: pid, cwd: environment.root });
    const report = await runSweepCli(
      environment,
      '--reap',
      '--tasks',
      writeTaskFile(environment, [createDoneTask(43)]),
    );
    expect(collectOutcomes(report, { pid })).toEqual({ pid: ['protected', true] });
  });

  test("uses TaskYou's database and spares processes if the database is corrupt", async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('sqlite3', '-version'), 'sqlite3');
    const pid = await startShellOrphan(environment, createTaskWorktree(environment, 51));
    const path = writeAgedFile(
      join(environment.env.HOME, '.local/share/task/tasks.db'),
      'not a database, though long enough to be read',
    );
    expect((await runSweepCli(environment, '--reap')).getDecision(pid)).toMatchObject({
      rule: 'not-our-task',
      reason: expect.stringMatching(path),
    });
    rmSync(path);
    createTaskDatabase(
      environment,
      "INSERT INTO tasks (id, status, updated_at) VALUES (51, 'done', datetime('now', '-3 hours'));",
    );
    expect(collectOutcomes(await runSweepCli(environment, '--reap'), { pid })).toEqual({ pid: ['task-done', false] });
  });

  test('reports but does not reap stale-idle processes when only the ty CLI is available', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createTaskWorktree(environment, 52));
    const taskJson = JSON.stringify({ status: 'blocked', updated_at: formatHoursAgo(30) });
    const ty = writeAgedFile(
      join(environment.root, 'bin/ty'),
      `#!/bin/sh\n[ $1 = show ] && echo '${taskJson}' || echo '[{"id":52}]'\n`,
    );
    execFileSync('chmod', ['+x', ty]);
    environment.env.PATH = `${environment.root}/bin:${environment.env.PATH}`;
    expect(collectOutcomes(await runSweepCli(environment, '--reap'), { pid })).toEqual({ pid: ['stale-idle', true] });
  });
});

test('sweep reaps a dev server only if it is old and detached and devServers is set', async ({ environment }) => {
  const vite = writeIdleScript(environment, 'node_modules/.bin/vite', 'tcp');
  const server = await startNodeOrphan(environment, environment.root, vite);
  const port = readPort(vite);
  const vitest = await startNodeOrphan(
    environment,
    environment.root,
    writeIdleScript(environment, 'node_modules/.bin/vitest'),
  );
  const reader = await startShellOrphan(environment, environment.root, { work: `exec tail -f ${vite}` });
  const ready = createPidFile(environment);
  const attached = environment.spawn('node', [vite], { env: { READY: ready.path } }).pid;
  await ready.read();

  const reapOptions = { reap: true, devServers: true };
  expect((await runAgedSweep(environment, 23 * HOUR_MS, reapOptions)).getDecision(server)).toMatchObject({
    reap: false,
    rule: 'detached-but-young',
  });
  expect((await runAgedSweep(environment, 25 * HOUR_MS, { reap: true })).getDecision(server)).toMatchObject({
    reap: false,
    rule: 'detached-sweep-disabled',
    needs: 'devServers',
    ports: [port],
  });
  expect(
    (await runAgedSweep(environment, 25 * HOUR_MS, reapOptions, { sweep: { orphanMinAge: 0 } })).getDecision(server)
      .rule,
  ).toBe('detached-sweep-disabled');
  expect(
    collectOutcomes(await runAgedSweep(environment, 25 * HOUR_MS, reapOptions), { server, vitest, reader, attached }),
  ).toEqual({
    server: ['detached-dev-server', false],
    vitest: [undefined, true],
    reader: [undefined, true],
    attached: ['not-detached', true],
  });
});

describe('sweep --ended', () => {
  const createSessionEnv = (id) => ({ CLAUDE_CODE_SESSION_ID: id });

  test('reaps only the orphans of sessions that have verifiably ended', async ({ environment }) => {
    createEndedSession(environment, 'over');
    createEndedSession(environment, 'cleared', '-src-live');
    writeTranscript(environment, 'recent', 60_000);
    const claude = environment.spawn('sleep', ['600']).pid;
    writeLiveSessionFile(environment, claude, 'running', { cwd: '/src/live' });
    const childFile = createPidFile(environment);
    const pids = {
      over: await startShellOrphan(environment, environment.root, {
        env: createSessionEnv('over'),
        work: `env -i sleep 600 & echo $! >${childFile.path}; wait`,
      }),
      child: await childFile.read(),
      mcp: await startNodeOrphan(
        environment,
        environment.root,
        writeIdleScript(environment, 'mcp-server.js', 'tcp'),
        createSessionEnv('over'),
      ),
      starterRuns: await startShellOrphan(environment, environment.root, {
        env: { ...createSessionEnv('over'), CLAUDE_PID: String(claude) },
      }),
      cleared: await startShellOrphan(environment, environment.root, { env: createSessionEnv('cleared') }),
      running: await startShellOrphan(environment, environment.root, { env: createSessionEnv('running') }),
      recent: await startShellOrphan(environment, environment.root, { env: createSessionEnv('recent') }),
      untraced: await startShellOrphan(environment, environment.root, { env: createSessionEnv('untraced') }),
      codex: await startShellOrphan(environment, environment.root, { env: { CODEX_THREAD_ID: 'thread' } }),
    };
    const plain = await runSweepCli(environment, '--reap');
    expect(plain.getDecision(pids.over)).toMatchObject({ reap: false, rule: 'ended-session', needs: 'ended' });
    expect(plain.getDecision(pids.child)).toMatchObject({
      reap: false,
      rule: 'child',
      needs: 'ended',
      origin: { name: 'over' },
    });
    expect(Object.values(pids).every(isAlive)).toBe(true);

    expect(collectOutcomes(await runSweepCli(environment, '--reap', '--ended'), pids)).toEqual({
      over: ['ended-session', false],
      child: ['child', false],
      mcp: ['ended-session', false],
      starterRuns: ['session-alive', true],
      cleared: ['session-unknown', true],
      running: ['session-alive', true],
      recent: ['session-alive', true],
      untraced: ['session-unknown', true],
      codex: ['session-unknown', true],
    });
  });

  test("spares a user's job in a tmux server that the session started", async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('tmux', '-V') && commandSucceeds('setsid', 'true'), 'tmux and setsid');
    createEndedSession(environment, 'over');
    const ready = createPidFile(environment);
    startTmux(
      environment,
      environment.root,
      `(setsid sleep 600 & echo $! >${ready.path}.1); mv ${ready.path}.1 ${ready.path}; sleep 600`,
      createSessionEnv('over'),
    );
    const pid = await ready.read();
    const report = await runSweepCli(environment, '--reap', '--ended');
    expect(collectOutcomes(report, { pid })).toEqual({ pid: ['shared-service', true] });
  });

  test("reaps an ended main agent's leftovers and spares a live owner's processes", async ({ environment }) => {
    await startDaemon(environment);
    const [ended, live] = [
      await startAgent(environment, { id: 'swept-main', role: 'main' }),
      await startAgent(environment, { id: 'swept-live' }),
    ];
    const pids = { left: await ended.leak('sleep 600'), owned: await live.leak('sleep 600') };
    await killChild(ended.child);
    await waitUntil(async () => (await runSweepCli(environment)).getDecision(pids.left)?.needs);
    expect(collectOutcomes(await runSweepCli(environment, '--reap', '--ended'), pids)).toEqual({
      left: ['ended-session', false],
      owned: ['live-owner', true],
    });
  });

  test('reaps orphans in removed worktrees but not in other removed directories', async ({ environment }) => {
    const removedByGit = environment.createWorktree('repo/.claude/worktrees/fix');
    const existing = environment.createWorktree('repo/.claude/worktrees/living');
    const recreated = environment.createWorktree('again');
    const pids = {
      byGit: await startShellOrphan(environment, removedByGit),
      old: await startShellOrphan(environment, recreated),
      plain: await startShellOrphan(environment, environment.createDirectory('plain')),
      build: await startShellOrphan(environment, environment.createDirectory('repo/.claude/worktrees/living/build')),
      living: await startShellOrphan(environment, existing),
    };
    for (const path of [removedByGit, recreated])
      environment.runGit(environment.repo, 'worktree', 'remove', '--force', path);
    for (const path of [join(environment.root, 'plain'), join(existing, 'build')]) rmSync(path, { recursive: true });
    pids.occupant = await startShellOrphan(environment, environment.createWorktree('again'));
    const { pid, path } = await startInRemovedWorktree(environment, 'deleted');
    pids.deleted = pid;

    const origin = { kind: 'checkout', name: path };
    expect((await runSweepCli(environment, '--reap')).getDecision(pid)).toMatchObject({
      reap: false,
      needs: 'ended',
      origin,
    });
    expect(collectOutcomes(await runSweepCli(environment, '--reap', '--ended'), pids)).toEqual({
      byGit: ['removed-checkout', false],
      deleted: ['removed-checkout', false],
      old: ['removed-checkout', false],
      occupant: [undefined, true],
      plain: ['removed-folder', true],
      build: ['removed-folder', true],
      living: [undefined, true],
    });
  });
});
