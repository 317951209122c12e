// The state of the watch: counts and incidents for each process. Time and samples are passed in.

import {
  type AgentSample,
  type Counts,
  createCounts,
  evaluateAgent,
  evaluateDetached,
  type Limits,
  type Signal,
} from './conditions.ts';
import { advanceIncident, type Incident, type NoticePhase } from './incident.ts';

export interface Sample {
  /** When `cpuSeconds` was read. */
  at: number;
  cpuSeconds?: number;
  /** Absent for a detached member or an orphan. */
  agent?: AgentSample;
}

export interface Notification {
  occasion: NoticePhase;
  signals: Signal[];
}

interface Tracked {
  counts: Counts;
  last?: Sample;
  incident?: Incident;
}

const LATE_SAMPLES = 3;
/** Lower bound for short periods, so that scheduling delay is not mistaken for a system suspend. */
const MIN_LATE_MS = 2000;

export class IncidentTracker {
  #tracked = new Map<string, Tracked>();
  #due: number | undefined;

  /** Restores an incident that was notified before a restart. */
  restore(key: string, incident: Incident): void {
    this.#tracked.set(key, { counts: createCounts(), incident });
  }

  getIncident(key: string): Incident | undefined {
    return this.#tracked.get(key)?.incident;
  }

  /**
   * Call before each round of samples. A late round resets all counts, because the gap was not observed.
   * `peerWaitMs` does not count as lateness; otherwise a hung peer would reset the counts and hide every stall.
   */
  beginRound(now: number, period: number, peerWaitMs = 0): void {
    const allowed = Math.max(LATE_SAMPLES * period, MIN_LATE_MS) + peerWaitMs;
    const isOnTime = this.#due === undefined || Math.abs(now - this.#due) <= allowed;
    this.#due = now + period;
    if (isOnTime) return;
    for (const [key, { incident }] of this.#tracked) {
      this.#tracked.set(key, { counts: createCounts(), incident: incident && { ...incident, clearSampleCount: 0 } });
    }
  }

  observe(key: string, sample: Sample, limits: Limits): Notification | undefined {
    const { counts, last, incident: before } = this.#tracked.get(key) ?? { counts: createCounts() };
    const percent = computeCpuPercent(last, sample);
    const verdicts = sample.agent
      ? evaluateAgent(counts, percent, sample.agent, limits)
      : evaluateDetached(counts, percent, limits);
    const { incident, notification } = advanceIncident(before, verdicts, sample.at, limits.stallWatch);
    this.#tracked.set(key, { counts, last: sample, incident });
    return notification;
  }

  get keys(): string[] {
    return [...this.#tracked.keys()];
  }

  /** Its incident, if any, ends without a notice. */
  remove(key: string): void {
    this.#tracked.delete(key);
  }
}

function computeCpuPercent(last: Sample | undefined, { at, cpuSeconds }: Sample): number | undefined {
  if (last?.cpuSeconds === undefined || cpuSeconds === undefined || at <= last.at) return undefined;
  return (100_000 * (cpuSeconds - last.cpuSeconds)) / (at - last.at);
}
