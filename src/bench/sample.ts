import { setTimeout as sleep } from 'node:timers/promises';
import { getChildrenCpuMs } from '../process/self.ts';

export interface Percentiles {
  median: number;
  p99: number;
}

export interface Timing {
  samples: number;
  /** CPU time of all threads and of the child processes that `work` ran. */
  cpuMs: Percentiles;
  wallMs: Percentiles;
}

export interface SamplingOptions {
  /** Sampling stops after this duration, once `minSamples` samples exist. */
  budgetMs: number;
  minSamples?: number;
  abort?: AbortSignal;
  /** Number of initial rounds to discard. */
  warmUpCount?: number;
  /** Runs before each round, and is not timed. */
  prepare?: () => unknown;
  /** Sleep after each round. Its CPU time is included, to capture deferred work such as garbage collection. */
  sleepMs?: number;
}

const MAX_SAMPLES = 1000;

export function computePercentiles(values: readonly number[]): Percentiles {
  const sorted = values.toSorted((left, right) => left - right);
  const getValue = (index: number) => sorted[index] ?? Number.NaN;
  const middle = (sorted.length - 1) / 2;
  return {
    median: (getValue(Math.floor(middle)) + getValue(Math.ceil(middle))) / 2,
    p99: getValue(Math.ceil(sorted.length * 0.99) - 1),
  };
}

function readCpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000 + getChildrenCpuMs();
}

export async function measureTiming(work: () => unknown, sampling: SamplingOptions): Promise<Timing> {
  const { budgetMs, minSamples = 3, abort, warmUpCount = 0, prepare, sleepMs } = sampling;
  const cpuSamples: number[] = [];
  const wallSamples: number[] = [];
  const deadline = performance.now() + budgetMs;
  for (let round = -warmUpCount; round < minSamples || (round < MAX_SAMPLES && performance.now() < deadline); round++) {
    abort?.throwIfAborted();
    await prepare?.();
    const [cpuBefore, startTime] = [readCpuMs(), performance.now()];
    await work();
    const wallMs = performance.now() - startTime;
    if (sleepMs) await sleep(sleepMs);
    if (round < 0) continue;
    cpuSamples.push(readCpuMs() - cpuBefore);
    wallSamples.push(wallMs);
  }
  return { samples: cpuSamples.length, cpuMs: computePercentiles(cpuSamples), wallMs: computePercentiles(wallSamples) };
}
