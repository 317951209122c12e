// The contract of every backend for pipes, I/O counters and signal dispositions.
import { expect } from 'vitest';
import { describeEachBackend, readFirstLine, startNode } from '../support/backends.mjs';
import { waitUntil } from '../support/environment.mjs';

describeEachBackend((test) => {
  const readDetail = (processApi, kind, pid) => processApi.read(kind, processApi.readProcess(pid));
  const readStream = async (processApi, pid, fd) =>
    (await readDetail(processApi, 'streams', pid)).find((row) => row.fd === fd);

  test.for([
    ['pipe', `sh -c 'echo abc; echo $$ >&3; exec sleep 120' | sh -c 'echo $$; exec sleep 120'`, 4],
    ['FIFO', `mkfifo f; sh -c 'echo $$ >&3; exec sleep 120' >f & sh -c 'echo $$; exec sleep 120' <f`, 0],
  ])('the streams detail pairs the ends of a %s', async ([, script, unreadBytes], { environment, processApi }) => {
    const shell = environment.spawn('sh', ['-c', `exec 3>&2; ${script}`]);
    const pids = await Promise.all([readFirstLine({ stdout: shell.stderr }), readFirstLine(shell)]);
    // The shell redirects its descriptor 1 for the duration of the `echo`.
    await waitUntil(async () => (await readDetail(processApi, 'executable', Number(pids[0]))).program === 'sleep');
    const output = await readStream(processApi, Number(pids[0]), 1);
    expect(output).toMatchObject({ readChannel: 0, isSocket: false });
    expect(output.writeChannel).toBeGreaterThan(0);
    const expected = { readChannel: output.writeChannel, writeChannel: 0, unreadBytes };
    expect(await readStream(processApi, Number(pids[1]), 0)).toMatchObject(expected);
  });

  test('the streams detail pairs the ends of a socket pair', async ({ environment, processApi }) => {
    const output = await readStream(processApi, (await startNode(environment)).pid, 1);
    expect(output.isSocket).toBe(true);
    const expected = { readChannel: output.writeChannel, writeChannel: output.readChannel };
    expect(await readDetail(processApi, 'streams', process.pid)).toContainEqual(expect.objectContaining(expected));
  });

  test('the signals and io details report dispositions and written files', async ({ environment, processApi }) => {
    const shell = environment.spawn('sh', [
      '-c',
      `trap : TERM; trap '' INT; exec 4>out; echo abc >&4; echo; sleep 120`,
    ]);
    await readFirstLine(shell);
    expect(await readDetail(processApi, 'signals', shell.pid)).toEqual({
      catchesTerm: true,
      ignoresTerm: false,
      ignoresInterrupt: true,
    });
    const counters = await readDetail(processApi, 'io', shell.pid);
    expect(counters.writableFileCount).toBe(1);
    expect(counters.writtenBytes).toBeGreaterThanOrEqual(4);
  });
});
