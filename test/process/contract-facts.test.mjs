// The contract of every backend for process facts.
import { copyFileSync, mkdirSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect } from 'vitest';
import { createZombie, describeEachBackend, killAndWait, readFirstLine, startNode } from '../support/backends.mjs';
import { waitUntil } from '../support/environment.mjs';

describeEachBackend((test) => {
  test('the system has a boot id, and kernel time uses the unit of start times', ({ environment, processApi }) => {
    expect(processApi.getSystemInfo().bootId).toMatch(/^[0-9a-f-]{36}$/i);
    const before = processApi.getKernelTime();
    const { start } = processApi.readProcess(environment.spawn('sleep', ['120']).pid);
    expect(start).toBeGreaterThanOrEqual(before);
    expect(start).toBeLessThanOrEqual(processApi.getKernelTime());
    expect(processApi.getAgeSeconds(processApi.readProcess(process.pid).start)).toBeCloseTo(process.uptime(), -0.5);
  });

  test('readProcess, readProcesses and readTable return the same row', async ({ environment, processApi }) => {
    const { pid } = await startNode(environment, '0', { detached: true });
    const { start } = processApi.readProcess(pid);
    const expected = { pid, start, ppid: process.pid, pgid: pid, sid: pid, uid: process.geteuid(), terminal: 0 };
    const table = await processApi.readTable();
    for (const row of [
      processApi.readProcess(pid),
      table.find((row) => row.pid === pid),
      ...(await processApi.readProcesses([pid])),
    ]) {
      expect(row).toMatchObject({ ...expected, foregroundGroup: 0, awaitsExec: false, isKernel: false });
    }
    expect(table.map((row) => row.pid)).toEqual(expect.arrayContaining([1, process.pid]));
    expect(table.every((row) => row.pid > 0)).toBe(true);
  });

  test('awaitsExec is true until a fork calls exec, which preserves its start time', async ({
    environment,
    processApi,
  }) => {
    const shell = environment.spawn('sh', ['-c', 'exec 3<&0; (read line <&3; exec sleep 120) & echo $!; wait']);
    const forked = processApi.readProcess(Number(await readFirstLine(shell)));
    expect(forked.awaitsExec).toBe(true);
    shell.stdin.write('\n');
    await waitUntil(() => !processApi.readProcess(forked.pid).awaitsExec);
    expect(processApi.readProcess(forked.pid).start).toBe(forked.start);
  });

  test('readProcess reports the terminal and its foreground group', async ({ environment, processApi }) => {
    const script = `import os, pty, time
pid, terminal = pty.fork()
if pid == 0: print('ready', flush=True)
else: os.read(terminal, 1); print(pid, flush=True)
time.sleep(120)`;
    const pid = Number(await readFirstLine(environment.spawn('python3', ['-c', script])));
    expect(processApi.readProcess(pid).terminal).toBeGreaterThan(0);
    expect(processApi.readProcess(pid)).toMatchObject({ sid: pid, foregroundGroup: pid });
  });

  test('every read of an exited process fails with "gone"', async ({ environment, processApi }) => {
    const child = await startNode(environment);
    const row = processApi.readProcess(child.pid);
    await killAndWait(child);
    for (const pid of [row.pid, 0, -1, 2 ** 31 - 1]) expect(processApi.readProcess(pid).fault).toBe('gone');
    expect(await processApi.readProcesses([row.pid])).toEqual([]);
    for (const kind of ['executable', 'cwd', 'usage', 'sockets', 'job', 'environment', 'arguments']) {
      expect((await processApi.read(kind, row, processApi.createMatcher({}))).fault, kind).toBe('gone');
    }
  });

  test('a zombie is listed as dead, with no cwd or environment', async ({ environment, processApi }) => {
    const zombie = await createZombie(environment, processApi);
    expect((await processApi.readTable()).find(({ pid }) => pid === zombie.pid).state).toBe('dead');
    expect(processApi.mayBeRunning(zombie)).toBe(false);
    for (const kind of ['cwd', 'environment']) {
      expect((await processApi.read(kind, zombie, processApi.createMatcher({}))).fault, kind).toBe('gone');
    }
  });

  test("another user's cwd, environment and sockets are hidden, but not the row or program name", async ({
    processApi,
    skip,
  }) => {
    const init = processApi.readProcess(1);
    if ([0, init.uid].includes(process.geteuid())) skip('needs an unprivileged user');
    for (const kind of ['cwd', 'environment', 'sockets']) {
      expect((await processApi.read(kind, init, processApi.createMatcher({}))).fault, kind).toBe('hidden');
    }
    expect((await processApi.read('executable', init)).program).not.toBe('');
  });

  test('the usage detail matches the CPU time and memory that the process reports', async ({
    environment,
    processApi,
  }) => {
    const cpu = 'process.cpuUsage().user + process.cpuUsage().system';
    const child = await startNode(environment, `while (${cpu} < 300_000); [${cpu}, process.memoryUsage.rss()]`);
    const usage = await processApi.read('usage', processApi.readProcess(child.pid));
    expect(usage.cpuSeconds).toBeCloseTo(child.scriptResult[0] / 1e6, 0.7);
    expect(usage.residentBytes / child.scriptResult[1]).toBeCloseTo(1, 0);
  });

  test('the executable detail is unaffected by a changed title or a deleted file', async ({
    environment,
    processApi,
  }) => {
    const titled = await startNode(environment, 'process.title = "something else"');
    const path = realpathSync(process.execPath);
    expect(await processApi.read('executable', processApi.readProcess(titled.pid))).toMatchObject({
      path,
      program: basename(path),
    });

    const copy = join(environment.root, 'a-name-of-over-16-letters');
    copyFileSync('/bin/sh', copy);
    const child = environment.spawn(copy, ['-c', 'echo; read line']);
    await readFirstLine(child);
    rmSync(copy);
    expect((await processApi.read('executable', processApi.readProcess(child.pid))).program).toBe(basename(copy));
  });

  test('the cwd detail is the real path, and stays removed when the path is recreated', async ({
    environment,
    processApi,
  }) => {
    const path = environment.createDirectory('wt é (deleted)');
    symlinkSync(path, join(environment.root, 'link'));
    const row = processApi.readProcess(
      environment.spawn('sleep', ['120'], { cwd: join(environment.root, 'link') }).pid,
    );
    expect(await processApi.read('cwd', row)).toMatchObject({ path, removed: false });
    rmSync(path, { recursive: true });
    expect(await processApi.read('cwd', row)).toMatchObject({ path, removed: true });
    mkdirSync(path);
    expect(await processApi.read('cwd', row)).toMatchObject({ path, removed: true });
  });

  test('findPidsByCwd matches whole path components', async ({ environment, processApi }) => {
    const [inside] = ['wt/src', 'wt2'].map(
      (cwd) => environment.spawn('sleep', ['120'], { cwd: environment.createDirectory(cwd) }).pid,
    );
    expect((await processApi.findPidsByCwd([environment.createDirectory('wt')])).pids).toEqual([inside]);
  });

  test('the environment detail returns only ids and digests, and ignores arguments', async ({
    environment,
    processApi,
  }) => {
    const env = { OWNER: 'w-1', ODD: 'not an id', LARGE: 'x'.repeat(100_000) };
    const child = await startNode(environment, '0', { env, args: ['ARGUMENT=w-2'] });
    const matcher = processApi.createMatcher({ ids: ['OWNER', 'ODD', 'ARGUMENT'], digests: ['LARGE', 'UNSET'] });
    const row = processApi.readProcess(child.pid);
    const digests = [processApi.computeDigest(env.LARGE), 0];
    expect(await processApi.read('environment', row, matcher)).toEqual({ ids: ['w-1', '', ''], digests });
    expect(await processApi.read('environment', row, processApi.createMatcher({ ids: ['UNSET'] }))).toBeNull();
  });

  test('patterns match the arguments and not the environment', async ({ environment, processApi }) => {
    const args = ['serve', '', '/repo/.task-worktrees/12-fix/app.js'];
    const child = await startNode(environment, '0', { args, env: { CANARY: 'in-the-environment' } });
    const matcher = processApi.createMatcher({ patterns: ['in-the-environment', 'serve +/repo', 'app\\.js$'] });
    const match = await processApi.read('arguments', processApi.readProcess(child.pid), matcher);
    expect(match).toEqual({ matches: [1, 2], taskWorktree: '12-fix' });
    expect(() => processApi.createMatcher({ patterns: ['('] })).toThrow(/regular expression/);
  });

  test('a detached child is not classified as a service job', async ({ environment, processApi }) => {
    const row = processApi.readProcess(environment.spawn('sleep', ['120'], { detached: true }).pid);
    expect(await processApi.read('job', row)).toEqual({ isJob: false });
    expect((await processApi.read('controlGroup', row)).path).toMatch(/^(\/.*)?$/);
  });
});
