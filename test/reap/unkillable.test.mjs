import { expect } from 'vitest';
import { killChild, readLog, sendRequest, waitForReap } from '../support/daemon.mjs';
import { readProcessState, waitForExit, waitUntil } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { runJsonCommand, test } from '../support/scenario-test.mjs';
import { commandSucceeds, requireCapability } from '../support/test.mjs';

test.skipIf(process.getuid() !== 0)(
  'a process that survives SIGKILL is reported, and its owner record is retained',
  async ({ scenario, environment, skip }) => {
    requireCapability(
      { skip },
      commandSucceeds('unshare', '--mount', 'test', '-w', '/dev/fuse'),
      'FUSE and a mount namespace',
    );
    await scenario.open({ grace: '100ms' });
    const directory = environment.createDirectory('mount');
    const server = environment.spawn('unshare', ['--mount', getFixtureBinary('blocking-fuse'), directory]);
    await waitUntil(() => server.output.stdout.includes('mounted'));
    const worker = await scenario.startWorker();
    const blockedPid = await worker.leak(`stat /proc/${server.pid}/root${directory}/file`);
    await waitUntil(() => server.output.stdout.includes('holding'));
    await scenario.startLeak(worker);
    await worker.kill();

    expect(await waitForReap(environment, worker.id)).toMatchObject({ targets: 2, killed: 1, left: 1 });
    expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
    expect(readProcessState(blockedPid)).toBe('D');
    const left = [{ pid: blockedPid, program: 'stat' }];
    expect(await waitUntil(() => readLog(environment, 'procs-left')[0])).toMatchObject({ left });
    expect(await runJsonCommand(environment, ['reap', '--owner', worker.id])).toMatchObject({ status: 1, left });
    await killChild(server);
    await waitForExit(blockedPid);
    await waitUntil(
      async () => (await sendRequest(environment, { cmd: 'procs-list' })).owners.length === 0,
      'the record to be dropped',
    );
  },
);
