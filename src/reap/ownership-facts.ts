// Reads the facts that `attributeProcess` needs.
import { filterYielding } from '../common/async.ts';
import { isRemoved } from '../integrations/worktree.ts';
import { readAncestorIdentities } from '../owners/metadata.ts';
import { createOwner, type Owner } from '../owners/owner.ts';
import { mayBeCwdLeftover, worksInWorktree } from '../policy/cwd-rule.ts';
import type {
  OwnerFacts,
  OwnershipFacts,
  PaneFacts,
  ProcessFacts,
  ReapHistory,
  WorktreeFacts,
} from '../policy/facts.ts';
import { getEnvironment, hasCategory, isEnvironmentHidden, mayBeServiceJob, valueOrUndefined } from '../policy/tree.ts';
import { computeDigest } from '../process/details.ts';
import { getOwnUid } from '../process/system.ts';
import type { ProcessSnapshot } from './snapshot.ts';

/** Reads the markers and cgroups of `processes` and of their ancestors. Resolves with all of those. */
export async function readEvidence(
  snapshot: ProcessSnapshot,
  processes: readonly ProcessFacts[],
): Promise<ProcessFacts[]> {
  const uid = getOwnUid();
  const lineage = (await snapshot.withAncestors(processes)).filter((process) => process.uid === uid);
  const usesControlGroups = snapshot.engine.registry.owners.some(({ controlGroup }) => controlGroup);
  await Promise.all([
    snapshot.readFacts(lineage, 'environment'),
    usesControlGroups && snapshot.readFacts(lineage, 'controlGroup'),
  ]);
  return lineage;
}

/** The facts for the proof that the registered owners have, as far as `readEvidence` has read it. */
export const getRecordedOwnership = ({ processes, subreapers, engine }: ProcessSnapshot): OwnershipFacts => ({
  processes,
  subreapers,
  owners: engine.registry.owners,
});

/** The facts for every kind of evidence about `processes`, including the runs that no daemon has registered. */
export async function collectOwnership(
  snapshot: ProcessSnapshot,
  processes: readonly ProcessFacts[],
): Promise<OwnershipFacts> {
  const lineage = await readEvidence(snapshot, processes);
  const { owners, ...table } = getRecordedOwnership(snapshot);
  const runs = await inferRunOwners(snapshot, lineage);
  const unattributed = await filterYielding(lineage, (process) => !process.member);
  const rootedOwners = owners.filter(({ worktree, wrapper }) => worktree && !wrapper?.isSubreaper);
  const orphans = rootedOwners.length > 0 ? await snapshot.filterAdopted(unattributed) : [];
  await snapshot.readFacts(orphans, 'cwd');
  const worktrees = new Map<string, WorktreeFacts>();
  for (const owner of rootedOwners) {
    const inside = orphans.filter((process) => worksInWorktree(owner, { isRemoved: false }, process));
    if (inside.length > 0) worktrees.set(owner.key, (await readWorktree(snapshot, owner, inside)).worktree);
  }
  const panes = worktrees.size > 0 ? (await readPaneFacts(snapshot)).panes : undefined;
  return { ...table, owners: [...owners, ...runs], worktrees, panes };
}

/** Reads what the `cwd` rule needs. `orphans` are those in `pool` that it could take for `owner`. */
export async function readWorktree(
  snapshot: ProcessSnapshot,
  owner: OwnerFacts,
  pool: readonly ProcessFacts[],
  history?: ReapHistory,
) {
  const worktree: WorktreeFacts = { isRemoved: owner.worktree !== undefined && (await isRemoved(owner.worktree)) };
  const possible = await filterYielding(
    pool,
    (process) => process.member?.owner !== owner && mayBeCwdLeftover(owner, process, history),
  );
  const adopted = [...(await snapshot.filterOrphans(possible)), ...possible.filter(mayBeServiceJob)];
  await snapshot.readFacts(adopted, 'cwd');
  const orphans = adopted.filter(
    (orphan) => orphan.cwd?.fault === 'failed' || worksInWorktree(owner, worktree, orphan),
  );
  if (orphans.length === 0 || !owner.worktree) return { worktree, orphans };

  const { processes } = await snapshot.findByCwd([owner.worktree.path]);
  const ownerAncestors = await snapshot.loadIdentities(owner.ancestors);
  await Promise.all([
    snapshot.readFacts([...processes, ...ownerAncestors], 'classification'),
    snapshot.readFacts(orphans, 'inheritance'),
  ]);
  worktree.occupants = processes.filter((process) => process.terminal !== 0 || hasCategory(process, 'editor'));
  await snapshot.loadPids(worktree.occupants.map(({ sid }) => sid));
  await snapshot.filterOrphans(await snapshot.loadPids(orphans.map(({ sid }) => sid)));
  return { worktree, orphans };
}

export async function readPaneFacts(snapshot: ProcessSnapshot): Promise<{ panes: PaneFacts[]; unreadable?: string }> {
  const { readPanes } = await import('../integrations/herdr/panes.ts');
  const { panes, unreadable } = await readPanes(process.env);
  await snapshot.loadPids(panes.map(({ shellPid }) => shellPid ?? 0));
  return { panes: panes.map((pane) => ({ ...pane, digest: computeDigest(pane.paneId) })), unreadable };
}

/** An inferred owner for each of `processes` that is the wrapper of an unregistered `gleaner run`. */
export async function inferRunOwners(snapshot: ProcessSnapshot, processes: readonly ProcessFacts[]): Promise<Owner[]> {
  await snapshot.readFacts(processes, 'classification');
  const wrappers = processes.filter(
    (candidate) => hasCategory(candidate, 'wrapper') && !snapshot.engine.registry.getOwnerAt(candidate),
  );
  if (wrappers.length === 0) return [];
  const pool = await snapshot.listStartedSince(Math.min(...wrappers.map(({ start }) => start)));
  const runs: Owner[] = [];
  for (const { pid, start } of wrappers) {
    const id = `run-${pid}`;
    const children = pool.filter(({ ppid }) => ppid === pid);
    // The command is the oldest child. The others are adopted orphans.
    const [command] = children.sort((left, right) => left.start - right.start || left.pid - right.pid);
    await snapshot.readFacts(children, 'environment', 'cwd');
    // The wrapper's command line alone could be anyone's prompt.
    const hasMarker = children.some((child) => getEnvironment(child)?.marker === id || isEnvironmentHidden(child));
    if (!command || !hasMarker) continue;
    runs.push(
      createOwner(command, {
        source: 'inferred',
        ids: [id],
        role: 'worker',
        cwd: valueOrUndefined(command.cwd)?.path ?? '/',
        ancestors: readAncestorIdentities(command),
        environment: getEnvironment(command),
        wrapper: { pid, start, isSubreaper: process.platform === 'linux' },
      }),
    );
  }
  return runs;
}
