import { setTimeout as sleep } from 'node:timers/promises';
import { computePercentiles, measureTiming } from '../../../src/bench/sample.ts';
import { compareWithPs, POST_TICK_SLEEP_MS, timeTick } from '../../../src/bench/tick.ts';
import { readTable } from '../../../src/process/table.ts';
import { runHelper } from '../environment.mjs';
import { ensureBaselines, PEERS } from './readers.mjs';

const NEW_PROCESS_COUNT = 100;

async function measureNewProcessBaseline(churn) {
  const times = [];
  for (let round = 0; round < 3; round++) {
    await churn(NEW_PROCESS_COUNT);
    const newest = (await readTable()).sort((left, right) => right.start - left.start).slice(0, NEW_PROCESS_COUNT);
    times.push(runHelper('read-new', ...newest.map(({ pid }) => pid)));
  }
  return computePercentiles(times).median;
}

export async function measureTick(context) {
  const { environment, configuration, budgetMs, recordMeasurements, churn, withBackgroundLoad } = context;
  await ensureBaselines(context, ['ps', PEERS[0]]);
  await environment.withService(async (service) => {
    const sampling = { budgetMs: budgetMs * 2 };
    await service.engine.tracker.listStartedSince(0);
    await withBackgroundLoad(async () => {
      // A storm has 100 children alive at any time, all of them new to a tick.
      if (configuration.backgroundLoad === 'storm')
        return recordMeasurements({
          tickChurn: await timeTick(service, { ...sampling, warmUpCount: 1 }, () => sleep(900)),
        });
      // Let V8 finish the compilation and garbage collection caused by the setup.
      await sleep(budgetMs);
      recordMeasurements({ tick: await timeTick(service, sampling) });
      recordMeasurements({ timerBaseline: await measureTiming(() => {}, { budgetMs, sleepMs: POST_TICK_SLEEP_MS }) });
      recordMeasurements({ tickChurn: await timeTick(service, sampling, () => churn(NEW_PROCESS_COUNT)) });
    });
    const { missedByGleaner, missedByBaseline } = await compareWithPs(service);
    if (missedByGleaner.length + missedByBaseline.length > 0)
      throw new Error(`only ps saw [${missedByGleaner}], and only the tick [${missedByBaseline}]`);
  });
  if (configuration.backgroundLoad === 'idle')
    recordMeasurements({ newProcessBaseline: await measureNewProcessBaseline(churn) });
  await churn(0);
}
