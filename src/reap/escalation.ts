// How far each process of one reap has got, from draining through SIGTERM to SIGKILL.

import { forEachYielding, splitIntoChunks } from '../common/async.ts';
import type { Decision, Facts, ProcessFacts, ReapHistory } from '../policy/facts.ts';
import { findProcess, getParent, getProcessKey, hasCategory, valueOrUndefined } from '../policy/tree.ts';
import { getAgeSeconds, getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import { ActivityTracker, findConsumers } from './activity.ts';
import { KILL_WAIT_MS } from './child-signals.ts';
import type { ScanResult } from './collect-facts.ts';
import { createReport, type ReapReport } from './report.ts';
import type { Signaller, SignalResult, Target } from './signaller.ts';
import type { SigtermLedger, SigtermRecord } from './sigterm-ledger.ts';
import { TargetGraph } from './target-graph.ts';
import { FINAL_GRACE_MS, getMaxWaitMs, getProgressTimeoutMs, KILL_STEP_MS, MAX_KILL_DELAY_MS } from './timeouts.ts';
import { canRelaySignals, filterInSharedGroups, findAncestors, mayRunTrap } from './traps.ts';

export const RESCAN_INTERVAL_MS = 1000;
/** How long the reap goes on for targets that start after the deadline or cannot be signalled. */
const POST_DEADLINE_TIMEOUT_MS = 10_000;
const SHORT_POLL_MS = 15;
const DRAIN_POLL_MS = 90;
const LEDGER_BATCH_SIZE = 64;
const NEVER = Number.POSITIVE_INFINITY;

/** A process that has not slept since its fork may be about to exec a protected program. */
const isStarting = ({ state, cpuSeconds, start }: ProcessFacts): boolean =>
  (state === 'running' || state === 'blocked') && cpuSeconds < 0.03 && getAgeSeconds(start) < 2;

const needsRetry = (result: SignalResult): boolean => result === 'gone' || result === 'changed' || result === 'failed';

/** Times are on `performance.now()`, except `termedAt`. */
interface TargetState extends Partial<SigtermRecord> {
  decision: Decision;
  killAt?: number;
  /** When SIGKILL was first put off for a predecessor's. */
  killDelayedAt?: number;
  /** Its writes, or a relative's, put off SIGKILL until then. */
  extendedUntil?: number;
  giveUpAt?: number;
  /** Its parent is a target that forked it while handling SIGTERM. */
  isCleaningUp?: boolean;
  /** Its SIGTERM was put off, so its grace period is its own. */
  wasPostponed?: boolean;
  termed?: boolean;
  killed?: boolean;
  refused?: boolean;
}

interface TrackedTarget extends Target {
  state: TargetState;
}

export class SignalEscalation {
  /** On `performance.now()`: when the grace period ends. Infinite until a signal is out. */
  deadline = NEVER;
  /** The start time of the first SIGTERM. */
  firstTermedAt = NEVER;
  readonly #states = new Map<string, TargetState>();
  readonly #activity = new ActivityTracker();
  readonly #startTime = getKernelTime();
  readonly #signaller: Signaller;
  readonly #ledger: SigtermLedger;
  readonly #history: ReapHistory;
  readonly #graceMs: number;
  /** Nothing is postponed or extended past this time. */
  #waitLimit = NEVER;
  #latestExtension = 0;

  constructor(signaller: Signaller, ledger: SigtermLedger, history: ReapHistory, graceMs: number) {
    this.#signaller = signaller;
    this.#ledger = ledger;
    this.#history = history;
    this.#graceMs = graceMs;
  }

  /** When the reap ends, whatever is left. */
  get expiresAt(): number {
    return Math.max(Math.min(this.deadline, this.#waitLimit), this.#latestExtension) + POST_DEADLINE_TIMEOUT_MS;
  }

  /** Undefined for a process that no scan has decided on. */
  isTarget(process: Identity): boolean | undefined {
    return this.#states.get(getProcessKey(process))?.decision.reap;
  }

  /** Sends the signals that are due. Resolves with the targets to wait for, and for how long. */
  async advance(scan: ScanResult, skipsGrace: boolean): Promise<{ waiting: Identity[]; waitMs: number }> {
    const { targets, spared } = await this.#recordDecisions(scan);
    const processes = [...targets.keys()];
    await scan.snapshot.readFacts(processes, 'streams', 'io', 'signals');
    const graph = new TargetGraph(scan.facts, processes);
    const time = performance.now();
    if (targets.size > 0) this.#waitLimit = Math.min(this.#waitLimit, time + getMaxWaitMs(this.#graceMs));
    if (skipsGrace) this.deadline = Math.min(this.deadline, time);
    this.#activity.sample(graph);
    this.#extendForWrites(graph, targets, time);

    const isUnsignalled = (process: ProcessFacts) => {
      const state = targets.get(process)?.state;
      return state && state.killAt === undefined && !(state.isCleaningUp && graph.getParent(process));
    };
    const unsignalled = processes.filter(isUnsignalled);
    const shells = processes.filter((process) => hasCategory(process, 'shell'));
    await scan.snapshot.readFacts(
      shells.filter((shell) => mayRunTrap(graph, shell) || ignoresSigterm(shell)),
      'script',
    );
    const aboveSpared = findAncestors(scan.facts, spared);
    const relays = processes.filter((process) => {
      const state = targets.get(process)?.state;
      const isHarmful = canRelaySignals(process) || (aboveSpared.has(process) && hasCategory(process, 'shell'));
      if (!state || state.killed || !isHarmful) return false;
      return ignoresSigterm(process) ? !state.isCleaningUp : isUnsignalled(process) && mayRunTrap(graph, process);
    });
    // Which processes a trap could reach is known only after a search, which follows at once.
    if (relays.length > 0 && scan.facts.isPartial) return { waiting: processes, waitMs: 1 };
    if (relays.length > 0) await scan.snapshot.readTable();
    const exposed = new Set([
      ...relays.filter((relay) => aboveSpared.has(relay)),
      ...(relays.length > 0 ? filterInSharedGroups(scan.facts, graph, relays, spared) : []),
    ]);
    const mayPostpone = !skipsGrace && time < this.#waitLimit;
    const postponed = mayPostpone ? await this.#findPostponed(scan, graph, unsignalled, exposed, time) : new Set();

    const terms: TrackedTarget[] = [];
    const kills: TrackedTarget[] = [];
    const trapKills: TrackedTarget[] = [];
    const startingShells = new Set<ProcessFacts | undefined>();
    let waitMs = Math.min(RESCAN_INTERVAL_MS, Math.max(DRAIN_POLL_MS, this.#graceMs / 4));
    await forEachYielding(graph.targets, (process) => {
      const target = targets.get(process);
      if (!target) return;
      const { state } = target;
      const isExtended = !skipsGrace && time < (state.extendedUntil ?? 0);
      const isLate = time >= this.deadline && process.start >= this.#startTime && !state.wasPostponed;
      if (state.killAt === undefined && postponed.has(process)) {
        state.wasPostponed = true;
        this.#latestExtension = Math.max(this.#latestExtension, time);
        waitMs = Math.min(waitMs, DRAIN_POLL_MS);
      } else if (state.killAt !== undefined || (isLate && !mayYetExec(state, process))) {
        if ((skipsGrace || time >= (state.killAt ?? 0)) && !state.killed && !isExtended) kills.push(target);
      } else if (isStarting(process) || process.state === 'exiting' || startingShells.has(graph.getParent(process))) {
        if (canRelaySignals(process)) startingShells.add(process);
        waitMs = SHORT_POLL_MS;
        state.giveUpAt ??= time + POST_DEADLINE_TIMEOUT_MS;
      } else if (!(state.isCleaningUp && graph.getParent(process))) {
        (exposed.has(process) && !ignoresSigterm(process) ? trapKills : terms).push(target);
      }
    });

    const results = await this.#kill(trapKills);
    // Until those shells are dead, the exit of a child would run their traps.
    if (!results.some(needsRetry)) {
      results.push(...(await this.#terminate(terms, graph)));
      results.push(...(await this.#kill(skipsGrace ? kills : delayDependentKills(kills, graph, time))));
    }
    if (results.some(needsRetry)) waitMs = SHORT_POLL_MS;
    const waiting: Identity[] = [];
    await forEachYielding(targets.values(), ({ process, decision, state }) => {
      if (state.giveUpAt === 0) return;
      waiting.push(decision);
      if (state.killAt === undefined && postponed.has(process)) return;
      const killAt = Math.max(state.killAt ?? this.deadline, state.extendedUntil ?? 0);
      waitMs = Math.min(waitMs, (state.killed ? (state.giveUpAt ?? 0) : killAt) - performance.now() + 1);
    });
    return { waiting, waitMs: Math.max(waitMs, 1) };
  }

  /** Ends the reap. */
  async report(label: Parameters<typeof createReport>[0], wasInterrupted: boolean): Promise<ReapReport> {
    const left: ReapReport['left'] = [];
    const decisions: Decision[] = [];
    const claimed: Decision[] = [];
    const counts = { termed: 0, killed: 0, skipped: 0 };
    let refusals = 0;
    await forEachYielding(this.#states.values(), ({ decision, termed, killed, refused, wasPostponed }) => {
      const { pid, program, reap } = decision;
      const runs = mayBeRunning(decision);
      // A stage that drained and exited was no leak.
      if (wasPostponed && !runs && !termed && !killed) return;
      if (reap && runs) left.push({ pid, program });
      if (reap || runs || termed || killed) decisions.push(decision);
      if (termed) counts.termed = claimed.push(decision);
      if (killed) counts.killed++;
      if (reap && !termed && !killed) counts.skipped++;
      if (refused) refusals++;
    });
    for (const batch of splitIntoChunks(claimed, LEDGER_BATCH_SIZE)) {
      await Promise.all(batch.map((process) => this.#ledger.release(process, wasInterrupted)));
    }
    if (this.firstTermedAt !== NEVER) await this.#ledger.removeStaleRecords();
    const refused = `the kill guard (SB_TEST_ROOT) refused ${refusals}: not started by the test, or outside its directory`;
    return { ...createReport(label, decisions), ...counts, left, ...(refusals > 0 && { refused }) };
  }

  async #recordDecisions({ decisions, facts }: ScanResult) {
    const targets = new Map<ProcessFacts, TrackedTarget>();
    const spared = new Set<ProcessFacts>();
    await forEachYielding(decisions, (decision) => {
      const process = findProcess(facts, decision);
      if (!process) return;
      const state = this.#recordDecision(decision, process, facts);
      if (!decision.reap) spared.add(process);
      else if (performance.now() < (state.giveUpAt ?? NEVER)) targets.set(process, { process, decision, state });
    });
    return { targets, spared };
  }

  #recordDecision(decision: Decision, process: ProcessFacts, facts: Facts): TargetState {
    const key = getProcessKey(decision);
    const parentState = decision.reap ? this.#getTargetState(getParent(facts, process)) : undefined;
    const isCleaningUp = isBornDuringCleanup(process, parentState);
    const state = this.#states.getOrInsertComputed(key, () => ({ decision, isCleaningUp }));
    // The report keeps the decision on which it was signalled, whatever the evidence has become since.
    if (!(decision.reap && state.decision.reap)) state.decision = decision;
    if (parentState) this.#history.belowTargetKeys.add(key);
    if (decision.reap) this.#history.targetGroups.add(process.pgid);
    if (decision.reap) this.#history.targetParents.add(process.ppid);
    return state;
  }

  #getTargetState(process: ProcessFacts | undefined): TargetState | undefined {
    const state = process && this.#states.get(getProcessKey(process));
    return state?.decision.reap ? state : undefined;
  }

  /** The targets whose first signal must wait. `exposed` are the shells whose traps must not run. */
  async #findPostponed(
    scan: ScanResult,
    graph: TargetGraph,
    unsignalled: readonly ProcessFacts[],
    exposed: ReadonlySet<ProcessFacts>,
    time: number,
  ): Promise<Set<ProcessFacts>> {
    // Stopping the writer of such a shell would end its input and run its trap. Both wait until it has caught up.
    const fedShells = new Set(
      unsignalled.filter((shell) => exposed.has(shell) && graph.listWriters(graph.listInputs(shell)).length > 0),
    );
    const settling = [...fedShells].filter((shell) => this.#activity.isSettling(graph, shell, time, this.#graceMs));
    const readers = unsignalled.filter((process) => {
      const state = this.#getTargetState(process);
      const isLate = time >= this.deadline && process.start >= this.#startTime && !state?.wasPostponed;
      // The writer of a process that was named by its pid usually stays, so its input does not end.
      return !fedShells.has(process) && !isLate && process.state !== 'stopped' && state?.decision.rule !== 'named';
    });
    const consumers = await findConsumers(scan, graph, readers);
    const draining =
      consumers.size > 0 ? this.#activity.findDraining(graph, consumers, time, this.#graceMs) : undefined;
    // A shell that outlives SIGTERM runs its EXIT trap when its child exits, so the child waits for the SIGKILL.
    const belowIgnoringShells = graph.targets.filter((process) => {
      const parent = graph.getParent(process);
      return parent && exposed.has(parent) && ignoresSigterm(parent) && !ignoresSigterm(process);
    });
    return new Set([
      ...(draining ? graph.findDrainingTargets(consumers, draining) : []),
      ...graph.includeDescendants(graph.includeUpstream(settling)),
      ...belowIgnoringShells,
    ]);
  }

  /** A target that saves after SIGTERM may need its children, and its parent may be waiting for it. */
  #extendForWrites(graph: TargetGraph, targets: ReadonlyMap<ProcessFacts, TrackedTarget>, time: number): void {
    const saving = graph.targets.filter((process) => {
      const state = targets.get(process)?.state;
      if (!state || (state.termedAt === undefined && !state.isCleaningUp)) return false;
      // Buffered output reaches a newly opened file only now and then.
      const hasOpenedFile = (valueOrUndefined(process.io)?.writableFileCount ?? 0) > (state.writableFileCount ?? NEVER);
      return hasOpenedFile || this.#activity.writing.has(process);
    });
    if (saving.length === 0) return;
    const until = Math.min(time + getProgressTimeoutMs(this.#graceMs), this.#waitLimit);
    this.#latestExtension = Math.max(this.#latestExtension, until);
    for (const process of graph.includeAncestors(graph.includeDescendants(saving))) {
      const state = targets.get(process)?.state;
      if (state) state.extendedUntil = until;
    }
  }

  async #terminate(targets: readonly TrackedTarget[], graph: TargetGraph): Promise<SignalResult[]> {
    const results: SignalResult[] = [];
    for (const batch of splitIntoChunks(targets, LEDGER_BATCH_SIZE)) {
      const createRecord = ({ io }: ProcessFacts) => ({
        termedAt: getKernelTime(),
        writableFileCount: valueOrUndefined(io)?.writableFileCount,
      });
      const earlierRecords = await Promise.all(
        batch.map(({ process }) => this.#ledger.claim(process, createRecord(process))),
      );
      const claimed: TrackedTarget[] = [];
      for (const [index, target] of batch.entries()) {
        const { process, state } = target;
        const record = earlierRecords[index];
        if (record) this.#startGracePeriod(target, record);
        else if (results.length > 0 || !isBornDuringCleanup(process, this.#getTargetState(graph.getParent(process))))
          claimed.push(target);
        else {
          // Its parent got SIGTERM from an earlier reap.
          state.isCleaningUp = true;
          await this.#ledger.release(process);
        }
      }
      const termedAt = getKernelTime();
      const batchResults = await this.#signaller.send(claimed, 'SIGTERM');
      for (const [index, target] of claimed.entries()) {
        const result = batchResults[index] ?? 'failed';
        results.push(result);
        target.state.termed = result === 'sent';
        if (result === 'sent') this.#startGracePeriod(target, { ...createRecord(target.process), termedAt });
        else {
          recordSignalFailure(target.state, result);
          await this.#ledger.release(target.process);
        }
      }
    }
    return results;
  }

  #startGracePeriod({ process, state }: TrackedTarget, { termedAt, writableFileCount }: SigtermRecord): void {
    const time = performance.now();
    const graceMs = this.#graceMs;
    // A process that started during the reap shares `deadline`, so that a chain of successors ends.
    if ((process.start < this.#startTime && !state.wasPostponed) || this.deadline === NEVER)
      this.deadline = time + graceMs;
    let killAt = this.deadline;
    if (state.wasPostponed) {
      const graceEnd = Math.min((this.#activity.getDrainStart(process) ?? time) + graceMs, this.#waitLimit);
      const finalGraceMs = valueOrUndefined(process.signals)?.catchesTerm ? graceMs : Math.min(graceMs, FINAL_GRACE_MS);
      killAt = Math.max(graceEnd, time + finalGraceMs);
      this.#latestExtension = Math.max(this.#latestExtension, killAt);
    }
    this.firstTermedAt = Math.min(this.firstTermedAt, termedAt);
    Object.assign(state, { termedAt, writableFileCount, killAt, giveUpAt: undefined });
  }

  async #kill(targets: readonly TrackedTarget[]): Promise<SignalResult[]> {
    const results = await this.#signaller.send(targets, 'SIGKILL');
    const giveUpAt = performance.now() + KILL_WAIT_MS;
    await forEachYielding(targets.entries(), ([index, { state }]) => {
      const result = results[index] ?? 'failed';
      if (result === 'sent') Object.assign(state, { killed: true, killAt: 0, giveUpAt });
      else recordSignalFailure(state, result);
    });
    return results;
  }
}

const ignoresSigterm = ({ signals }: ProcessFacts): boolean => valueOrUndefined(signals)?.ignoresTerm === true;

const isBornDuringCleanup = (process: ProcessFacts, parentState?: TargetState): boolean =>
  parentState?.isCleaningUp || process.start >= (parentState?.termedAt ?? NEVER);

/** Even after the deadline, a new process gets one more scan in which to exec. */
const mayYetExec = (state: TargetState, process: ProcessFacts): boolean =>
  state.giveUpAt === undefined && !state.isCleaningUp && isStarting(process);

/** Those of `due` to kill now. The others get a moment to clean up after a predecessor. */
function delayDependentKills(due: readonly TrackedTarget[], graph: TargetGraph, time: number): TrackedTarget[] {
  const dueProcesses = new Set(due.map(({ process }) => process));
  return due.filter(({ process, state }) => {
    // A process that started too late for SIGTERM may be part of a fork loop.
    if (state.killAt === undefined) return true;
    const limit = (state.killDelayedAt ?? time) + MAX_KILL_DELAY_MS;
    if (time >= limit || !graph.listKillPredecessors(process).some((other) => dueProcesses.has(other))) return true;
    state.killDelayedAt ??= time;
    state.killAt = Math.min(time + KILL_STEP_MS, limit);
    return false;
  });
}

function recordSignalFailure(state: TargetState, result: SignalResult): void {
  state.refused = result === 'refused';
  const isFinal = result === 'denied' || result === 'refused';
  state.giveUpAt = isFinal ? 0 : (state.giveUpAt ?? performance.now() + POST_DEADLINE_TIMEOUT_MS);
}
