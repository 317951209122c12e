// Groups leftover processes by origin, each group with the command that stops it.
import { forEachYielding } from '../../common/async.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import type { Origin } from '../../policy/sweep/facts.ts';
import { createTreeContext } from '../../policy/sweep/tree-context.ts';
import { getParent, isOrphan, memoizeOverAncestors, valueOrUndefined } from '../../policy/tree.ts';
import { scanAndPlan } from '../../reap/collect-facts.ts';
import { createProcessSelector } from '../../reap/selectors.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import { groupByCost, type Total } from '../sweep/cost.ts';
import { OPT_IN_FLAGS } from '../sweep/format.ts';
import { getOriginKey, type SweepDecision } from '../sweep/inspect.ts';
import type { SweepScan } from '../sweep/selector.ts';
import type { UsageSampler } from '../sweep/usage-sampler.ts';

/** Percent of one core from which an orphan of unknown origin is listed. */
const BUSY_PERCENT = 10;
/** A process kept by one of these rules is still in use, so it is not a leftover. */
const IN_USE_RULES = ['task-active', 'live-owner', 'live-pane', 'protected', 'kept', 'shared-service', 'in-use'];

export interface LeftoverGroup {
  origin: Origin;
  /** Whether a sweep stops them. If not, the evidence is insufficient, and `command` names them by pid. */
  swept: boolean;
  /** The reason of the process with the highest cost. */
  reason: string;
  command: string;
  processes: SweepDecision[];
  total: Total;
}

export const isSwept = ({ reap, needs }: SweepDecision): boolean => reap || needs !== undefined;

export function formatSweepCommand(rows: readonly SweepDecision[]): string {
  const flags = new Set(rows.flatMap(({ needs }) => (needs ? OPT_IN_FLAGS[needs] : [])));
  return ['gleaner sweep --reap', ...flags].join(' ');
}

/** Among `unattributed`: orphans that a sweep keeps for lack of evidence, and busy ones of unknown origin. */
export async function findUnattributedOrphans(
  snapshot: ProcessSnapshot,
  sampler: UsageSampler,
  { sweep }: SweepScan,
  rowsByPid: ReadonlyMap<number, SweepDecision>,
  unattributed: readonly ProcessFacts[],
): Promise<SweepDecision[]> {
  const findOrphanRoot = memoizeOverAncestors<ProcessFacts | undefined>(
    (process) => [getParent(snapshot, process)],
    (process, [parentRoot]) => (isOrphan(snapshot, process) ? process : parentRoot),
  );
  const cpuPercentByRoot = new Map<ProcessFacts | undefined, number>();
  await forEachYielding(unattributed, (member) =>
    cpuPercentByRoot.set(
      findOrphanRoot(member),
      (cpuPercentByRoot.get(findOrphanRoot(member)) ?? 0) + (sampler.getCpuPercent(member) ?? 0),
    ),
  );
  const { hasTerminalAncestor } = createTreeContext(sweep);
  const candidates: ProcessFacts[] = [];
  await forEachYielding(unattributed, (process) => {
    const row = rowsByPid.get(process.pid);
    const isCandidate = row ? !IN_USE_RULES.includes(row.rule) : (cpuPercentByRoot.get(process) ?? 0) >= BUSY_PERCENT;
    if (isCandidate && findOrphanRoot(process) === process && !hasTerminalAncestor(process)) candidates.push(process);
  });
  const orphanRoots = await snapshot.filterOrphans(candidates);
  if (orphanRoots.length === 0) return [];

  // Plan the suggested `gleaner reap PID`, so that only processes it would stop are listed.
  const { decisions, facts } = await scanAndPlan(
    snapshot.engine,
    createProcessSelector(orphanRoots),
    undefined,
    snapshot,
  );
  await snapshot.readFacts(facts.candidates, 'sockets');
  const unattributedSet = new Set(unattributed);
  // Skip orphans with a session, service or terminal among their descendants: sshd, a desktop, an orchestrator.
  const inUse = new Set(
    facts.candidates
      .filter((member) => hasTerminalAncestor(member) || !unattributedSet.has(member))
      .map(findOrphanRoot),
  );
  const rows: SweepDecision[] = [];
  await forEachYielding(decisions, (decision) => {
    const process = snapshot.processes.get(decision.pid);
    const orphanRoot = process && findOrphanRoot(process);
    if (!decision.reap || !orphanRoot || inUse.has(orphanRoot)) return;
    const { rule, reason, origin } = rowsByPid.get(orphanRoot.pid) ?? {
      rule: 'busy-orphan',
      reason: 'busy, with no parent or terminal; nothing shows who started it',
      origin: { kind: 'unknown', name: valueOrUndefined(orphanRoot.cwd)?.path ?? '' },
    };
    rows.push({
      ...decision,
      ...sampler.getSummary(process),
      reap: false,
      rule: orphanRoot === process ? rule : 'child',
      reason,
      origin,
    });
  });
  return rows;
}

export function groupLeftovers(rows: readonly SweepDecision[]): LeftoverGroup[] {
  return groupByCost(rows, (row) => `${isSwept(row)}:${getOriginKey(row)}`).map(({ members, total }) => {
    const orphanRoots = members.filter(({ rule }) => rule !== 'child');
    const swept = isSwept(members[0]);
    const command = swept ? formatSweepCommand(members) : `gleaner reap ${orphanRoots.map(({ pid }) => pid).join(' ')}`;
    return {
      origin: members[0].origin,
      swept,
      reason: (orphanRoots[0] ?? members[0]).reason,
      command,
      processes: members,
      total,
    };
  });
}
