import type { Log } from '../common/log.ts';
import type { Decision } from '../policy/facts.ts';

/** What a reap did, or in a dry run would do. */
export interface ReapReport {
  owner?: string;
  checkout?: string;
  reason: string;
  /** No signal was sent: a dry run was requested, or `mode` is `"observe"`. */
  dryRun?: boolean;
  targets: number;
  termed: number;
  killed: number;
  /** Targets that were gone, or no longer the same, before a signal reached them. */
  skipped: number;
  spared: number;
  /** Why the decision on some process was deferred. */
  deferred?: string;
  /** Set when the kill guard refused a target. */
  refused?: string;
  /** The targets that still run. */
  left: { pid: number; program: string }[];
  decisions: Decision[];
}

export function createReport(
  label: Pick<ReapReport, 'owner' | 'checkout' | 'reason'>,
  decisions: Decision[],
): ReapReport {
  const deferrals = decisions.filter(({ rule }) => rule === 'deferred');
  const targets = decisions.filter(({ reap }) => reap).length;
  return {
    ...label,
    targets,
    termed: 0,
    killed: 0,
    skipped: 0,
    spared: decisions.length - targets - deferrals.length,
    ...(deferrals[0] && { deferred: deferrals[0].reason }),
    left: [],
    decisions,
  };
}

export function logReport(log: Log, report: ReapReport): void {
  const { owner, checkout, reason, targets, termed, killed, left, decisions, deferred } = report;
  const label = { owner, checkout, reason };
  if (report.dryRun) log.info({ ...label, targets, decisions }, 'procs-observed');
  else log.info({ ...label, targets, termed, killed, left: left.length, protected: report.spared }, 'procs-reaped');
  if (left.length > 0) log.warn({ ...label, left }, 'procs-left');
  if (deferred) log.warn({ ...label, why: deferred }, 'procs-deferred');
}
