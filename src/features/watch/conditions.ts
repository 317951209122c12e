// Turns one process's samples into a verdict for each signal. No I/O and no clock.
import type { WatchConfig } from './config.ts';

const STALL_SIGNALS = ['cpu', 'missing', 'silent', 'stuck-call', 'abandoned'] as const;
export const SIGNALS = [...STALL_SIGNALS, 'runaway', 'members', 'memory'] as const;
export type Signal = (typeof SIGNALS)[number];

/** `open`: undecided, so it neither opens an incident nor counts towards a recovery. */
export type Verdict = 'holds' | 'gone' | 'open';
/** A signal that is turned off, or does not apply to the process, has no verdict. */
export type Verdicts = Partial<Record<Signal, Verdict>>;

export type Limits = Pick<WatchConfig, 'stallWatch' | 'runaway'>;

/** One sample of an agent. Undefined always means unknown. */
export interface AgentSample {
  progressed?: boolean;
  working?: boolean;
  callInFlight?: boolean;
  /** A permission prompt is pending. */
  awaitsPerson?: boolean;
  /** A member used CPU, started or exited. */
  membersActive?: boolean;
  /** pi-intercom should list it and does not. */
  unlisted?: boolean;
  abandoned?: boolean;
  /** It is kept, which disables the `abandoned`, `members` and `memory` signals. */
  isKept?: boolean;
  /** Counts only members present in the previous sample too, to exclude short-lived ones such as compilers. */
  memberTotals?: { members: number; megabytes: number };
}

interface Streak {
  length: number;
  /** A sample has contradicted the signal since it last held. */
  cleared: boolean;
}

interface Growth {
  peak: number;
  rises: number;
}

/** The state accumulated over a process's samples. */
export interface Counts {
  percents: number[];
  streaks: Partial<Record<Signal, Streak>>;
  growths: Partial<Record<Signal, Growth>>;
}

export const createCounts = (): Counts => ({ percents: [], streaks: {}, growths: {} });

const MIN_RISE_COUNT = 5;
const RISE_FACTOR = { members: 1, memory: 1.02 };
const FALL_FACTOR = 0.9;

type Fact = boolean | undefined;
const not = (fact: Fact): Fact => (fact === undefined ? undefined : !fact);
const all = (...facts: Fact[]): Fact => (facts.includes(false) ? false : facts.includes(undefined) ? undefined : true);

function getStreak(counts: Counts, signal: Signal): Streak {
  counts.streaks[signal] ??= { length: 0, cleared: false };
  return counts.streaks[signal];
}

function evaluateStreak(streak: Streak, evidence: Fact, samples: number): Verdict {
  if (evidence === undefined) return 'open';
  streak.length = evidence ? streak.length + 1 : 0;
  streak.cleared = streak.length < samples && (streak.cleared || !evidence);
  return streak.length >= samples ? 'holds' : streak.cleared ? 'gone' : 'open';
}

interface CpuLimit {
  cpuMinutes: number;
  cpuPercent: number;
}

const isEnabled = (limit: CpuLimit): boolean => limit.cpuMinutes > 0 && limit.cpuPercent > 0;
const isBelowHalfLimit = (percent: number, limit: CpuLimit): boolean => percent < limit.cpuPercent / 2;

/** Appends `percent` to the window `percents`. True if the window is full and its average reaches `limit`. */
function pushAndCheckAverage(percents: number[], percent: number, limit: CpuLimit): boolean {
  percents.push(percent);
  percents.splice(0, percents.length - limit.cpuMinutes);
  const total = percents.reduce((sum, value) => sum + value, 0);
  return percents.length === limit.cpuMinutes && total >= limit.cpuPercent * limit.cpuMinutes;
}

/** A small drop in `percent` is no recovery: that takes progress, or less than half of the limit. */
function evaluateCpu(counts: Counts, percent: number | undefined, progressed: Fact, limit: CpuLimit): Verdict {
  const streak = getStreak(counts, 'cpu');
  if (progressed) streak.cleared = true;
  if (progressed || (percent !== undefined && isBelowHalfLimit(percent, limit))) {
    counts.percents = [];
    return 'gone';
  }
  if (percent === undefined || progressed === undefined) return 'open';
  if (!pushAndCheckAverage(counts.percents, percent, limit)) return streak.cleared ? 'gone' : 'open';
  streak.cleared = false;
  return 'holds';
}

/** Counts new peaks of `size`, at any interval. A drop below `FALL_FACTOR` of the peak resets the count. */
function evaluateGrowth(
  counts: Counts,
  signal: 'members' | 'memory',
  size: number | undefined,
  limit: number,
): Verdict {
  if (size === undefined) return 'open';
  let growth = counts.growths[signal];
  if (!growth || size < growth.peak * FALL_FACTOR) growth = { peak: size, rises: 0 };
  else if (size > growth.peak * RISE_FACTOR[signal]) growth = { peak: size, rises: growth.rises + 1 };
  counts.growths[signal] = growth;
  return size <= limit ? 'gone' : growth.rises >= MIN_RISE_COUNT ? 'holds' : 'open';
}

export function evaluateAgent(
  counts: Counts,
  percent: number | undefined,
  agent: AgentSample,
  limits: Limits,
): Verdicts {
  const { stallWatch, runaway } = limits;
  const verdicts: Verdicts = {};
  const count = (signal: Signal, samples: number, evidence: Fact) => {
    if (samples > 0) verdicts[signal] = evaluateStreak(getStreak(counts, signal), evidence, samples);
  };
  const noProgress = not(agent.progressed);
  if (isEnabled(stallWatch)) verdicts.cpu = evaluateCpu(counts, percent, agent.progressed, stallWatch);
  count('missing', stallWatch.missingMinutes, agent.unlisted);
  count('silent', stallWatch.silentMinutes, all(agent.working, noProgress, not(agent.callInFlight)));
  count(
    'stuck-call',
    stallWatch.stuckCallMinutes,
    all(agent.callInFlight, noProgress, not(agent.awaitsPerson), not(agent.membersActive)),
  );
  if (agent.isKept) return verdicts;
  count('abandoned', stallWatch.abandonedMinutes, agent.abandoned);
  if (!runaway.enabled) return verdicts;
  if (runaway.members > 0)
    verdicts.members = evaluateGrowth(counts, 'members', agent.memberTotals?.members, runaway.members);
  if (runaway.memoryMegabytes > 0) {
    verdicts.memory = evaluateGrowth(counts, 'memory', agent.memberTotals?.megabytes, runaway.memoryMegabytes);
  }
  return verdicts;
}

/** For a detached member or an orphan. */
export function evaluateDetached(counts: Counts, percent: number | undefined, { runaway }: Limits): Verdicts {
  if (!runaway.enabled || !isEnabled(runaway)) return {};
  if (percent === undefined) return { runaway: 'open' };
  const isOver = pushAndCheckAverage(counts.percents, percent, runaway);
  return { runaway: isBelowHalfLimit(percent, runaway) ? 'gone' : isOver ? 'holds' : 'open' };
}
