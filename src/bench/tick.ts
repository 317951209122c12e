// Measures a service's tick and verifies that the tick detects every process.
import { setTimeout as sleep } from 'node:timers/promises';
import { GleanerError } from '../common/errors.ts';
import { readTable } from '../process/table.ts';
import type { ServiceContext } from '../service/context.ts';
import { readTableWithPs } from './baselines.ts';
import { measureTiming, type SamplingOptions, type Timing } from './sample.ts';

/** The `tick` setting must be long enough that no timer-driven tick occurs. */
export type TickContext = Pick<ServiceContext, 'engine' | 'ticker' | 'store'>;

/** Long enough for the table cursor to behave as it does at the production tick interval. */
export const POST_TICK_SLEEP_MS = 60;
/** Time for new processes to get from fork to exec. */
const SETTLE_MS = 10;

/** Runs one tick and the resulting store write. */
async function runTick({ ticker, store }: TickContext): Promise<void> {
  const { ticks } = ticker.stats;
  await ticker.tick();
  if (ticker.stats.ticks === ticks) throw new GleanerError('unknown', 'a tick failed. See `gleaner doctor`');
  await store.flush();
}

/** `churn` starts the processes that are new at each tick. */
export async function timeTick(
  service: TickContext,
  sampling: SamplingOptions,
  churn?: () => Promise<void>,
): Promise<Timing> {
  // Reproduce the steady state, in which the tracker has already read every process.
  await service.engine.tracker.listStartedSince(0);
  const prepare = churn && (() => churn().then(() => sleep(SETTLE_MS)));
  return measureTiming(() => runTick(service), {
    minSamples: 5,
    warmUpCount: 3,
    ...sampling,
    prepare,
    sleepMs: POST_TICK_SLEEP_MS,
  });
}

export interface PidComparison {
  /** Number of processes that existed throughout the comparison. */
  compared: number;
  /** Pids that only one of the two sources reported. */
  missedByGleaner: number[];
  missedByBaseline: number[];
}

/** Reads the two sources alternately, twice each, so that short-lived processes do not count as differences. */
export async function comparePids(
  readGleanerPids: () => Promise<number[]>,
  readBaselinePids: () => Promise<number[]>,
): Promise<PidComparison> {
  const [baselineFirst, gleanerFirst] = [new Set(await readBaselinePids()), new Set(await readGleanerPids())];
  const [baselineSecond, gleanerSecond] = [new Set(await readBaselinePids()), new Set(await readGleanerPids())];
  const stablePids = [...baselineFirst].filter((pid) => baselineSecond.has(pid));
  return {
    compared: stablePids.length,
    missedByGleaner: stablePids.filter((pid) => !gleanerFirst.has(pid)),
    missedByBaseline: [...gleanerFirst].filter((pid) => gleanerSecond.has(pid) && !baselineSecond.has(pid)),
  };
}

/** A process counts as detected only if both the tracker and `readTable()` report it. */
export function compareWithPs(service: TickContext, abort?: AbortSignal): Promise<PidComparison> {
  const readGleanerPids = async () => {
    await runTick(service);
    const trackedPids = new Set(await service.engine.tracker.listStartedSince(0));
    // Read after the tick, so that a process that exited before the tick is also dead in `table`.
    const table = await readTable();
    return table.filter(({ pid, state }) => trackedPids.has(pid) || state === 'dead').map(({ pid }) => pid);
  };
  return comparePids(readGleanerPids, async () => (await readTableWithPs(abort)).map(({ pid }) => pid));
}
