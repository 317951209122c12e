// Edge cases in how macOS reports process starts and exits, and delivers signals.
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { describe, expect } from 'vitest';
import { killAndWait, loadProcessApi, readFirstLine } from '../support/backends.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { test } from '../support/xnu/test.mjs';

/** The pid of an original parent that has exited. */
const EXITED_PARENT_PID = 4_500_000;

describe('the parent of an orphan', () => {
  /** Starts a shell that forks `sleep` and exits. */
  async function createOrphan(environment, setKernelState, beforeFork = () => {}) {
    const worker = environment.spawn('sh', ['-c', 'read line; sleep 120 & echo $!']);
    await beforeFork(worker.pid);
    const exit = once(worker, 'exit');
    worker.stdin.write('\n');
    const pid = Number(await readFirstLine(worker));
    await exit;
    setKernelState(pid, { forker: worker.pid });
    return { pid, forker: worker.pid };
  }
  const findParentPid = ({ born }, pid) => born.find((entry) => entry.process.pid === pid).parent.pid;

  test.for([
    [11, 0, true],
    [11, 1, true],
    [14, 0, true],
    [14, 1, false],
    [15.4, 0, true],
    [15.4, 1, true],
  ])(
    'on macOS %d, after %i late execs, is known: %s',
    async ([release, execs, isKnown], { environment, processApi, setKernelState }) => {
      setKernelState({ release });
      const cursor = new processApi.ProcessTableCursor();
      const { pid, forker } = await createOrphan(environment, setKernelState, () => cursor.readChanges());
      setKernelState(pid, { execs });
      expect(findParentPid(await cursor.readChanges(), pid)).toBe(isKnown ? forker : 1);
    },
  );

  test('is known if only readProcess has read it', async ({ environment, processApi, setKernelState }) => {
    const cursor = new processApi.ProcessTableCursor();
    const { pid, forker } = await createOrphan(environment, setKernelState, processApi.readProcess);
    expect(findParentPid(await cursor.readChanges(), pid)).toBe(forker);
  });

  test('is launchd if the original parent was never read', async ({ environment, processApi, setKernelState }) => {
    const cursor = new processApi.ProcessTableCursor();
    const { pid } = await createOrphan(environment, setKernelState);
    expect(findParentPid(await cursor.readChanges(), pid)).toBe(1);
  });

  test("is not a later process that reuses the original parent's pid", async ({
    environment,
    processApi,
    setKernelState,
  }) => {
    const cursor = new processApi.ProcessTableCursor();
    const { pid, forker } = await createOrphan(environment, setKernelState, () => cursor.readChanges());
    setKernelState(forker, { reuses: 1 });
    expect(findParentPid(await cursor.readChanges(), pid)).toBe(1);
  });
});

describe('ProcessTableCursor', () => {
  test('reports a reused pid as one exit and one start', async ({ processApi, setKernelState, startSleeper }) => {
    const { pid, start } = startSleeper();
    const cursor = new processApi.ProcessTableCursor();
    setKernelState(pid, { reuses: 1 });
    const { born, gone } = await cursor.readChanges();
    expect(gone).toContainEqual({ pid, start });
    expect(born.map((entry) => entry.process)).toContainEqual(expect.objectContaining({ pid, start: start + 1 }));
  });

  test('loses no change after a failed read', async ({ processApi, setKernelState, startSleeper }) => {
    const cursor = new processApi.ProcessTableCursor();
    const { pid } = startSleeper();
    setKernelState({ 'table.failures': 1 });
    await expect(cursor.readChanges()).rejects.toThrow(/EIO/);
    expect((await cursor.readChanges()).born.map((entry) => entry.process.pid)).toContain(pid);
  });

  test('is not quiescent while a pid is listed but missing from the table', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const baseFilter = { ids: [], subreapers: [], ancestors: [], container: 0, startedSince: 0 };
    const emptyFilter = { ...baseFilter, controlGroup: '', directory: '', testRoot: '', suspend: false };
    const isScanQuiescent = async () =>
      (
        await processApi
          .getAddon()
          .scanNewOrphans(new processApi.ProcessTableCursor().handle, processApi.createMatcher({}), emptyFilter)
      ).settled;
    await waitUntil(isScanQuiescent);
    setKernelState(startSleeper().pid, { overlooked: 1 });
    expect(await isScanQuiescent()).toBe(false);
  });
});

test.for([
  ['a job', 15.4, { forker: 1 }, true, { isJob: true }],
  ['an orphan', 15.4, { forker: EXITED_PARENT_PID }, true, { isJob: false }],
  ['an orphan that called exec', 15.4, { forker: EXITED_PARENT_PID, execs: 1 }, true, { isJob: false }],
  ['a job', 14, { forker: 1 }, true, { fault: 'hidden' }],
  ['an orphan', 14, { forker: EXITED_PARENT_PID }, true, { isJob: false }],
  ['an orphan that called exec', 14, { forker: EXITED_PARENT_PID, execs: 1 }, true, { fault: 'hidden' }],
  ['an orphan that leads no group', 14, { forker: EXITED_PARENT_PID, execs: 1 }, false, { isJob: false }],
])(
  'the job detail classifies %s on macOS %d',
  async ([, release, kernelState, detached, expected], { processApi, setKernelState, startSleeper }) => {
    const row = startSleeper({ detached });
    setKernelState({ release });
    setKernelState(row.pid, kernelState);
    expect(await processApi.read('job', row)).toMatchObject(expected);
  },
);

test('a process that does not lead its session is not classified as a job', async ({
  environment,
  processApi,
  setKernelState,
}) => {
  const shell = environment.spawn('bash', ['-c', 'set -m; sleep 120 & echo $!; wait'], { detached: true });
  const pid = Number(await readFirstLine(shell));
  setKernelState({ release: 14 });
  setKernelState(pid, { forker: EXITED_PARENT_PID, execs: 1 });
  expect(await processApi.read('job', processApi.readProcess(pid))).toMatchObject({ isJob: false });
});

describe('a signal', () => {
  test('is not delivered to a process that reuses the pid after the check', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const row = startSleeper();
    setKernelState(row.pid, { 'reused-at-signal': 1 });
    expect(processApi.getSystemInfo().pinsSignals).toBe(true);
    expect(await processApi.send(row, 'SIGKILL')).toBe('gone');
    expect(isAlive(row.pid)).toBe(true);
  });

  test('is retried a bounded number of times after an exec', async ({ processApi, setKernelState, startSleeper }) => {
    const row = startSleeper();
    setKernelState(row.pid, { 'execs-at-signal': 100 });
    expect(await processApi.send(row, 'SIGKILL')).toBe('failed');
    setKernelState(row.pid, { 'execs-at-signal': 2 });
    expect(await processApi.send(row, 'SIGKILL')).toBe('sent');
    await waitForExit(row.pid);
  });

  test('is not sent if the pid version cannot be read', async ({ processApi, setKernelState, startSleeper }) => {
    const row = startSleeper();
    setKernelState({ 'info.failures': 1 });
    expect(await processApi.send(row, 'SIGKILL')).toBe('failed');
    expect(isAlive(row.pid)).toBe(true);
  });

  test('is reported as denied if the kernel refuses it', async ({ processApi, setKernelState, startSleeper }) => {
    const row = startSleeper();
    setKernelState({ euid: 4242 });
    expect(await processApi.send(row, 'SIGKILL')).toBe('denied');
  });

  test('is sent with kill() before macOS 14.2, where pinsSignals is false', async ({
    environment,
    addonDirectory,
    setKernelState,
    startSleeper,
  }) => {
    setKernelState({ release: 13 });
    cpSync(addonDirectory, environment.createDirectory('fresh'), { recursive: true });
    const processApi = await loadProcessApi(environment.createDirectory('fresh'));
    const row = startSleeper();
    expect(processApi.getSystemInfo().pinsSignals).toBe(false);
    expect(await processApi.send({ ...row, start: row.start + 1 }, 'SIGKILL')).toBe('gone');
    expect(await processApi.send(row, 'SIGKILL')).toBe('sent');
    await waitForExit(row.pid);
  });
});

describe('an exit', () => {
  test.for([
    ['no queue', { 'kqueue.failures': 1 }],
    ['no wake-up event', { 'kevent.failures': 1 }],
  ])('is detected with %s', async ([, kernelState], { environment, processApi, setKernelState }) => {
    const child = environment.spawn('sleep', ['120']);
    setKernelState(kernelState);
    const exit = new Promise((resolve) =>
      processApi.watchExit(processApi.readProcess(child.pid), () => resolve(isAlive(child.pid))),
    );
    await killAndWait(child);
    expect(await exit).toBe(false);
  });

  test("of another user's process is detected", async ({ environment, processApi, setKernelState }) => {
    const child = environment.spawn('sleep', ['120']);
    setKernelState({ euid: 4242 });
    const exit = new Promise((resolve) =>
      processApi.watchExit(processApi.readProcess(child.pid), () => resolve('notified')),
    );
    await killAndWait(child);
    expect(await exit).toBe('notified');
  });
});
