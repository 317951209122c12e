// Edge cases in the process facts that macOS reports.
import { spawn } from 'node:child_process';
import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { readFirstLine, startNode } from '../support/backends.mjs';
import { OWNER, test } from '../support/xnu/test.mjs';

const [EPERM, ESRCH, EIO, ENOMEM, EACCES, EINVAL, EAGAIN] = [1, 3, 5, 12, 13, 22, 35];

describe('the process table', () => {
  test('is reread a bounded number of times if it exceeds its estimated size', async ({
    processApi,
    setKernelState,
  }) => {
    setKernelState({ newcomers: 500 });
    expect((await processApi.readTable()).filter(({ pid }) => pid > 5_000_000)).toHaveLength(500);
    setKernelState({ newcomers: 10_000 });
    await expect(processApi.readTable()).rejects.toThrow(/ENOMEM/);
  });

  test('is listed again when the list of pids fills its buffer', async ({
    environment,
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const { pid } = startSleeper();
    setKernelState({ bursts: 100 });
    expect((await processApi.findPidsByCwd([environment.root])).pids).toEqual([pid]);
  });

  test("reports a failed read as a failure with Apple's errno name, not as an exit", async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const row = startSleeper();
    setKernelState({ errno: EAGAIN, 'row.failures': 1 });
    expect(processApi.readProcess(row.pid)).toEqual({ fault: 'failed', code: 'EAGAIN' });
    setKernelState({ errno: ESRCH, 'info.failures': 1 });
    expect((await processApi.read('cwd', row)).fault).toBe('failed');
    setKernelState({ 'short-replies': 1 });
    expect((await processApi.read('usage', row)).fault).toBe('failed');
  });

  test('holds no CPU time, and marks a process that is exiting', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const row = startSleeper();
    setKernelState(row.pid, { exiting: 1 });
    expect(processApi.readProcess(row.pid)).toMatchObject({ state: 'exiting', cpuSeconds: Number.NaN });
    expect((await processApi.read('cwd', row)).fault).toBe('gone');
  });

  test('does not make a debugger the parent of what it attached to', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const cursor = new processApi.ProcessTableCursor();
    const [row, debuggerRow] = [startSleeper(), startSleeper()];
    setKernelState(row.pid, { debugger: debuggerRow.pid, execs: 1 });
    const started = (await cursor.readChanges()).born.find((entry) => entry.process.pid === row.pid);
    expect([started.process.ppid, started.parent.pid]).toEqual([process.pid, process.pid]);
  });

  test("exposes only the row and the executable of another user's process", async ({
    processApi,
    setKernelState,
    startSleeper,
    readMarker,
  }) => {
    const row = startSleeper();
    setKernelState({ euid: 501 });
    setKernelState(row.pid, { uid: 502 });
    expect(processApi.readProcess(row.pid).uid).toBe(502);
    expect((await processApi.read('executable', row)).program).toBe('sleep');
    for (const kind of ['cwd', 'usage', 'sockets', 'input', 'arguments']) {
      expect((await processApi.read(kind, row, processApi.createMatcher({}))).fault, kind).toBe('hidden');
    }
    expect(await readMarker(row)).toBe('hidden EPERM');
  });

  test.for([24_000_000, 1_000_000_000])(
    'counts CPU time in ticks of %i Hz',
    async (tbfrequency, { processApi, setKernelState }) => {
      setKernelState({ tbfrequency });
      const { cpuSeconds } = await processApi.read('usage', processApi.readProcess(process.pid));
      const { user, system } = process.cpuUsage();
      expect(cpuSeconds).toBeCloseTo((user + system) / 1e6, 0.7);
    },
  );
});

describe('arguments and environment', () => {
  test('of a restricted program are readable and hidden, respectively', async ({
    processApi,
    startSleeper,
    readMarker,
  }) => {
    const row = startSleeper({ env: { [OWNER]: 'w1' } });
    expect(await readMarker(row)).toBe('hidden EPERM');
    expect(
      (await processApi.read('arguments', row, processApi.createMatcher({ patterns: ['^sleep 120$'] }))).matches,
    ).toEqual([0]);
  });

  test.for([0, 1, 2, 3, 4, 5, 6, 7])(
    'keep an empty argv[0] at path padding %i',
    async (extra, { environment, processApi, readMarker }) => {
      const program = join(environment.root, 'p'.repeat(extra + 1));
      cpSync('/bin/cat', program);
      const child = spawn(program, ['-'], { argv0: '', cwd: environment.root, env: { [OWNER]: 'w1' } });
      expect(await readMarker(child)).toBe('w1');
      const matcher = processApi.createMatcher({ patterns: ['^ -$'] });
      expect((await processApi.read('arguments', processApi.readProcess(child.pid), matcher)).matches).toEqual([0]);
    },
  );

  test.for([1, 20, 500])(
    'survive a title of %i characters',
    async (length, { environment, processApi, setKernelState, readMarker }) => {
      writeFileSync(
        join(environment.root, 't'),
        `process.title = 't'.repeat(${length}); console.log(); setTimeout(() => {}, 1e5)`,
      );
      const env = { [OWNER]: 'w1', SECOND: 'canary', THIRD: '3' };
      const child = spawn(process.execPath, ['t', 'a', 'b'], { cwd: environment.root, env });
      await readFirstLine(child);
      setKernelState(child.pid, { argc: 4 });
      expect(await readMarker(child)).toBe('w1');
      const matcher = processApi.createMatcher({ patterns: ['^t+$', 'canary'] });
      expect((await processApi.read('arguments', processApi.readProcess(child.pid), matcher)).matches).toEqual([0]);
    },
  );

  test('yield no marker from an argument or from bytes beyond the reply', async ({ environment, readMarker }) => {
    const child = spawn('grep', [`${OWNER}=w1`], { cwd: environment.root, env: {} });
    expect(await readMarker(child)).toBeUndefined();
  });

  test('are not read from a reply that filled its buffer', async ({ environment, setKernelState, readMarker }) => {
    const child = await startNode(environment, '0', { env: { LARGE: 'x'.repeat(8000), [OWNER]: 'w1' } });
    setKernelState({ argmax: 4096 });
    expect(await readMarker(child)).toBe('hidden E2BIG');
  });

  test('whose read blocks do not delay other reads', async ({
    environment,
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const stuck = startSleeper();
    const child = await startNode(environment, '0', { env: { [OWNER]: 'w1' } });
    setKernelState(stuck.pid, { stuck: 1 });
    const rows = [stuck, processApi.readProcess(child.pid)];
    const matches = await processApi.readDetails('environment', rows, processApi.createMatcher({ ids: [OWNER] }));
    expect(matches).toMatchObject([{ fault: 'stuck' }, { ids: ['w1'] }]);
  });

  test.for([EINVAL, EIO])(
    'are readable on a retry after errno %i',
    async (errno, { environment, setKernelState, readMarker }) => {
      const child = await startNode(environment, '0', { env: { [OWNER]: 'w1' } });
      setKernelState({ errno, 'arguments.failures': 1 });
      expect(await readMarker(child)).toMatch(/^failed/);
      expect(await readMarker(child)).toBe('w1');
    },
  );
});

describe('a removed working directory', () => {
  test.for(['empty', 'error'])(
    'reported as %s resolves to the last known path, or is hidden',
    async (behavior, { environment, processApi, setKernelState, startSleeper }) => {
      const path = environment.createDirectory('wt');
      const [seen, unseen, reused] = [1, 2, 3].map(() => startSleeper({ cwd: path }));
      await processApi.readDetails('cwd', [seen, reused]);
      setKernelState({ 'removed-cwd': behavior });
      setKernelState(reused.pid, { reuses: 60_000_000 });
      rmSync(path, { recursive: true });
      mkdirSync(path);
      const results = await processApi.readDetails('cwd', [seen, unseen, reused]);
      expect(results).toMatchObject([{ path, removed: true }, { fault: 'hidden' }, { fault: 'hidden' }]);
    },
  );

  test.for([EPERM, EACCES, EIO])(
    'is not assumed after errno %i',
    async (errno, { processApi, setKernelState, startSleeper }) => {
      setKernelState({ errno, 'stat.failures': 1 });
      expect((await processApi.read('cwd', startSleeper())).removed).toBe(false);
    },
  );
});

describe('sockets', () => {
  test('are all found in a long descriptor list, and closed ones are skipped', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    const row = startSleeper();
    setKernelState(row.pid, { 'closed-sockets': 1500 });
    expect(await processApi.read('sockets', row)).toHaveLength(3);
  });

  test('are reported as a failed read if one descriptor is unreadable', async ({
    processApi,
    setKernelState,
    startSleeper,
  }) => {
    setKernelState({ errno: ENOMEM, 'descriptor.failures': 1 });
    expect(await processApi.read('sockets', startSleeper())).toEqual({ fault: 'failed', code: 'ENOMEM' });
  });
});
