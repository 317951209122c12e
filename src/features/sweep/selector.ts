// The `CandidateSelector` of a sweep, for the shared scan, plan and termination code.

import { forEachYielding } from '../../common/async.ts';
import { formatDuration } from '../../common/units.ts';
import type { Scope } from '../../policy/facts.ts';
import type { Clock, SweepFacts, SweepPolicy, SweepVerdict } from '../../policy/sweep/facts.ts';
import { createSweepRule } from '../../policy/sweep/rules.ts';
import { createDirectoryFinder } from '../../policy/sweep/scratchpads.ts';
import type { Tasks } from '../../policy/sweep/sources.ts';
import { getTaskId, listTaskWorktrees } from '../../policy/sweep/tasks.ts';
import { getEnvironment, getProcessKey, isOrphan, valueOrUndefined } from '../../policy/tree.ts';
import { getKernelTime, getOwnUid, getSystemInfo, matchesStartTime, toEpochMs } from '../../process/system.ts';
import { readProcess } from '../../process/table.ts';
import type { CandidateSelector, ScanResult, Selection } from '../../reap/collect-facts.ts';
import { getRecordedOwnership } from '../../reap/ownership-facts.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import { findCandidates } from './candidates.ts';
import { readClaudeSessions } from './claude-sessions.ts';
import type { SweepRun } from './options.ts';
import { findScratchpads, type Scratchpads } from './scratchpads.ts';
import type { ProcessChecker } from './session-files.ts';

export function createSystemClock(): Clock {
  const [time, epoch, { startUnitsPerSecond }] = [Date.now(), toEpochMs(0), getSystemInfo()];
  return {
    now: time,
    toEpochMs: (start) => epoch + (start * 1000) / startUnitsPerSecond,
    formatDuration,
  };
}

const createProcessChecker = (clock: Clock): ProcessChecker => ({
  pidNamespace: getSystemInfo().pidNamespace,
  check(pid, procStart) {
    const process = readProcess(pid);
    if (process.fault) return { state: process.fault === 'gone' ? 'ended' : 'unverified' };
    const matches =
      process.state !== 'dead' && (procStart === undefined ? undefined : matchesStartTime(process.start, procStart));
    if (matches === undefined) return { state: 'unverified' };
    return matches ? { state: 'running', startedAt: clock.toEpochMs(process.start) } : { state: 'ended' };
  },
});

/** The results of one scan that the planner's facts do not include. */
export interface SweepScan {
  sweep: SweepFacts;
  scratchpads: Scratchpads;
  problems: string[];
}

export class SweepSelector implements CandidateSelector {
  readonly label = { reason: 'sweep' };
  readonly checksCwd = true;
  readonly verdicts = new Map<string, SweepVerdict>();
  #lastScan?: SweepScan;
  #ending?: { since: number; origins: Set<string> };
  #tasks?: { ids: Set<string>; state: Tasks };
  readonly run: SweepRun;
  private readonly clock: () => Clock;

  constructor(run: SweepRun, clock: () => Clock = createSystemClock) {
    this.run = run;
    this.clock = clock;
  }

  get lastScan(): SweepScan {
    if (!this.#lastScan) throw new Error('the sweep has not looked yet');
    return this.#lastScan;
  }

  /** A scope that evaluates the sweep rules on `lastScan` and records the results in `verdicts`. */
  createScope(policy: SweepPolicy, verdicts: Map<string, SweepVerdict>): Scope {
    const evaluate = createSweepRule(this.lastScan.sweep, policy, verdicts);
    return {
      kind: 'rules',
      select(process, belowTarget) {
        const verdict = evaluate(process, belowTarget);
        return verdict && { reap: verdict.reap, rule: verdict.rule, reason: verdict.reason };
      },
    };
  }

  async select(snapshot: ProcessSnapshot): Promise<Selection> {
    const [table, scratchpads] = await Promise.all([
      snapshot.readTable(),
      findScratchpads(this.run.tmpBases, getOwnUid()),
    ]);
    const candidates = await findCandidates(snapshot, scratchpads);

    const findScratchpad = createDirectoryFinder(scratchpads.valid);
    const [sessionIds, taskIds, removedCwds] = [new Set<string>(), new Set<string>(), new Set<string>()];
    const groups = new Set<number>();
    await forEachYielding(candidates, (process) => {
      for (const id of [findScratchpad(process)?.sessionId, getEnvironment(process)?.claudeSession])
        if (id) sessionIds.add(id);
      for (const name of listTaskWorktrees(process)) taskIds.add(getTaskId(name));
      const cwd = valueOrUndefined(process.cwd);
      if (cwd?.removed && isOrphan(snapshot, process)) removedCwds.add(cwd.path);
      groups.add(process.pgid);
    });
    const groupMembers = table.filter(({ pgid }) => groups.has(pgid));

    const clock = this.clock();
    const { owners } = snapshot.engine.registry;
    const problems = [...scratchpads.problems];
    const [sessions, tasks, removedWorktrees] = await Promise.all([
      readClaudeSessions(this.run.claudeConfigDirs, sessionIds, createProcessChecker(clock)),
      this.run.tasks ?? this.#readTasks(taskIds),
      removedCwds.size === 0
        ? new Map<string, string>()
        : import('./removed-worktrees.ts').then((module) =>
            module.findRemovedWorktrees(removedCwds, owners, this.run.cwd, problems),
          ),
      snapshot.readFacts(groupMembers, 'sockets'),
    ]);
    const sweep: SweepFacts = {
      ownership: getRecordedOwnership(snapshot),
      candidates,
      groupMembers,
      clock,
      ending: this.#ending,
      sessions,
      tasks,
      removedWorktrees,
      scratchpads: scratchpads.valid,
      invalidScratchpads: scratchpads.invalid,
    };
    this.#lastScan = { sweep, scratchpads, problems };
    // `needsPanes`: query Herdr whenever there are candidates.
    return { scope: this.createScope(this.run.policy, this.verdicts), candidates, needsPanes: true };
  }

  async onScan({ decisions }: ScanResult): Promise<void> {
    this.#ending ??= { since: getKernelTime(), origins: new Set() };
    for (const decision of decisions) {
      const origin = decision.reap && this.verdicts.get(getProcessKey(decision))?.origin;
      if (origin) this.#ending.origins.add(origin.name);
    }
  }

  /** Cached until new task ids appear, because `ty` can take seconds. */
  async #readTasks(found: ReadonlySet<string>): Promise<Tasks> {
    if (found.size === 0) return { byId: new Map() };
    let tasks = this.#tasks;
    if (!tasks || [...found].some((id) => !tasks?.ids.has(id))) {
      const { readTaskYou } = await import('./taskyou.ts');
      tasks = this.#tasks = { ids: new Set(found), state: await readTaskYou([...found], process.env) };
    }
    return tasks.state;
  }
}
