// Measures what processes cost.

import { forEachYielding, sleep, splitIntoChunks } from '../../common/async.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { getProgram, valueOrUndefined } from '../../policy/tree.ts';
import { readDetails } from '../../process/details.ts';
import { getAgeSeconds } from '../../process/system.ts';
import type { Process } from '../../process/types.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import { type ProcessSummary, sortUniquePorts } from './cost.ts';

/** The kernel counts CPU time in steps of 10 ms, so this window gives a resolution of 5% of a core. */
const WINDOW_MS = 200;
const SAMPLE_BATCH_SIZE = 1024;

/** A table read in progress. `began` is a `performance.now()` time. */
export interface PendingTableRead {
  began: number;
  rows: Promise<Process[]>;
}

interface Sample {
  cpuSeconds: number;
  residentBytes: number;
  at: number;
}

async function sampleUsage(processes: readonly ProcessFacts[]): Promise<Map<ProcessFacts, Sample>> {
  const samples = new Map<ProcessFacts, Sample>();
  // In batches, so that `at` is close to the time of each read.
  for (const batch of splitIntoChunks(processes, SAMPLE_BATCH_SIZE)) {
    const began = performance.now();
    const usages = await readDetails('usage', batch);
    const at = (began + performance.now()) / 2;
    for (const [index, process] of batch.entries()) {
      const usage = valueOrUndefined(usages[index]);
      if (usage) samples.set(process, { cpuSeconds: usage.cpuSeconds, residentBytes: usage.residentBytes, at });
    }
  }
  return samples;
}

function getListeningPorts(process: ProcessFacts): number[] | null {
  const listeners = valueOrUndefined(process.sockets)?.filter(
    ({ protocol, listening }) => protocol === 'tcp' && listening,
  );
  return listeners ? sortUniquePorts(listeners.map(({ port }) => port)) : null;
}

function createSummary(process: ProcessFacts, cpuPercent?: number, residentBytes?: number): ProcessSummary {
  return {
    pid: process.pid,
    program: getProgram(process),
    label: valueOrUndefined(process.classification)?.label,
    cpuPercent: cpuPercent ?? null,
    residentBytes: residentBytes ?? null,
    ports: getListeningPorts(process),
    ageSeconds: Math.round(getAgeSeconds(process.start)),
  };
}

/** Uses the table read as the first CPU sample, so that the scan overlaps the sampling window. */
export class UsageSampler {
  readonly #latest = new Map<ProcessFacts, Sample>();
  private readonly tableAt: number;
  private readonly first: Map<ProcessFacts, Sample>;
  private readonly windowEnds: number;

  private constructor(tableAt: number, first: Map<ProcessFacts, Sample>, windowEnds: number) {
    this.tableAt = tableAt;
    this.first = first;
    this.windowEnds = windowEnds;
  }

  /** Reads the table of `snapshot`, which must not have been read yet. */
  static async start(snapshot: ProcessSnapshot, pendingRead?: PendingTableRead): Promise<UsageSampler> {
    const began = pendingRead?.began ?? performance.now();
    const table = await snapshot.readTable(pendingRead?.rows);
    const tableAt = (began + performance.now()) / 2;
    // Sample running processes again: `tableAt` is imprecise for a large table, and macOS tables lack CPU times.
    const first = await sampleUsage(
      table.filter(({ state, cpuSeconds }) => state === 'running' || Number.isNaN(cpuSeconds)),
    );
    return new UsageSampler(tableAt, first, performance.now() + WINDOW_MS);
  }

  /** Waits for the rest of the window. */
  async measure(processes: readonly ProcessFacts[]): Promise<void> {
    const unmeasured = processes.filter((process) => !this.#latest.has(process));
    if (unmeasured.length === 0) return;
    await sleep(this.windowEnds - performance.now());
    await forEachYielding(await sampleUsage(unmeasured), ([process, latest]) => this.#latest.set(process, latest));
  }

  getCpuPercent(process: ProcessFacts): number | undefined {
    const before = this.first.get(process) ?? { cpuSeconds: process.cpuSeconds, at: this.tableAt };
    const after = this.#latest.get(process);
    const coreFraction = after ? ((after.cpuSeconds - before.cpuSeconds) * 1000) / (after.at - before.at) : Number.NaN;
    return Number.isNaN(coreFraction) ? undefined : Math.max(0, Math.round(coreFraction * 100));
  }

  /** `ports` is null unless `process.sockets` has been read. */
  getSummary(process: ProcessFacts): ProcessSummary {
    return createSummary(process, this.getCpuPercent(process), this.#latest.get(process)?.residentBytes);
  }
}
