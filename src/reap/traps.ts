// Finds the targets that could signal a bystander when they are stopped, as `trap 'kill 0' EXIT` does. Pure.
import type { Facts, ProcessFacts } from '../policy/facts.ts';
import {
  findProcess,
  getParent,
  getProgram,
  hasCategory,
  isSameProcess,
  memoizeOverAncestors,
  valueOrUndefined,
} from '../policy/tree.ts';
import type { TargetGraph } from './target-graph.ts';

/** A shell's trap may run `kill 0` or `kill $pid`, and `timeout` signals the process group that it leads. */
export const canRelaySignals = (process: ProcessFacts): boolean =>
  hasCategory(process, 'shell')
    ? valueOrUndefined(process.script)?.mayKill !== false
    : hasCategory(process, 'launcher') && process.pid === process.pgid;

/** Whether stopping `process`, or the targets that write to it, may run a handler. */
export function mayRunTrap(graph: TargetGraph, process: ProcessFacts): boolean {
  const { signals } = process;
  if (signals?.fault ? signals.fault !== 'gone' : (signals?.catchesTerm ?? true)) return true;
  // Only bash catches SIGTERM for an EXIT trap. The others run theirs unseen when their input ends.
  const hasWriters = graph.listWriters(graph.listInputs(process)).length > 0;
  return hasWriters && hasCategory(process, 'shell') && getProgram(process) !== 'bash';
}

/** The present and former parents of the `spared` processes, and theirs. Their traps may remove what those need. */
export function findAncestors(facts: Facts, spared: ReadonlySet<ProcessFacts>): Set<ProcessFacts> {
  const ancestors = new Set(spared);
  for (const process of ancestors) {
    ancestors.add(getParent(facts, process) ?? process).add(findProcess(facts, process.member?.origin) ?? process);
  }
  return ancestors;
}

/** A signal out of turn would cut short a stage of a pipeline, or a SIGTERM handler. */
const needsOrderlyStop = (graph: TargetGraph, process: ProcessFacts): boolean =>
  graph.listInputs(process).length > 0 ||
  (valueOrUndefined(process.signals)?.catchesTerm === true &&
    !hasCategory(process, 'shell') &&
    !hasCategory(process, 'launcher'));

/** Returns a predicate: whether the process group of a target holds one that needs an orderly stop outside its subtree. */
function createSiblingTest(graph: TargetGraph): (process: ProcessFacts) => boolean {
  const countsByGroup = new Map<number, number>();
  const countsBySubtree = new Map<ProcessFacts, number>();
  for (const process of graph.targets.toReversed()) {
    const ownCount = Number(needsOrderlyStop(graph, process));
    const count = ownCount + (countsBySubtree.get(process) ?? 0);
    countsBySubtree.set(process, count);
    countsByGroup.set(process.pgid, ownCount + (countsByGroup.get(process.pgid) ?? 0));
    const parent = graph.getParent(process);
    if (parent?.pgid === process.pgid) countsBySubtree.set(parent, count + (countsBySubtree.get(parent) ?? 0));
  }
  return (process) => countsByGroup.get(process.pgid) !== countsBySubtree.get(process);
}

/** Those of `relays` that could do harm through their process group. `facts.processes` must hold every process of the host. */
export function filterInSharedGroups(
  facts: Facts,
  graph: TargetGraph,
  relays: readonly ProcessFacts[],
  spared: ReadonlySet<ProcessFacts>,
): ProcessFacts[] {
  // A child that a target forked after the scan has no decision yet.
  const isTarget = memoizeOverAncestors<boolean>(
    (process) => [getParent(facts, process)],
    (process, [isParentTarget]) => graph.isTarget(process) || (!spared.has(process) && isParentTarget === true),
  );
  const isWaitingWrapper = (process: ProcessFacts) =>
    facts.owners.some(({ ended, wrapper }) => ended && isSameProcess(wrapper, process));
  const relayGroups = new Set(relays.map(({ pgid }) => pgid));
  const [sharedGroups, wrapperGroups] = [new Set<number>(), new Set<number>()];
  for (const process of facts.processes.values()) {
    if (!relayGroups.has(process.pgid) || process.state === 'exiting' || isTarget(process)) continue;
    (isWaitingWrapper(process) ? wrapperGroups : sharedGroups).add(process.pgid);
  }
  const hasSensitiveSibling = createSiblingTest(graph);
  return relays.filter((relay) => {
    if (sharedGroups.has(relay.pgid)) return true;
    const script = valueOrUndefined(relay.script);
    if (!hasCategory(relay, 'shell') || script?.signalsGroup === false) return false;
    // A wrapper that waits for this reap ignores SIGTERM from its command's processes, but no other signal.
    const reachesWrapper = wrapperGroups.has(relay.pgid) && script?.namesSignal !== false;
    return reachesWrapper || hasSensitiveSibling(relay);
  });
}
