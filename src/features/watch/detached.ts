// The processes that can run away: owners' detached members, and orphans in worktrees.
import { forEachYielding } from '../../common/async.ts';
import type { Owner } from '../../owners/owner.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { findProcess, getProcessKey } from '../../policy/tree.ts';
import type { SampleContext } from './agent.ts';
import type { Orphan } from './sources.ts';
import { createDetachedPredicate } from './usage.ts';

export interface DetachedProcess {
  process: ProcessFacts;
  owner?: Owner;
  checkout?: string;
}

/** By process key. Excludes processes that have a keep record, and the members of owners that have one. */
export async function findDetachedProcesses(
  orphans: readonly Orphan[],
  context: SampleContext,
): Promise<Map<string, DetachedProcess>> {
  const { registry, table, kept } = context;
  const detachedByKey = new Map<string, DetachedProcess>();
  const add = (detached: DetachedProcess) =>
    kept.has(getProcessKey(detached.process)) || detachedByKey.set(getProcessKey(detached.process), detached);
  for (const orphan of orphans) {
    const process = findProcess(table, orphan);
    if (process) add({ process, checkout: orphan.checkout });
  }
  const owners = registry.owners.filter(({ key }) => !kept.has(key));
  const isDetachedFrom = new Map(owners.map((owner) => [owner, createDetachedPredicate(table, owner)]));
  await forEachYielding(table.processes.values(), (process) => {
    const owner = registry.getTrackedProcess(process)?.owner;
    if (owner && isDetachedFrom.get(owner)?.(process)) add({ process, owner });
  });
  return detachedByKey;
}
