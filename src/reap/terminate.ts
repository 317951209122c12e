// The kill sequence: scan, SIGTERM, wait, SIGKILL, and scan again until nothing is left or the reap expires.

import { forEachYielding, sleep } from '../common/async.ts';
import { getErrorMessage } from '../common/errors.ts';
import { listNewNestings } from '../policy/attribution.ts';
import { waitForExits } from '../process/exits.ts';
import { getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import { type CandidateSelector, createReapHistory, scanAndPlan } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { RESCAN_INTERVAL_MS, SignalEscalation } from './escalation.ts';
import { ForkLoopTracker } from './fork-loop.ts';
import { createReport, type ReapReport } from './report.ts';
import { ServerWatch } from './server-watch.ts';
import { Signaller } from './signaller.ts';
import { SigtermLedger } from './sigterm-ledger.ts';
import { getMaxWaitMs } from './timeouts.ts';

export interface ReapOptions {
  /** Milliseconds from SIGTERM to SIGKILL. */
  grace?: number;
  dryRun?: boolean;
  abort?: AbortSignal;
  /** Continues an earlier reap of the same selector, so that only processes from `since` on are searched. */
  resume?: { since: number; previousCandidates: readonly Identity[] };
  /** Ends the grace period early. */
  skipGraceSignal?: AbortSignal;
}

const MAX_FAILED_SCANS = 5;
/** How long after an interrupted reap its SIGTERMs still count. */
const RESUME_TIMEOUT_MS = 600_000;

let reapCount = 0;

class KillSequence {
  readonly #history = createReapHistory();
  readonly #escalation: SignalEscalation;
  readonly #forkLoopTracker: ForkLoopTracker;
  readonly #serverWatch: ServerWatch;
  /** Unset for the first round, which may signal only the tracked processes, without waiting for a search. */
  #shouldSearch?: boolean;
  /** The start times at which the last two searches began. A process that starts during a search is searched again. */
  #searchStartTimes: [number, number];
  #previousCandidates: readonly Identity[];
  #waiting: readonly Identity[] = [];
  private readonly engine: Engine;
  private readonly selector: CandidateSelector;
  private readonly options: ReapOptions;

  constructor(engine: Engine, selector: CandidateSelector, options: ReapOptions) {
    this.engine = engine;
    this.selector = selector;
    this.options = options;
    const signaller = new Signaller(engine.log, `${process.pid}-${++reapCount}`, selector.checksCwd ?? false);
    const graceMs = options.grace ?? engine.settings.grace;
    const recordLifetimeMs = getMaxWaitMs(Math.max(graceMs, engine.settings.grace)) + RESUME_TIMEOUT_MS;
    const ledger = new SigtermLedger(engine.sigtermKeys, engine.stateDirs[0], recordLifetimeMs);
    this.#escalation = new SignalEscalation(signaller, ledger, this.#history, graceMs);
    this.#forkLoopTracker = new ForkLoopTracker(selector, signaller, this.#escalation, this.#history);
    this.#serverWatch = new ServerWatch(engine, options.abort, options.skipGraceSignal);
    const { since = 0, previousCandidates = [] } = options.resume ?? {};
    this.#searchStartTimes = [since, since];
    this.#previousCandidates = previousCandidates;
  }

  async run(): Promise<ReapReport> {
    const { abort } = this.options;
    const escalation = this.#escalation;
    let failure: string | undefined;
    for (let failureCount = 0, shouldContinue = true; shouldContinue && !abort?.aborted;) {
      try {
        shouldContinue = await this.#runRound();
        failure = undefined;
        failureCount = 0;
      } catch (error) {
        failure = getErrorMessage(error);
        // After the first signal, failed scans are retried until the reap expires.
        shouldContinue = ++failureCount < MAX_FAILED_SCANS || Number.isFinite(escalation.deadline);
        await sleep(Math.min(failureCount * 20, RESCAN_INTERVAL_MS), abort);
      }
      shouldContinue &&= performance.now() < escalation.expiresAt;
    }
    await this.#forkLoopTracker.end();
    await this.#serverWatch.close();
    return {
      ...(await escalation.report(this.selector.label, abort?.aborted ?? false)),
      ...(failure && { deferred: failure }),
    };
  }

  /** False when there is nothing more to do. */
  async #runRound(): Promise<boolean> {
    const { abort, skipGraceSignal } = this.options;
    const shouldSearch = this.#shouldSearch ?? !(await this.selector.shouldSignalBeforeSearch?.());
    if (shouldSearch) {
      this.#forkLoopTracker.begin();
      this.#searchStartTimes[0] = Math.min(
        this.#searchStartTimes[0],
        this.selector.getRescanStart?.() ?? Number.POSITIVE_INFINITY,
      );
    }
    await this.#recordForkWindow();
    const range = {
      since: shouldSearch ? this.#searchStartTimes[0] : undefined,
      previousCandidates: this.#previousCandidates,
      history: this.#history,
    };
    const scan = await scanAndPlan(this.engine, this.selector, {
      ...range,
      review: (...args) => this.#serverWatch.review(...args),
    });
    if (abort?.aborted) return false;
    this.engine.registry.recordObservations(scan.snapshot);
    this.engine.registry.recordNestings(listNewNestings(scan.facts));
    await this.selector.onScan?.(scan);
    const { waiting, waitMs } = await this.#escalation.advance(scan, skipGraceSignal?.aborted ?? false);
    this.#waiting = waiting;
    this.#shouldSearch = true;
    if (!shouldSearch) {
      this.#previousCandidates = [...scan.decisions, ...this.#previousCandidates];
      return true;
    }

    this.#searchStartTimes = [this.#searchStartTimes[1] || scan.startTime, scan.startTime];
    const newOrphans = await this.#forkLoopTracker.collectNewOrphans(scan, abort);
    this.#previousCandidates = [...scan.decisions, ...newOrphans];
    if (newOrphans.length > 0) return true;
    await waitForExits(waiting, waitMs, abort ?? (skipGraceSignal?.aborted ? undefined : skipGraceSignal));
    return waiting.length > 0 || this.#forkLoopTracker.needsRepeat() || this.#serverWatch.waitForDeferred();
  }

  /** A target that has just gone may have forked a successor, which is an orphan by the time we look. */
  async #recordForkWindow(): Promise<void> {
    let hasExit = false;
    await forEachYielding(this.#waiting, (target) => (hasExit ||= !mayBeRunning(target)));
    if (hasExit)
      this.#history.forkWindows.push([
        Math.max(this.#searchStartTimes[0], this.#escalation.firstTermedAt),
        getKernelTime(),
      ]);
  }
}

/** Waits up to `ms` for the targets of `selector`, and the processes that they start, to exit by themselves. */
export async function waitToSettle(
  engine: Engine,
  selector: CandidateSelector,
  ms: number,
  abort?: AbortSignal,
): Promise<void> {
  for (const deadline = performance.now() + ms; performance.now() < deadline && !abort?.aborted;) {
    const targets = (await runReap(engine, selector, { dryRun: true })).decisions.filter((decision) => decision.reap);
    if (targets.length === 0) return;
    await waitForExits(targets, deadline - performance.now(), abort);
  }
}

/** Stops the targets of `selector`. Resolves with the report, also when the host could not be read. */
export async function runReap(
  engine: Engine,
  selector: CandidateSelector,
  options: ReapOptions = {},
): Promise<ReapReport> {
  if (!options.dryRun && engine.settings.mode === 'reap') return new KillSequence(engine, selector, options).run();
  try {
    return { ...createReport(selector.label, (await scanAndPlan(engine, selector)).decisions), dryRun: true };
  } catch (error) {
    return { ...createReport(selector.label, []), dryRun: true, deferred: getErrorMessage(error) };
  }
}
