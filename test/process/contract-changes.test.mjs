// The contract of every backend for process starts, exits and signals.
import { once } from 'node:events';
import { expect } from 'vitest';
import { createZombie, describeEachBackend, killAndWait, readFirstLine, startNode } from '../support/backends.mjs';
import { isAlive, readProcessState, waitUntil } from '../support/environment.mjs';

const toIdentity = ({ pid, start }) => ({ pid, start });
const watchExit = (processApi, row) => new Promise((resolve) => processApi.watchExit(row, resolve));

describeEachBackend((test) => {
  const startSleeper = (environment, processApi, options) => {
    const child = environment.spawn('sleep', ['120'], options);
    return [child, processApi.readProcess(child.pid)];
  };

  test('ProcessTableCursor reports each new process once, with its parent, and then its exit', async ({
    environment,
    processApi,
  }) => {
    const cursor = new processApi.ProcessTableCursor();
    environment.onClose(() => cursor.close());
    const shell = environment.spawn('sh', ['-c', 'sleep 120 & echo $!; wait']);
    const rows = [process.pid, shell.pid, Number(await readFirstLine(shell))].map(processApi.readProcess);
    const selectOwnStarts = ({ born }) =>
      born.filter((entry) => rows.slice(1).some(({ pid }) => pid === entry.process.pid));

    const starts = selectOwnStarts(await cursor.readChanges()).map((entry) => [
      toIdentity(entry.process),
      entry.parent,
    ]);
    expect(starts).toHaveLength(2);
    expect(starts).toContainEqual([toIdentity(rows[1]), toIdentity(rows[0])]);
    expect(starts).toContainEqual([toIdentity(rows[2]), toIdentity(rows[1])]);
    expect(selectOwnStarts(await cursor.readChanges())).toEqual([]);

    await killAndWait(shell);
    const gone = await waitUntil(async () => (await cursor.readChanges()).gone.find(({ pid }) => pid === shell.pid));
    expect(gone).toEqual(toIdentity(rows[1]));
  });

  test('ProcessTableCursor lists processes that started before it was opened, and no zombies', async ({
    environment,
    processApi,
  }) => {
    const [, older] = startSleeper(environment, processApi);
    await waitUntil(() => processApi.getKernelTime() > older.start);
    const [, newer] = startSleeper(environment, processApi);
    const cursor = new processApi.ProcessTableCursor();
    const zombie = await createZombie(environment, processApi);
    expect((await cursor.readChanges()).born.map((entry) => entry.process.pid)).not.toContain(zombie.pid);
    const pids = [...(await cursor.listStartedSince(newer.start))];
    expect([older, newer, zombie].map(({ pid }) => pids.includes(pid))).toEqual([false, true, false]);
    cursor.close();
    await expect(cursor.readChanges()).rejects.toThrow(/EBADF/);
  });

  test('scanNewOrphans finds and suspends only the orphans in the given directory', async ({
    environment,
    processApi,
  }) => {
    const cursor = new processApi.ProcessTableCursor();
    const shells = ['wt', 'other'].map((name) =>
      environment.spawn('sh', ['-c', 'sleep 120 & echo $!'], {
        cwd: environment.createDirectory(name),
        detached: true,
      }),
    );
    const exits = shells.map((shell) => once(shell, 'exit'));
    const [orphan, survivor] = (await Promise.all(shells.map(readFirstLine))).map((pid) =>
      processApi.readProcess(Number(pid)),
    );
    await Promise.all(exits);
    const { found } = await processApi.scanNewOrphans(cursor, {
      ...{ probe: processApi.createMatcher({}), ids: [], container: 0, controlGroup: '' },
      ...{
        directory: environment.createDirectory('wt'),
        subreapers: [processApi.readProcess(orphan.pid).ppid],
        ancestors: [],
        startedSince: 0,
      },
      ...{ testRoot: environment.root, suspend: true },
    });
    expect(found).toEqual([toIdentity(orphan)]);
    await waitUntil(() => readProcessState(orphan.pid) === 'T');
    expect(readProcessState(survivor.pid)).not.toBe('T');
  });

  test('sendSignals delivers SIGSTOP, SIGCONT, SIGTERM and SIGKILL', async ({ environment, processApi }) => {
    const [child, row] = startSleeper(environment, processApi);
    for (const signal of ['SIGSTOP', 'SIGCONT', 'SIGSTOP']) {
      expect(await processApi.send(row, signal)).toBe('sent');
      await waitUntil(() => (processApi.readProcess(row.pid).state === 'stopped') === (signal === 'SIGSTOP'));
    }
    expect(await processApi.send(row, 'SIGTERM')).toBe('sent');
    expect((await child.done).signal).toBe('SIGTERM');
    expect(await processApi.send(row, 'SIGTERM')).toBe('gone');

    const ignoring = await startNode(environment, `void process.on('SIGTERM', () => {})`);
    expect(await processApi.send(processApi.readProcess(ignoring.pid), 'SIGKILL')).toBe('sent');
    expect((await ignoring.done).signal).toBe('SIGKILL');
  });

  test('sendSignals skips a process whose start time, executable or cwd differs from the target', async ({
    environment,
    processApi,
  }) => {
    const [child, row] = startSleeper(environment, processApi);
    const [executable, cwd] = [await processApi.read('executable', row), await processApi.read('cwd', row)];
    expect(await processApi.send({ ...row, start: row.start - 1 }, 'SIGKILL')).toBe('gone');
    expect(await processApi.send({ ...row, executableStamp: cwd.stamp }, 'SIGKILL')).toBe('changed');
    expect(await processApi.send({ ...row, cwdStamp: executable.stamp }, 'SIGKILL')).toBe('changed');
    expect(await processApi.send(await createZombie(environment, processApi), 'SIGKILL')).toBe('gone');
    expect(await processApi.send({ ...row, executableStamp: executable.stamp, cwdStamp: cwd.stamp }, 'SIGTERM')).toBe(
      'sent',
    );
    expect((await child.done).signal).toBe('SIGTERM');
  });

  // No process has this `start`, so no signal is sent even if the pid check is broken.
  test.for([1, 0, -1])('sendSignals refuses pid %i', async (pid, { processApi }) => {
    expect(await processApi.send({ pid, start: 2 ** 52 }, 'SIGCONT')).toBe('denied');
  });

  test('watchExit notifies each watcher, also for a non-child process that called exec', async ({
    environment,
    processApi,
  }) => {
    const shell = environment.spawn('sh', ['-c', `sh -c 'echo $$; read line; exec sleep 120'; :`]);
    const row = processApi.readProcess(Number(await readFirstLine(shell)));
    const [, survivor] = startSleeper(environment, processApi);
    const events = [];
    const cancel = processApi.watchExit(row, () => events.push('cancelled'));
    environment.onClose(processApi.watchExit(survivor, () => events.push('survivor')));
    const exits = [watchExit(processApi, row), watchExit(processApi, row)].map((exit) =>
      exit.then(() => events.push('exit')),
    );
    cancel();
    shell.stdin.write('\n');
    await waitUntil(async () => (await processApi.read('executable', row)).program === 'sleep');
    expect(events).toEqual([]);
    process.kill(row.pid, 'SIGKILL');
    await Promise.all(exits);
    expect(events).toEqual(['exit', 'exit']);
  });

  test('watchExit fires immediately for a zombie and for a reused pid', async ({ environment, processApi }) => {
    const [, row] = startSleeper(environment, processApi);
    await watchExit(processApi, await createZombie(environment, processApi));
    await watchExit(processApi, { ...row, start: row.start - 1 });
    expect(isAlive(row.pid)).toBe(true);
  });

  test('watchExit reports 100 simultaneous exits', async ({ environment, processApi }) => {
    const sleepers = Array.from({ length: 100 }, () => startSleeper(environment, processApi));
    const exits = sleepers.map(([, row]) => watchExit(processApi, row));
    for (const [child] of sleepers) child.kill('SIGKILL');
    expect(await Promise.all(exits)).toHaveLength(100);
  });
});
