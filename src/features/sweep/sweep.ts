// Runs a sweep: takes the lock, scans, terminates the targets and logs the result.
import { join } from 'node:path';
import { forEachYielding } from '../../common/async.ts';
import { getErrorCode } from '../../common/errors.ts';
import type { Log } from '../../common/log.ts';
import { getProcessKey } from '../../policy/tree.ts';
import { tryLock } from '../../process/self.ts';
import type { Engine } from '../../reap/engine.ts';
import { createReport, type ReapReport } from '../../reap/report.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import { runReap } from '../../reap/terminate.ts';
import { groupByCost } from './cost.ts';
import { createRow, getOriginKey, inspectProcesses, type SweepDecision } from './inspect.ts';
import { hideFromSpotlight } from './scratchpads.ts';
import type { SweepSelector } from './selector.ts';
import { type PendingTableRead, UsageSampler } from './usage-sampler.ts';

export interface SweepReport extends ReapReport {
  /** Grouped by origin, in descending order of cost. */
  decisions: SweepDecision[];
  /** Another sweep was running, so this one did nothing. */
  busy?: true;
  /** With `spotlight`, the number of files created. */
  spotlight?: number;
  /** What could not be seen or done. */
  problems: string[];
}

interface SweepContext {
  abort?: AbortSignal;
  table?: PendingTableRead;
}

/** The cost of a process that started during the reap. */
const UNMEASURED = { cpuPercent: null, residentBytes: null, ports: null, ageSeconds: 0 };

/** Returns the unlock function, or undefined if another sweep holds the lock. An unwritable `stateDir` is ignored. */
function tryLockSweep(stateDir: string): (() => void) | undefined {
  try {
    return tryLock(join(stateDir, 'sweep.lock'));
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EACCES', 'EROFS'].includes(getErrorCode(error) ?? '')) return () => {};
    throw error;
  }
}

/** `runReap` scans again to choose its targets. `plannedRows` supplies only the costs and the kept rows. */
async function stopTargets(engine: Engine, selector: SweepSelector, plannedRows: SweepDecision[], abort?: AbortSignal) {
  const report = await runReap(engine, selector, { grace: selector.run.grace, abort });
  const rows = new Map(plannedRows.filter((row) => !row.reap).map((row) => [getProcessKey(row), row]));
  const measured = new Map(plannedRows.map((row) => [getProcessKey(row), row]));
  await forEachYielding(report.decisions, (decision) => {
    const key = getProcessKey(decision);
    if (!decision.reap && rows.get(key)?.needs) return;
    const processSummary = measured.get(key) ?? { ...decision, ...UNMEASURED };
    rows.set(key, createRow(decision, selector.verdicts.get(key), processSummary));
  });
  const { termed, killed, skipped, left, deferred, refused } = report;
  return {
    rows: [...rows.values()],
    outcome: { termed, killed, skipped, left, refused, ...(deferred && { deferred }) },
  };
}

async function logSweep(log: Log, { decisions, left, ...summary }: SweepReport): Promise<void> {
  const survivors = new Set(left.map(({ pid }) => pid));
  await forEachYielding(decisions, ({ reap, pid, start, program, rule, reason, origin }) => {
    const action = summary.dryRun ? 'would-stop' : survivors.has(pid) ? 'left' : 'stopped';
    if (reap) log.info({ action, pid, start, program, rule, reason, origin }, 'sweep-action');
  });
  log.info({ ...summary, left: left.length }, 'sweep-summary');
}

async function sweepLocked(
  engine: Engine,
  selector: SweepSelector,
  { abort, table }: SweepContext,
): Promise<SweepReport> {
  const snapshot = new ProcessSnapshot(engine);
  const plannedRows = await inspectProcesses(selector, snapshot, await UsageSampler.start(snapshot, table));
  const { scratchpads, problems } = selector.lastScan;
  const hidden = selector.run.spotlight ? await hideFromSpotlight(scratchpads) : undefined;
  const shouldReap = selector.run.reap && engine.settings.mode === 'reap';
  const reapResult =
    shouldReap && plannedRows.some((row) => row.reap)
      ? await stopTargets(engine, selector, plannedRows, abort)
      : undefined;
  const decisions = groupByCost(reapResult?.rows ?? plannedRows, getOriginKey).flatMap(({ members }) => members);
  return {
    ...createReport(selector.label, decisions),
    ...(shouldReap ? reapResult?.outcome : { dryRun: true }),
    ...(hidden && { spotlight: hidden.createdCount }),
    decisions,
    problems: [...problems, ...(hidden?.problems ?? [])],
  };
}

/** Rejects only if the system could not be scanned. */
export async function sweep(
  engine: Engine,
  stateDir: string,
  selector: SweepSelector,
  context: SweepContext = {},
): Promise<SweepReport> {
  const unlock = tryLockSweep(stateDir);
  if (!unlock) {
    engine.log.info({}, 'sweep-busy');
    return { ...createReport(selector.label, []), decisions: [], busy: true, problems: [] };
  }
  try {
    const report = await sweepLocked(engine, selector, context);
    await logSweep(engine.log, report);
    return report;
  } finally {
    unlock();
  }
}
