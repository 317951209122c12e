// Determines the requester that a calling process belongs to.

import { getAgentPid } from '../../agents/adapters/table.ts';
import { GleanerError } from '../../common/errors.ts';
import { attributeProcess } from '../../policy/attribution.ts';
import type { OwnerFacts, ProcessFacts } from '../../policy/facts.ts';
import { findMarkerHolder } from '../../policy/markers.ts';
import { getEnvironment, getOwnerId, getProcessKey, type ProcessTable } from '../../policy/tree.ts';
import type { Identity } from '../../process/types.ts';
import type { Engine } from '../../reap/engine.ts';
import { collectOwnership } from '../../reap/ownership-facts.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import type { Requester } from './request-schema.ts';

export interface Caller {
  process: Identity;
  requester: Requester;
  /** The process and its ancestors, nearest first. */
  ancestors: Identity[];
  /** Set if its owner is a `gleaner run`: the keys of that owner's ancestor owners. */
  ancestorOwnerKeys: string[];
}

const toIdentity = ({ pid, start }: Identity): Identity => ({ pid, start });

const toOwnerRequester = (owner: OwnerFacts): Requester => ({ kind: 'owner', key: owner.key, name: getOwnerId(owner) });

const toMarkerRequester = (id: string): Requester => ({ kind: 'marker', key: `marker:${id}`, name: id });

function inferRequester(table: ProcessTable, caller: ProcessFacts, ancestors: readonly ProcessFacts[]): Requester {
  const findAncestor = (pid?: number) => ancestors.slice(1).find((candidate) => candidate.pid === pid);
  const { markers: [id] = [], marker } = getEnvironment(caller) ?? {};
  if (id) {
    const agent = findAncestor(marker ? findMarkerHolder(table, caller)?.pid : getAgentPid(getEnvironment(caller)));
    return { ...toMarkerRequester(id), process: agent && toIdentity(agent) };
  }
  const leader = findAncestor(caller.sid) ?? findAncestor(caller.ppid) ?? caller;
  return {
    kind: 'session',
    key: `session:${getProcessKey(leader)}`,
    name: `pid ${leader.pid}`,
    process: toIdentity(leader),
  };
}

/** `onBehalfOf` is an owner id, sent by a server that requests slots for its agents. */
export async function findCaller(engine: Engine, pid: number, onBehalfOf?: string): Promise<Caller> {
  const snapshot = new ProcessSnapshot(engine);
  const ancestors = await snapshot.withAncestors(await snapshot.loadPids([pid]));
  const [caller] = ancestors;
  if (!caller) throw new GleanerError('refused', `pid ${pid} is gone`);
  const createCaller = (requester: Requester, ancestorOwnerKeys: string[] = []) => ({
    process: toIdentity(caller),
    requester,
    ancestors,
    ancestorOwnerKeys,
  });
  if (onBehalfOf) {
    const named = engine.registry.findById(onBehalfOf);
    return createCaller(named && !named.ended ? toOwnerRequester(named) : toMarkerRequester(onBehalfOf));
  }
  const attributions = attributeProcess(await collectOwnership(snapshot, [caller]), caller);
  // A lease ends with its owner's record, and an inferred owner has none.
  const owner = attributions.find(
    (candidate) => candidate.isProven && !candidate.owner.ended && candidate.owner.source !== 'inferred',
  )?.owner;
  return owner
    ? createCaller(toOwnerRequester(owner), owner.wrapper && owner.ancestorOwnerKeys)
    : createCaller(inferRequester(snapshot, caller, ancestors));
}
