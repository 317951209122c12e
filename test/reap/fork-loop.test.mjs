import { describe, expect, test, vi } from 'vitest';
import { readSelf } from '../../src/process/table.ts';
import { createReapHistory } from '../../src/reap/collect-facts.ts';
import { ForkLoopTracker } from '../../src/reap/fork-loop.ts';
import { Signaller } from '../../src/reap/signaller.ts';
import { ScenarioContext } from '../scenarios/scenario-context.mjs';
import { STRATEGIES } from '../scenarios/strategies.mjs';
import { readLog } from '../support/daemon.mjs';
import { startInThisThread } from '../support/runtime.mjs';
import { linuxTest } from '../support/test.mjs';

const TRIAL_COUNT = Number(process.env.GLEANER_TEST_TRIES ?? 8);

describe.for(['ignore-sigterm-setsid-heavy', 'ignore-sigterm-setsid'])(
  'a fork loop (%s) is terminated in every trial',
  (argument) => {
    linuxTest.for([
      ['under `run`', 'run', 'env -i -C .. setsid'],
      ['under `run` with a daemon', 'runWithDaemon', 'env -i -C .. setsid'],
      ['by its marker', 'daemon', 'env -C .. setsid'],
    ])('%s', { timeout: 600_000 }, async ([, strategy, via], { environment }) => {
      const scenario = new ScenarioContext(environment, STRATEGIES[strategy]);
      await STRATEGIES[strategy].open(scenario, { grace: '20ms', tick: '1h' }, {});
      const cwd = environment.createWorktree('tree');
      for (let count = 0; count < TRIAL_COUNT; count++) {
        const worker = await scenario.startWorker({ cwd });
        await scenario.startLeak(worker, 'fork-loop', { via, argument });
        await scenario.endWorker(worker);
        const { missed } = await scenario.collectResults(10_000);
        expect(missed, `try ${count}, after ${JSON.stringify(readLog(environment).slice(-8))}`).toEqual([]);
        scenario.leaks = [];
      }
    });
  },
);

linuxTest('a fork loop is terminated even if the first orphan scans are incomplete', async ({ environment }) => {
  const { beginOrphanScan } = Signaller.prototype;
  let scanCount = 0;
  const spy = vi.spyOn(Signaller.prototype, 'beginOrphanScan').mockImplementation(function () {
    return ++scanCount > 2
      ? beginOrphanScan.call(this)
      : { collect: async () => ({ found: [], settled: false }), close() {} };
  });
  environment.onClose(() => spy.mockRestore());
  await startInThisThread(environment, { grace: '20ms', tick: '1h' });
  const scenario = new ScenarioContext(environment, STRATEGIES.daemon);
  const worker = await scenario.startWorker();
  await scenario.startLeak(worker, 'fork-loop', { via: 'env -C .. setsid', argument: 'ignore-sigterm-setsid' });
  await scenario.endWorker(worker);
  expect((await scenario.collectResults(10_000)).missed).toEqual([]);
});

test.for([
  ['exiting', 'continues', 5],
  ['stopped', 'stops', 4],
])(
  'if the only suspended process is not a target and is %s, ForkLoopTracker %s scanning',
  async ([state, , expected]) => {
    const suspended = readSelf();
    const collect = vi.fn(async () => ({ found: [suspended], settled: true }));
    const signaller = { beginOrphanScan: () => ({ collect, close() {} }), resume() {} };
    const tracker = new ForkLoopTracker(
      { createOrphanFilter: () => ({}) },
      signaller,
      { isTarget() {}, deadline: 0 },
      createReapHistory(),
    );
    for (let round = 0; round < 5; round++) {
      tracker.begin();
      await tracker.collectNewOrphans({ facts: { processes: new Map([[suspended.pid, { ...suspended, state }]]) } });
    }
    expect(collect).toHaveBeenCalledTimes(expected);
  },
);
