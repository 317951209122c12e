// Whose a process is. Every command gets its answer from `attributeProcess`.
import { createCwdEvidence } from './cwd-rule.ts';
import type { Evidence, OwnerFacts, OwnershipFacts, ProcessFacts } from './facts.ts';
import { type Nesting, OwnerGraph } from './owner-graph.ts';
import {
  findProcess,
  getParent,
  isOlder,
  isSameProcess,
  memoizeOverAncestors,
  sharesOwnerId,
  valueOrUndefined,
} from './tree.ts';

export interface Attribution {
  owner: OwnerFacts;
  /** `self`: the process is the owner or its wrapper. */
  evidence: Evidence | 'self';
  /** An unbroken chain of parents leads from the process to the owner's process. */
  isAttached: boolean;
  /** False if it rests on a working directory alone. That names an owner, but only that owner's end acts on it. */
  isProven: boolean;
}

interface Link {
  owner: OwnerFacts;
  evidence: Evidence;
}

interface Ownership {
  graph: OwnerGraph;
  /** What the process table shows and the records do not. */
  newNestings: Nesting[];
  attribute(process: ProcessFacts): readonly Attribution[];
}

/** One for each `facts` object, which must not change afterwards. */
const ownerships = new WeakMap<OwnershipFacts, Ownership>();

const getOwnership = (facts: OwnershipFacts): Ownership => ownerships.getOrInsertComputed(facts, createOwnership);

/**
 * The owners of `process`, strongest evidence first: the owner that it is, then the innermost owners with proof, then
 * those whose worktree it was orphaned in. There is more than one with proof only if unrelated owners disagree.
 */
export const attributeProcess = (facts: OwnershipFacts, process: ProcessFacts): readonly Attribution[] =>
  getOwnership(facts).attribute(process);

/** The attributions with proof, without `self`: for an owner's own process, those of the owners that started it. */
export const listProvenAttributions = (facts: OwnershipFacts, process: ProcessFacts): Attribution[] =>
  attributeProcess(facts, process).filter(({ evidence, isProven }) => isProven && evidence !== 'self');

export const getOwnerGraph = (facts: OwnershipFacts): OwnerGraph => getOwnership(facts).graph;

export const listNewNestings = (facts: OwnershipFacts): readonly Nesting[] => getOwnership(facts).newNestings;

/** All proof that ties `process` to an owner, in order of rank. */
function listEvidence(
  facts: OwnershipFacts,
  graph: OwnerGraph,
  process: ProcessFacts,
  ofParent: readonly Link[],
): Link[] {
  const { member } = process;
  const links: Link[] = member ? [{ owner: member.owner, evidence: member.rule }] : [];
  // It was created below a nested owner that had not said hello yet.
  const origin = findProcess(facts, member?.origin);
  const originOwner = origin && (graph.getOwnerAt(origin) ?? origin.member?.owner);
  if (member && originOwner && graph.isNested(originOwner, member.owner)) {
    links.push({ owner: originOwner, evidence: 'snapshot' });
  }
  const parent = getParent(facts, process);
  const parentOwner = parent && graph.getOwnerAt(parent);
  if (parentOwner)
    links.push({ owner: parentOwner, evidence: isSameProcess(parentOwner, parent) ? 'snapshot' : 'contained' });
  for (const owner of graph.resolveMarkers(process)) links.push({ owner, evidence: 'marker' });
  for (const owner of graph.listInControlGroup(valueOrUndefined(process.controlGroup)?.path)) {
    links.push({ owner, evidence: 'contained' });
  }
  for (const { owner } of ofParent) links.push({ owner, evidence: 'child' });
  return links;
}

/** For each process, the best proof for each of its innermost owners. */
function createProofFinder(facts: OwnershipFacts, graph: OwnerGraph): (process: ProcessFacts) => readonly Link[] {
  return memoizeOverAncestors<readonly Link[]>(
    (process) => [getParent(facts, process)],
    (process, [ofParent = []]) => {
      const links = listEvidence(facts, graph, process, ofParent).filter(
        ({ owner }) => !isSameProcess(owner, process) && !isSameProcess(owner.wrapper, process),
      );
      const isFirst = ({ owner }: Link, index: number) => links.findIndex((link) => link.owner === owner) === index;
      const isInnermost = ({ owner }: Link) => !links.some((link) => graph.isInside(link.owner, owner));
      return links.filter((link, index) => isFirst(link, index) && isInnermost(link));
    },
  );
}

/** A hello can come before the tick that would have shown who started the sender. Its process still shows that. */
function findNewNestings(
  facts: OwnershipFacts,
  graph: OwnerGraph,
  listProof: (process: ProcessFacts) => readonly Link[],
) {
  const listOwnersAtOrAbove = memoizeOverAncestors<readonly OwnerFacts[]>(
    (process) => [getParent(facts, process)],
    (process, [above = []]) => {
      // A working directory is too weak to end a live owner by.
      const links = listProof(process).filter(({ evidence }) => evidence !== 'cwd' && evidence !== 'child');
      return links.length === 0 ? above : [...new Set([...above, ...links.map(({ owner }) => owner)])];
    },
  );
  return facts.owners.flatMap((child) => {
    const process = findProcess(facts, child) ?? findProcess(facts, child.wrapper);
    return (process ? listOwnersAtOrAbove(process) : [])
      .filter((parent) => isOlder(parent, child) && !sharesOwnerId(parent, child) && !graph.isNested(child, parent))
      .map((parent) => ({ child, parent }));
  });
}

function createOwnership(facts: OwnershipFacts): Ownership {
  const recordedGraph = new OwnerGraph(facts.owners);
  const listRecordedProof = createProofFinder(facts, recordedGraph);
  const newNestings = findNewNestings(facts, recordedGraph, listRecordedProof);
  const graph = newNestings.length > 0 ? new OwnerGraph(facts.owners, newNestings) : recordedGraph;
  const listProof = graph === recordedGraph ? listRecordedProof : createProofFinder(facts, graph);
  const listCwdOwners = createCwdEvidence(facts, graph);
  const listParent = (process: ProcessFacts) => [getParent(facts, process)];

  const listOwnersAbove = memoizeOverAncestors<readonly OwnerFacts[]>(listParent, (process, [above = []]) => {
    const parent = getParent(facts, process);
    const owner = parent && graph.getOwnerAt(parent);
    return owner && isSameProcess(owner, parent) ? [...above, owner] : above;
  });

  const attribute = memoizeOverAncestors<readonly Attribution[]>(listParent, (process, [ofParent = []]) => {
    const self = graph.getOwnerAt(process);
    const proof = listProof(process);
    const attributions: Attribution[] = self
      ? [{ owner: self, evidence: 'self', isAttached: false, isProven: true }]
      : [];
    for (const link of proof) {
      attributions.push({ ...link, isAttached: listOwnersAbove(process).includes(link.owner), isProven: true });
    }
    if (self) return attributions;
    const guesses: Link[] = [
      ...listCwdOwners(process).map((owner) => ({ owner, evidence: 'cwd' as const })),
      ...ofParent.filter(({ isProven }) => !isProven).map(({ owner }) => ({ owner, evidence: 'child' as const })),
    ];
    // Only proof for the owners around an owner leaves room for a guess at that owner.
    for (const guess of guesses.filter(({ owner }) => proof.every((link) => graph.isNested(owner, link.owner)))) {
      attributions.push({ ...guess, isAttached: false, isProven: false });
    }
    return attributions;
  });
  return { graph, newNestings, attribute };
}
