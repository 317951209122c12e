// What an agent's processes did between two samples.
import { forEachYielding } from '../../common/async.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { findProcess, getProcessKey, type ProcessTable } from '../../policy/tree.ts';
import type { Identity } from '../../process/types.ts';
import type { AgentSample } from './conditions.ts';
import { getCpuSeconds, getResidentBytes } from './usage.ts';

/** CPU use up to this counts as idle. Otherwise the timers of an idle server would hide every stuck call. */
const IDLE_CPU_FRACTION = 0.001;

export class Members {
  running: ProcessFacts[] = [];
  #last?: { at: number; cpuSeconds: Map<string, number | undefined> };

  /** `identities` includes processes that started and exited since the last sample. */
  async observe(
    identities: readonly Identity[],
    table: ProcessTable,
    at: number,
  ): Promise<Pick<AgentSample, 'membersActive' | 'memberTotals'>> {
    const last = this.#last;
    const idleSeconds = (IDLE_CPU_FRACTION * (at - (last?.at ?? at))) / 1000;
    const cpuSeconds = new Map<string, number | undefined>();
    const running: ProcessFacts[] = [];
    const memberTotals = { members: 0, megabytes: 0 };
    let isActive = false;
    await forEachYielding(identities, (identity) => {
      const key = getProcessKey(identity);
      const process = findProcess(table, identity);
      const wasPresent = last?.cpuSeconds.has(key);
      isActive ||= !process || !wasPresent;
      if (!process) return;
      running.push(process);
      cpuSeconds.set(key, getCpuSeconds(process));
      if (!wasPresent) return;
      isActive ||= (getCpuSeconds(process) ?? Number.NaN) - (last?.cpuSeconds.get(key) ?? Number.NaN) > idleSeconds;
      memberTotals.members++;
      memberTotals.megabytes += getResidentBytes(process) / 2 ** 20;
    });
    this.running = running;
    this.#last = { at, cpuSeconds };
    return last ? { membersActive: isActive || memberTotals.members < last.cpuSeconds.size, memberTotals } : {};
  }
}
