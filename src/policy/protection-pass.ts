// Applies the table of protections to a process tree.
import { getOwnerGraph, listProvenAttributions } from './attribution.ts';
import { createPeerFinder } from './connections.ts';
import type { Facts, OwnerFacts, ProcessFacts, Scope, Verdict } from './facts.ts';
import { getViewingOwner, PROTECTIONS, type ProtectionContext } from './protections.ts';
import { isFromAnotherPane, isSharedService } from './shared-services.ts';
import {
  findProcess,
  getParent,
  getProcessKey,
  getProgram,
  hasCategory,
  indexBy,
  isSameProcess,
  memoizeOverAncestors,
  valueOrUndefined,
} from './tree.ts';
import { isDeferred, spare } from './verdict.ts';

/** A verdict with what its protection says of the processes around. */
export interface Ruling extends Verdict {
  coversDependencies?: boolean;
}

export interface Protections {
  context: ProtectionContext;
  /** The first protection that applies to `process` or covers it from above. A deferral comes last. */
  evaluate(process: ProcessFacts): Ruling | undefined;
}

const DIRECT = PROTECTIONS.filter(({ coversDescendants }) => !coversDescendants);
const INHERITED = PROTECTIONS.filter(({ coversDescendants }) => coversDescendants);

function evaluateRows(rows: typeof PROTECTIONS, context: ProtectionContext, process: ProcessFacts): Ruling | undefined {
  let deferral: Ruling | undefined;
  for (const { rule, evaluate, coversDependencies } of rows) {
    const result = evaluate(context, process);
    if (!result) continue;
    const ruling = { ...(typeof result === 'string' ? spare(rule, result) : result), coversDependencies };
    if (!isDeferred(ruling)) return ruling;
    deferral ??= ruling;
  }
  return deferral;
}

function createContext(facts: Facts, scope: Scope, ending: ReadonlySet<OwnerFacts>): ProtectionContext {
  const graph = getOwnerGraph(facts);
  const { candidates, owners } = facts;
  return {
    facts,
    scope,
    graph,
    scopeOwner: scope.kind === 'owner' ? scope.owner : undefined,
    isEnding: (owner) => ending.has(owner),
    isBoundary(process, owner) {
      // A subreaper is above orphans only by accident.
      if (process.pid === 1 || hasCategory(process, 'init')) return true;
      if (
        owner &&
        (isSameProcess(owner, process) || owner.ancestors.some((ancestor) => isSameProcess(ancestor, process)))
      )
        return true;
      const self = graph.getOwnerAt(process);
      return self !== undefined && !(owner && self !== owner && ending.has(self));
    },
    listPeers: createPeerFinder(facts),
    socketHolders: indexBy(candidates, ({ sockets }) => valueOrUndefined(sockets)?.map(({ id }) => id) ?? []),
    services: candidates.filter(isSharedService),
    sessionLeaders: new Map(
      owners.filter((owner) => !owner.ended && owner.sid === owner.pid).map((owner) => [owner.sid, owner]),
    ),
    serverUsers: indexBy(owners, ({ usedServers = [] }) => usedServers),
  };
}

/** The owners whose end the plan is about. A nested one is left if a protection covers it or a process in between. */
function listEndingOwners(facts: Facts, scope: Scope): Set<OwnerFacts> {
  if (scope.kind !== 'owner') return new Set();
  const root = scope.owner;
  if (root.role !== 'worker' && !scope.explicit) return new Set([root]);
  const outsideKeys = new Set([root, ...root.ancestors].map(getProcessKey));
  let context: ProtectionContext | undefined;
  return getOwnerGraph(facts).listEndingWith(root, (owner, ending) => {
    if (isFromAnotherPane(owner.environment, root)) return true;
    return [owner, ...owner.ancestors].some((identity) => {
      const process = outsideKeys.has(getProcessKey(identity)) ? undefined : findProcess(facts, identity);
      context ??= createContext(facts, scope, ending);
      return process && evaluateRows(INHERITED, context, process);
    });
  });
}

/** Finds the nearest protection at or above a process, as seen from the tree of `owner`. */
function createInheritance(context: ProtectionContext, owner: OwnerFacts | undefined) {
  const { facts } = context;
  const listSources = (process: ProcessFacts) => {
    // An orphan is still in the session of the pane that it came from.
    const leader = process.sid === owner?.sid ? undefined : facts.processes.get(process.sid);
    const isInTree =
      leader && leader !== process && leader.start <= process.start && listProvenAttributions(facts, leader).length > 0;
    const sources = [
      getParent(facts, process),
      findProcess(facts, process.member?.origin),
      isInTree ? leader : undefined,
    ];
    return sources.filter((source) => source && !context.isBoundary(source, owner));
  };
  return memoizeOverAncestors<{ ruling: Ruling; source: ProcessFacts } | undefined>(listSources, (process, above) => {
    const ruling = evaluateRows(INHERITED, context, process);
    const all = [ruling && { ruling, source: process }, ...above].filter((entry) => entry !== undefined);
    return all.find((entry) => !isDeferred(entry.ruling)) ?? all[0];
  });
}

export function createProtections(facts: Facts, scope: Scope): Protections {
  const context = createContext(facts, scope, listEndingOwners(facts, scope));
  const inheritances = new Map<OwnerFacts | undefined, ReturnType<typeof createInheritance>>();

  function evaluateInherited(process: ProcessFacts): Ruling | undefined {
    const owner = getViewingOwner(context, process);
    const found = inheritances.getOrInsertComputed(owner, () => createInheritance(context, owner))(process);
    if (!found || found.source === process) return found?.ruling;
    const { ruling, source } = found;
    return { ...ruling, reason: `below ${getProgram(source)} (${source.pid}): ${ruling.reason}` };
  }

  return {
    context,
    evaluate(process) {
      const direct = evaluateRows(DIRECT, context, process);
      if (direct && !isDeferred(direct)) return direct;
      const ruling = evaluateInherited(process);
      return ruling && !isDeferred(ruling) ? ruling : (direct ?? ruling);
    },
  };
}
