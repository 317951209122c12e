import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import {
  isRecorded,
  killChild,
  readLog,
  sendRequest,
  startAgent,
  startDaemon,
  writeConfig,
} from '../../support/daemon.mjs';
import { isAlive, waitUntil } from '../../support/environment.mjs';
import { CLI_PATH } from '../../support/fixtures.mjs';
import { createSlotConfig, getSlotStatus, startSlotDaemon, startSlotRun } from '../../support/slots.mjs';
import { test } from '../../support/test.mjs';

const gleaner = `'${process.execPath}' '${CLI_PATH}'`;
const asOwner = (id) => ({ env: { STRAW_BOSS_OWNER: id } });
const getOwnerIds = (entries) => entries.map(({ owner }) => owner);
/** Leaks a process that ignores SIGTERM and prints its pid. */
const LEAK_IGNORING_SIGTERM = `trap '' TERM; env -i setsid sleep 300 >/dev/null 2>&1 & echo "leak $!"; trap - TERM`;
const getLeakPid = ({ child }) => Number(/leak (\d+)/.exec(child.output.stdout)[1]);
/** Returns a script that prints `overlap` if `pid` is running, otherwise `alone`. */
const formatOverlapCheck = (pid) => `if ps -o stat= -p ${pid} | grep -qv Z; then echo overlap; else echo alone; fi`;

test('slot run without a daemon runs immediately with one warning', async ({ environment }) => {
  const { status, stdout, stderr } = await environment.runGleaner(['slot', 'run', 'sh', '-c', 'echo hi; exit 7']);
  expect([status, stdout]).toEqual([7, 'hi\n']);
  expect(stderr).toMatch(/^gleaner: no daemon runs[^\n]*\n$/);
  expect(JSON.parse((await environment.runGleaner(['slot', 'status', '--json'])).stdout)).toMatchObject({
    daemon: false,
  });
  expect((await environment.runGleaner(['slot', 'hold'])).status).toBe(3);
});

test.for(['--weight 0', '--weight 1.5', '--weight -1', '--ttl soon', '--ttl 0'])(
  'slot run %s is a usage error',
  async (flag, { environment }) => {
    const { status, stdout, stderr } = await environment.runGleaner([
      'slot',
      'run',
      ...flag.split(' '),
      '--',
      'echo',
      'ran',
    ]);
    expect([status, stdout]).toEqual([2, '']);
    expect(stderr).toContain(flag.split(' ')[0]);
  },
);

test('slots are granted round-robin by owner, and queue output omits command lines', async ({ environment }) => {
  await startSlotDaemon(environment);
  const first = await startSlotRun(environment, {
    ...asOwner('a'),
    flags: ['--label', 'unit\x1b tests'],
    script: ': hunter2',
  });
  const second = await startSlotRun(environment, asOwner('a'));
  const otherOwnerRun = await startSlotRun(environment, asOwner('b'));
  const { stdout } = await environment.runGleaner(['slot', 'status']);
  expect(stdout).toMatch(/Weight 1 of 1 in use; 2 waiting.*\n.*\nrunning +a .*unit\\x1b tests\n/);
  expect(second.child.output.stderr).toContain('place 1; there is no room under the cap; ahead: a (unit\\x1b tests)');
  const written = ['slots.json', 'gleaner.log'].map((name) => readFileSync(join(environment.home, name), 'utf8'));
  expect([stdout, second.child.output.stderr, ...written].join()).not.toContain('hunter2');

  expect(await first.finish()).toMatchObject({ status: 0, stderr: '' });
  await otherOwnerRun.waitForStart();
  expect(second.hasStarted()).toBe(false);
  await otherOwnerRun.finish();
  await second.finish();
  expect(await getSlotStatus(environment)).toMatchObject({ used: 0, leases: [], queue: [] });
});

test('a slot request heavier than the cap runs alone, and raising the cap admits waiters', async ({ environment }) => {
  await startSlotDaemon(environment, 2);
  const light = await startSlotRun(environment);
  const heavy = await startSlotRun(environment, { flags: ['--weight', '5'] });
  const last = await startSlotRun(environment);
  expect((await getSlotStatus(environment)).queue).toHaveLength(2);
  await light.finish();
  await heavy.waitForStart();
  expect(await getSlotStatus(environment)).toMatchObject({ used: 5, queue: [{ pid: last.child.pid }] });
  writeConfig(environment, createSlotConfig(6));
  await last.waitForStart();
});

test('low memory limits slots to one running command', async ({ environment, skip }) => {
  if (process.platform !== 'linux') skip('free memory is checked only on Linux');
  await startDaemon(environment, { slots: { cap: 4, maxLoad: 1e6, minFreeMemoryMb: 2 ** 40 } });
  await (await startSlotRun(environment)).waitForStart();
  expect((await startSlotRun(environment)).child.output.stderr).toContain('memory is short');
});

test('a nested slot is granted immediately, even with an empty environment or during a hold', async ({
  environment,
}) => {
  await startSlotDaemon(environment);
  const hold = `STRAW_BOSS_OWNER=x ${gleaner} slot hold >/dev/null`;
  const inner = `${gleaner} slot run --weight 9 -- echo`;
  const script = `${hold}; ${inner} one; env -i GLEANER_HOME="$GLEANER_HOME" SB_TEST_ROOT="$SB_TEST_ROOT" ${inner} two`;
  const result = await environment.runGleaner(['slot', 'run', '--', 'sh', '-c', script]);
  expect(result).toMatchObject({ status: 0, stdout: 'one\ntwo\n' });
});

test('a slot run command does not inherit the daemon connection', async ({ environment }) => {
  await startSlotDaemon(environment);
  const listCommand = ['ls', '/dev/fd/'];
  const { stdout } = await environment.runGleaner(['slot', 'run', ...listCommand]);
  expect(stdout).toBe((await environment.run(listCommand[0], listCommand.slice(1))).stdout);
});

test.for([
  ['its command ends', ({ finish }) => finish()],
  ['its client is killed', ({ child }) => killChild(child)],
])("when %s, a slot's leftovers are reaped before the next command starts", async ([, endRun], { environment }) => {
  await startSlotDaemon(environment);
  const first = await startSlotRun(environment, { flags: ['--grace', '300ms'], script: LEAK_IGNORING_SIGTERM });
  await first.waitForStart();
  await waitUntil(
    async () => (await sendRequest(environment, { cmd: 'procs-list' })).owners[0]?.snapshot > 0,
    'the leak to be known',
  );
  await waitUntil(() => isRecorded(environment, getLeakPid(first)));
  const next = await startSlotRun(environment, { script: formatOverlapCheck(getLeakPid(first)) });
  await endRun(first);
  expect((await next.finish()).stdout).toMatch(/^alone/);
});

test('a slot client that is killed while waiting leaves the queue', async ({ environment }) => {
  await startSlotDaemon(environment);
  const [first, second, third] = [
    await startSlotRun(environment),
    await startSlotRun(environment),
    await startSlotRun(environment),
  ];
  await killChild(second.child);
  await waitUntil(() => third.child.output.stderr.includes('place 1'));
  await first.finish();
  await third.waitForStart();
  expect(second.hasStarted()).toBe(false);
});

test('slot run --ttl terminates the command even if its wrapper is stopped', async ({ environment }) => {
  await startSlotDaemon(environment);
  const timedOut = await environment.runGleaner(['slot', 'run', '--ttl', '200ms', 'sleep', '300']);
  expect([timedOut.status, timedOut.stderr]).toEqual([124, expect.stringContaining('timed out')]);

  const first = await startSlotRun(environment, { flags: ['--ttl', '1s'] });
  await waitUntil(() => readLog(environment, 'procs-registered').length === 2);
  first.child.kill('SIGSTOP');
  const next = await startSlotRun(environment, { script: formatOverlapCheck(await first.waitForStart()) });
  expect((await next.finish()).stdout).toMatch(/^alone/);
});

test.for(['SIGKILL', 'SIGTERM'])(
  'a daemon restart after %s preserves leases, queue order and the hold',
  async (signal, { environment }) => {
    const daemon = await startSlotDaemon(environment);
    const running = await startSlotRun(environment, asOwner('a'));
    const [second, third] = [
      await startSlotRun(environment, asOwner('b')),
      await startSlotRun(environment, asOwner('c')),
    ];
    await environment.runGleaner(['slot', 'hold'], asOwner('b'));
    await killChild(daemon, signal);
    await startDaemon(environment);
    const { leases, queue, hold } = await getSlotStatus(environment);
    expect([getOwnerIds(leases), getOwnerIds(queue), hold.owner]).toEqual([['a'], ['b', 'c'], 'b']);
    expect(isAlive(await running.waitForStart())).toBe(true);
    expect(second.hasStarted()).toBe(false);

    expect((await running.finish()).status).toBe(0);
    await second.waitForStart();
    await environment.runGleaner(['slot', 'release'], asOwner('b'));
    expect(third.hasStarted()).toBe(false);
    await second.finish();
    await third.waitForStart();
  },
);

test('a lease that ended while no daemon was running is discarded', async ({ environment }) => {
  const daemon = await startSlotDaemon(environment);
  const running = await startSlotRun(environment);
  await killChild(daemon);
  expect((await running.finish()).status).toBe(0);
  await startDaemon(environment);
  await (await startSlotRun(environment)).waitForStart();
});

test('a corrupt slots.json is renamed, and a newer format is refused', async ({ environment }) => {
  const file = join(environment.home, 'slots.json');
  writeFileSync(file, '{"v":2}');
  await expect(startSlotDaemon(environment)).rejects.toThrow('newer Gleaner');
  writeFileSync(file, '{"v":1,"tick');
  await startDaemon(environment);
  expect(readFileSync(`${file}.damaged`, 'utf8')).toBe('{"v":1,"tick');
  await waitUntil(() => readLog(environment, 'slot-store-damaged').length === 1);
});

test("a hold admits only its owner until release, expiry or the owner's exit", async ({ environment }) => {
  await startSlotDaemon(environment, 4);
  const holder = await startAgent(environment, { id: 'bench' });
  expect(await holder.sh(`${gleaner} slot hold`)).toContain('held for bench');
  const waiter = await startSlotRun(environment, asOwner('other'));
  expect(waiter.child.output.stderr).toContain('bench holds the host');
  expect(await holder.sh(`${gleaner} run -- ${gleaner} slot run echo through`)).toBe('through');
  for (const command of ['hold', 'release']) {
    expect(await environment.runGleaner(['slot', command], asOwner('other'))).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('bench'),
    });
  }
  expect(waiter.hasStarted()).toBe(false);
  await holder.kill();
  await waiter.waitForStart();

  await environment.runGleaner(['slot', 'hold', '--for', '300ms'], asOwner('brief'));
  await (await startSlotRun(environment, asOwner('other'))).waitForStart();
  await environment.runGleaner(['slot', 'hold'], asOwner('forgetful'));
  expect((await environment.runGleaner(['slot', 'release', '--force', '--json'])).stdout).toBe('{"released":true}\n');
});

test("a hold from a user's shell applies to that session and ends with it", async ({ environment }) => {
  await startSlotDaemon(environment);
  const script = `${gleaner} slot hold && ${gleaner} slot run echo through; read line`;
  const shell = environment.spawn('sh', ['-c', script], { detached: true });
  await waitUntil(() => shell.output.stdout.includes('through'));
  const waiter = await startSlotRun(environment);
  expect(waiter.hasStarted()).toBe(false);
  shell.stdin.end();
  await waiter.waitForStart();
});
