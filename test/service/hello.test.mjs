// Tests hello, beat and bye over a real daemon's socket.

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import {
  killChild,
  listOwners,
  readLog,
  sendRequest,
  startAgent,
  startDaemon,
  waitForReap,
} from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

const sendHello = (environment, fields) =>
  sendRequest(environment, { cmd: 'procs-hello', id: 'new', cwd: environment.root, ...fields });
const matchRefusal = (pattern) => ({ ok: false, refused: true, error: expect.stringMatching(pattern) });

test('a hello for an ineligible process is refused and existing owners are preserved', async ({ environment }) => {
  const daemon = await startDaemon(environment);
  const agent = await startAgent(environment);
  const unregistered = await startAgent(environment, { registers: false });
  const dead = environment.spawn('sleep', ['120']);
  await killChild(dead);
  const cases = [
    [{ pid: dead.pid }, /is gone/],
    [{ pid: 1 }, /init|another user/],
    [{ pid: daemon.pid }, /this service/],
    [{ pid: process.pid }, /ancestors/],
    [{ pid: environment.spawn('sh').pid }, /is a shell/],
    [{ pid: environment.spawn('bash', [], { argv0: 'agent' }).pid }, /is a shell/],
    [{ pid: unregistered.pid, started: '1' }, /another start time/],
    [{ pid: unregistered.pid, started: 'Mon Jan  1 00:00:00 2001' }, /another start time/],
    [{ pid: unregistered.pid, id: agent.id }, /belongs to the live pid/],
    [{ pid: unregistered.pid, started: 'yesterday' }, /started: expected/],
    [{ pid: unregistered.pid, id: '../x' }, /id: expected/],
    [{ pid: unregistered.pid, id: 'x'.repeat(65) }, /id: expected/],
    [{ pid: unregistered.pid, cwd: 'relative' }, /cwd: expected an absolute path/],
    [{ pid: unregistered.pid, role: 'boss' }, /role: /],
    [{ pid: await unregistered.attach('sleep 120'), run: { adopts: true } }, /wrapper/],
    ...[undefined, 0, -1, 1.5, 2 ** 31, String(unregistered.pid), null].map((pid) => [{ pid }, /pid: /]),
  ];
  if (process.getuid() === 0)
    cases.push([{ pid: environment.spawn('sleep', ['120'], { uid: 65534, cwd: '/' }).pid }, /another user/]);
  for (const [fields, expectedError] of cases)
    expect(await sendHello(environment, fields), JSON.stringify(fields)).toMatchObject(matchRefusal(expectedError));
  expect(await listOwners(environment)).toMatchObject([{ id: agent.id, live: true }]);
});

test("a hello for tmux, or for a pane's shell, is refused", async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
  await startDaemon(environment);
  const tmux = ['-S', join(environment.root, 'tmux'), 'new', '-dPF', '#{pid} #{pane_pid}', 'exec sh'];
  const [server, pane] = (await environment.run('tmux', tmux)).stdout.split(' ').map(Number);
  expect(await sendHello(environment, { pid: server })).toMatchObject(matchRefusal(/multiplexer/));
  await waitUntil(async () => /shell/.test((await sendHello(environment, { pid: pane })).error));
});

test('concurrent hellos are idempotent, and the first determines the role', async ({ environment }) => {
  await startDaemon(environment);
  const cwd = environment.createWorktree('wt');
  const { pid } = await startAgent(environment, { registers: false, cwd });
  const replies = await Promise.all(
    [1, 2, 3, 4].map(() => sendHello(environment, { pid, cwd, pane: null, later: 'field' })),
  );
  expect(replies).toEqual(Array(4).fill({ ok: true, id: 'new' }));
  const [{ started }] = await listOwners(environment);
  const env = { ...process.env, TZ: 'UTC', LC_ALL: 'C' };
  const lstart = execFileSync('ps', ['-o', 'lstart=', '-p', String(pid)], { env, encoding: 'utf8' });
  for (const startTime of [started, Number(started), lstart]) {
    expect(await sendHello(environment, { pid, started: startTime, role: 'main', pane: 'p1' })).toEqual({
      ok: true,
      id: 'new',
    });
  }
  expect(await listOwners(environment)).toMatchObject([
    { id: 'new', pid, role: 'worker', live: true, roots: [cwd], pane: 'p1' },
  ]);
  await waitUntil(() => readLog(environment, 'procs-registered').length === 1);
});

test('GLEANER_ROLE and sessionRole override the role in a hello', async ({ environment }) => {
  await startDaemon(environment, { sessionRole: 'worker' });
  await startAgent(environment, { env: { GLEANER_ROLE: 'main' } });
  await startAgent(environment, { role: 'session' });
  expect(await listOwners(environment)).toMatchObject([{ role: 'main' }, { role: 'worker' }]);
});

test('a hello with a second id adds that id and its marker to the owner', async ({ environment }) => {
  await startDaemon(environment);
  const agent = await startAgent(environment);
  expect(await sendHello(environment, { pid: agent.pid, id: 'second' })).toEqual({ ok: true, id: 'second' });
  expect(await listOwners(environment)).toMatchObject([{ id: agent.id }]);
  expect(await sendRequest(environment, { cmd: 'procs-beat', id: 'second' })).toEqual({ ok: true, known: true });
  const program = join(environment.root, 'helper');
  copyFileSync(getFixtureBinary('agent'), program);
  const [marked, unrelated] = ['second', 'third'].map((id) =>
    environment.spawn(program, [], { env: { STRAW_BOSS_OWNER: id } }),
  );
  await agent.kill();
  await waitForReap(environment, agent.id);
  expect([marked.pid, unrelated.pid].map(isAlive)).toEqual([false, true]);
});

test('a bye reaps detached members immediately and attached members at exit, but never the owner', async ({
  environment,
}) => {
  await startDaemon(environment, { grace: '1h' });
  const agent = await startAgent(environment);
  const [detached, attached] = [await agent.leak('tail -f /dev/null'), await agent.attach('sleep 120')];
  expect(await sendRequest(environment, { cmd: 'procs-bye', id: agent.id })).toEqual({ ok: true, known: true });
  await waitForExit(detached);
  await waitForReap(environment, agent.id);
  expect([agent.pid, attached].map(isAlive)).toEqual([true, true]);
  expect(await listOwners(environment)).toMatchObject([{ live: false, endedReason: 'said bye' }]);
  expect(await sendRequest(environment, { cmd: 'procs-beat', id: agent.id })).toEqual({ ok: true, known: false });
  agent.child.stdin.end();
  await once(agent.child, 'exit');
  await waitForExit(attached);
  await waitUntil(async () => (await listOwners(environment)).length === 0);
  expect(await sendRequest(environment, { cmd: 'procs-bye', id: agent.id })).toEqual({ ok: true, known: false });
});

test('a hello after a bye makes the owner live again, which persists across a daemon crash', async ({
  environment,
}) => {
  const daemon = await startDaemon(environment, { grace: '1h' });
  const agent = await startAgent(environment);
  const attached = await agent.attach('sleep 120');
  await sendRequest(environment, { cmd: 'procs-bye', id: agent.id });
  await sendHello(environment, { id: agent.id, pid: agent.pid });
  await killChild(daemon);
  await startDaemon(environment);
  expect(await listOwners(environment)).toMatchObject([{ id: agent.id, live: true }]);
  await agent.kill();
  await waitForExit(attached);
});
