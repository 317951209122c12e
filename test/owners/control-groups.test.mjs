import { expect } from 'vitest';
import { canCreateCgroups, runInTestCgroup } from '../scenarios/test-cgroup.mjs';
import { readLog } from '../support/daemon.mjs';
import { getFixturePath } from '../support/fixtures.mjs';
import { test } from '../support/scenario-test.mjs';
import { requireCapability } from '../support/test.mjs';

const TRIAL_COUNT = Number(process.env.GLEANER_TEST_TRIES ?? 50);

test('in a delegated cgroup every leak is reaped, spared processes are moved out, and the cgroups are removed', async ({
  skip,
}) => {
  requireCapability({ skip }, canCreateCgroups(), 'a writable cgroup');
  expect(JSON.parse(await runInTestCgroup([getFixturePath('cgroup-trials.mjs'), String(TRIAL_COUNT)]))).toEqual({
    reaped: TRIAL_COUNT,
    forkLoopsReaped: Math.ceil(TRIAL_COUNT / 10),
    afterCrash: { isLeakRunning: false, isSparedRunning: true },
    sparedIsOutside: true,
  });
}, 600_000);

test.skipIf(process.platform !== 'linux')(
  'if no cgroup can be created, the daemon logs one line and reaps by the portable rules',
  async ({ scenario, environment }) => {
    await scenario.open({ cgroups: environment.createDirectory('no-group') });
    for (const worker of [await scenario.startWorker(), await scenario.startWorker()]) {
      await scenario.startLeak(worker);
      await scenario.endWorker(worker);
    }
    expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
    expect(readLog(environment, 'procs-no-cgroup')).toHaveLength(1);
  },
);
