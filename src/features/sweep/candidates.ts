// Filters the table with cheap reads, so that expensive reads cover few processes.

import { forEachYielding } from '../../common/async.ts';
import { listProvenAttributions } from '../../policy/attribution.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { listPatterns } from '../../policy/programs.ts';
import { createDirectoryFinder } from '../../policy/sweep/scratchpads.ts';
import { listTaskWorktrees } from '../../policy/sweep/tasks.ts';
import { getEnvironment, hasCategory, isSubreaper, valueOrUndefined } from '../../policy/tree.ts';
import { createMatcher, type Matcher, readDetails } from '../../process/details.ts';
import { getOwnUid } from '../../process/system.ts';
import { getRecordedOwnership, readEvidence } from '../../reap/ownership-facts.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import type { Scratchpads } from './scratchpads.ts';

let devServerMatcher: Matcher | undefined;

export async function listOwnProcesses(snapshot: ProcessSnapshot): Promise<ProcessFacts[]> {
  const uid = getOwnUid();
  return (await snapshot.readTable()).filter((process) => process.uid === uid && !process.isKernel);
}

/** The processes whose command line names a task's worktree or a dev server. */
async function findByCommandLine(snapshot: ProcessSnapshot, own: readonly ProcessFacts[]): Promise<Set<ProcessFacts>> {
  devServerMatcher ??= createMatcher({ patterns: listPatterns('dev-server') });
  const unclassified = own.filter(({ classification: kind }) => !kind);
  const argumentMatches = await readDetails('arguments', unclassified, devServerMatcher);
  const found = new Set(own.filter((process) => hasCategory(process, 'dev-server')));
  let index = 0;
  await forEachYielding(unclassified, (process) => {
    const match = valueOrUndefined(argumentMatches[index++]);
    if (match?.taskWorktree || match?.matches.length) found.add(process);
  });
  // The orphan may be the dev server's parent, such as `npm run`.
  const ancestors = await snapshot.withAncestors([...found]);
  await snapshot.readFacts(ancestors, 'classification');
  for (const process of ancestors)
    if (hasCategory(process, 'launcher') && !isSubreaper(snapshot, process)) found.add(process);
  return found;
}

/** This user's processes that may have an origin, and their descendants, with the facts that the rules need. */
export async function findCandidates(
  snapshot: ProcessSnapshot,
  { valid, invalid }: Scratchpads,
): Promise<ProcessFacts[]> {
  const own = await listOwnProcesses(snapshot);
  const hasOwners = snapshot.engine.registry.owners.length > 0;
  const readMarkers = async (adopted: ProcessFacts[]) => {
    await snapshot.readFacts(adopted, 'environment');
    if (hasOwners) await readEvidence(snapshot, adopted);
  };
  const [commandLineMatches] = await Promise.all([
    findByCommandLine(snapshot, own),
    snapshot.filterAdopted(own).then(readMarkers),
    snapshot.readFacts(own, 'cwd'),
  ]);
  const findScratchpad = createDirectoryFinder([...valid, ...invalid]);
  const ownership = getRecordedOwnership(snapshot);
  const seeds: ProcessFacts[] = [];
  await forEachYielding(own, (process) => {
    const hasOrigin =
      commandLineMatches.has(process) ||
      valueOrUndefined(process.cwd)?.removed ||
      getEnvironment(process)?.markers.length ||
      findScratchpad(process) ||
      listTaskWorktrees(process).length > 0 ||
      (hasOwners && listProvenAttributions(ownership, process).length);
    if (hasOrigin && process.pid !== 1) seeds.push(process);
  });
  const candidates = await snapshot.withDescendants(seeds, own);
  await Promise.all([
    snapshot.withAncestors(candidates).then((lineage) => snapshot.readFacts(lineage, 'classification')),
    readEvidence(snapshot, candidates),
    snapshot.filterOrphans(candidates),
  ]);
  return candidates;
}
