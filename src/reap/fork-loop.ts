// Catches a fork loop: a process that keeps forking and exiting, so that no read of the table sees it.
import { sleep } from '../common/async.ts';
import type { ReapHistory } from '../policy/facts.ts';
import { findProcess } from '../policy/tree.ts';
import { getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import type { CandidateSelector, ScanResult } from './collect-facts.ts';
import type { SignalEscalation } from './escalation.ts';
import type { OrphanScan, Signaller } from './signaller.ts';

/** A daemon also forks once or twice to detach, and must not get SIGSTOP for that. */
const FORKS_BEFORE_SUSPENDING = 3;
const BACKOFF_MS = 250;
/** On a host that forks continuously, no scan ends at a quiescent moment. */
const MAX_REPEATS = 3;

export class ForkLoopTracker {
  #orphanScan?: OrphanScan;
  #suspended: Identity[] = [];
  #forkCount = 0;
  #hasTimedOut = false;
  #repeatCount = 0;
  #isEnabled: boolean;
  /** An interrupted reap may have left processes stopped from this start time on. */
  #interruptedSince?: number;
  private readonly selector: CandidateSelector;
  private readonly signaller: Signaller;
  private readonly escalation: SignalEscalation;
  private readonly history: ReapHistory;

  constructor(selector: CandidateSelector, signaller: Signaller, escalation: SignalEscalation, history: ReapHistory) {
    this.selector = selector;
    this.signaller = signaller;
    this.escalation = escalation;
    this.history = history;
    this.#isEnabled = selector.createOrphanFilter !== undefined;
    this.#interruptedSince = selector.suspension?.since;
  }

  /** Call when nothing else requires another round. An empty result of a scan that timed out proves nothing. */
  needsRepeat(): boolean {
    return this.#isEnabled && this.#hasTimedOut && this.#repeatCount++ < MAX_REPEATS;
  }

  /** Call before a search. */
  begin(): void {
    this.#orphanScan?.close();
    this.#orphanScan = undefined;
    if (this.#isEnabled) this.#orphanScan = this.signaller.beginOrphanScan();
  }

  /** Call after acting on a search. Resolves with the orphans that started during it. */
  async collectNewOrphans({ facts }: ScanResult, abort?: AbortSignal): Promise<Identity[]> {
    const { selector, escalation } = this;
    const suspended = this.#suspended.splice(0);
    // If none of `suspended` was a target, this fork loop is spared and must not be stopped again.
    const isExiting = (process: Identity) => !mayBeRunning(process) || findProcess(facts, process)?.state === 'exiting';
    if (suspended.length > 0 && !suspended.some((process) => escalation.isTarget(process) ?? isExiting(process)))
      this.#isEnabled = false;
    const since = this.#interruptedSince;
    this.#interruptedSince = undefined;
    const leftStopped = since
      ? facts.candidates.filter(({ state, start }) => state === 'stopped' && start >= since)
      : [];
    await this.signaller.resume([...suspended, ...leftStopped].filter((process) => !escalation.isTarget(process)));

    const filter = this.#isEnabled && selector.createOrphanFilter?.();
    if (!filter || !this.#orphanScan) return [];
    const suspends = this.#forkCount >= FORKS_BEFORE_SUSPENDING;
    const { found, settled } = await this.#orphanScan.collect(filter, suspends);
    const newOrphans = found.filter((process) => suspends || escalation.isTarget(process) === undefined);
    this.#hasTimedOut = !settled;
    if (newOrphans.length === 0) return newOrphans;
    this.#repeatCount = 0;
    if (++this.#forkCount === FORKS_BEFORE_SUSPENDING) await selector.suspension?.record(getKernelTime());
    if (!suspends) return newOrphans;

    this.#suspended = newOrphans;
    for (const { start } of newOrphans) this.history.forkWindows.push([start, start]);
    // A loop that ignores SIGTERM is caught repeatedly until the deadline. While it is stopped it uses no CPU.
    if (this.#forkCount > 2 * FORKS_BEFORE_SUSPENDING)
      await sleep(Math.min(BACKOFF_MS, escalation.deadline - performance.now()), abort);
    return [...newOrphans];
  }

  /** Sends SIGCONT to every process that is still suspended. */
  async end(): Promise<void> {
    this.#orphanScan?.close();
    await this.signaller.resume(this.#suspended);
    if (this.#interruptedSince === undefined) await this.selector.suspension?.record(undefined);
  }
}
