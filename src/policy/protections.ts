// The ordered table of protections. A protection overrides all evidence, in every scope.
import { type Attribution, listProvenAttributions } from './attribution.ts';
import { listListeners, type PeerFinder } from './connections.ts';
import type { Facts, OwnerFacts, ProcessFacts, Scope, Verdict } from './facts.ts';
import { findMarkerHolder } from './markers.ts';
import type { OwnerGraph } from './owner-graph.ts';
import { findServiceJobReason, isSharedService } from './shared-services.ts';
import {
  getEnvironment,
  getOwnerId,
  getParent,
  getProcessKey,
  hasCategory,
  isEnvironmentHidden,
  isSameProcess,
  valueOrUndefined,
} from './tree.ts';
import { defer } from './verdict.ts';

/** The facts of one plan, with the indexes that the protections share. */
export interface ProtectionContext {
  facts: Facts;
  scope: Scope;
  graph: OwnerGraph;
  /** The owner whose end is planned. */
  scopeOwner?: OwnerFacts;
  /** True for `scopeOwner`, and for the nested owners that end with it. */
  isEnding(owner: OwnerFacts): boolean;
  /** True for a process that protections of its own do not extend below: an owner, an init, an owner's ancestor. */
  isBoundary(process: ProcessFacts, owner: OwnerFacts | undefined): boolean;
  listPeers: PeerFinder;
  /** By socket id, the candidates that hold it. */
  socketHolders: ReadonlyMap<number, ProcessFacts[]>;
  /** The shared services among the candidates. */
  services: readonly ProcessFacts[];
  /** By session id, the live owner that leads that session. */
  sessionLeaders: ReadonlyMap<number, OwnerFacts>;
  /** By process key, the owners that were seen to use that server. */
  serverUsers: ReadonlyMap<string, OwnerFacts[]>;
}

export interface Protection {
  rule: string;
  /** Returns the reason to spare `process`, or a deferral if a fact that it needs could not be read. */
  evaluate(context: ProtectionContext, process: ProcessFacts): string | Verdict | undefined;
  /** Also spares what is below the process, down to the next owner. */
  coversDescendants?: boolean;
  /** Also spares its ancestors and the writer of its input, whose end could end it: see dependencies.ts. */
  coversDependencies?: boolean;
}

export const PROTECTIONS: readonly Protection[] = [
  { rule: 'protected', evaluate: evaluateSystemProcess },
  { rule: 'live-owner', evaluate: evaluateOwnerProcess },
  { rule: 'live-owner', evaluate: evaluateLiveAttribution },
  { rule: 'live-owner', evaluate: evaluateLiveSession },
  { rule: 'protected', evaluate: evaluateHerdrPane },
  { rule: 'protected', evaluate: evaluateNamedProcess, coversDescendants: true, coversDependencies: true },
  { rule: 'protected', evaluate: evaluateInfrastructure, coversDescendants: true },
  { rule: 'kept', evaluate: evaluateKeep, coversDescendants: true, coversDependencies: true },
  { rule: 'shared-service', evaluate: evaluateSharedService, coversDescendants: true },
  { rule: 'in-use', evaluate: evaluateClients, coversDescendants: true, coversDependencies: true },
  { rule: 'protected', evaluate: evaluatePaneShell, coversDescendants: true },
  { rule: 'shared-service', evaluate: evaluateServiceJob, coversDescendants: true },
  { rule: 'deferred', evaluate: evaluateMissingFacts, coversDescendants: true, coversDependencies: true },
];

/** The owner from whose point of view `process` is evaluated. */
export const getViewingOwner = ({ scopeOwner, facts }: ProtectionContext, process: ProcessFacts) =>
  scopeOwner ?? listProvenAttributions(facts, process)[0]?.owner;

/** An owner's own use of a server does not protect that server from the owner's reap. */
export const isScopeOwner = ({ scope, isEnding }: ProtectionContext, owner: OwnerFacts | undefined): boolean =>
  owner !== undefined && (isEnding(owner) || (scope.kind === 'detached' && scope.owner === owner));

const isLive = ({ isEnding }: ProtectionContext, owner: OwnerFacts): boolean => !owner.ended && !isEnding(owner);

function evaluateSystemProcess({ facts, scopeOwner }: ProtectionContext, process: ProcessFacts) {
  const key = getProcessKey(process);
  if (process.pid === 1 || process.isKernel) return 'part of the system';
  if (process.uid !== facts.uid) return "another user's process";
  if (facts.selfAndCallerAncestors.has(key)) return facts.selfAndCallerAncestors.get(key);
  if (scopeOwner?.ancestors.some((ancestor) => isSameProcess(ancestor, process))) return 'started the owner';
  const isSubreaper = hasCategory(process, 'init') || facts.subreapers.has(key);
  return isSubreaper && listProvenAttributions(facts, process).length === 0 ? 'adopts orphans' : undefined;
}

function evaluateOwnerProcess({ graph, scopeOwner, isEnding }: ProtectionContext, process: ProcessFacts) {
  const owner = graph.getOwnerAt(process);
  if (!owner || isEnding(owner)) return undefined;
  if (!owner.ended) return `the live ${owner.role} ${getOwnerId(owner)}`;
  const runsAfterBye = scopeOwner && isSameProcess(owner, process) && !owner.wrapper && !owner.ended.includeOwner;
  return runsAfterBye ? `the ${owner.role} ${getOwnerId(owner)}, which still runs` : undefined;
}

function evaluateLiveAttribution(context: ProtectionContext, process: ProcessFacts) {
  const { facts, scope } = context;
  const attributions = listProvenAttributions(facts, process);
  // A live owner's detached processes can be stopped on request.
  const isRequested = ({ owner, isAttached }: Attribution) =>
    !isAttached && (scope.kind === 'processes' || (scope.kind === 'detached' && scope.owner === owner));
  const live = attributions.find(
    (attribution) => isLive(context, attribution.owner) && !isRequested(attribution),
  )?.owner;
  if (live) return `belongs to the live ${live.role} ${getOwnerId(live)}`;
  if (attributions.length > 0 || (scope.kind !== 'checkout' && scope.kind !== 'rules')) return undefined;

  // The agent of another instance or reaper is in none of our records.
  const { marker, instance } = getEnvironment(process) ?? {};
  if (findMarkerHolder(facts, process)) return `carries the marker of ${marker}, which runs`;
  return marker && instance && instance !== facts.instance ? 'belongs to another Gleaner instance' : undefined;
}

/** A session is inherited, never joined, so it identifies the forks of a live owner that have no marker. */
function evaluateLiveSession(context: ProtectionContext, process: ProcessFacts) {
  const { graph, scopeOwner, sessionLeaders } = context;
  const leader = sessionLeaders.get(process.sid);
  if (!scopeOwner || !leader || !isLive(context, leader)) return undefined;
  if (leader.sid === scopeOwner.sid || graph.isNested(scopeOwner, leader)) return undefined;
  return `in the session of the live ${leader.role} ${getOwnerId(leader)}`;
}

function evaluateHerdrPane({ facts, scopeOwner }: ProtectionContext, process: ProcessFacts) {
  // The owner's own process group stays the foreground until the shell takes the terminal back.
  const isInOwnersGroup = process.pgid === scopeOwner?.pgid;
  for (const { paneId, shellPid, foregroundPids } of facts.panes) {
    if (shellPid === process.pid) return `the shell of the live pane ${paneId}`;
    if (foregroundPids.includes(process.pid) && !isInOwnersGroup) return `the foreground of the live pane ${paneId}`;
  }
  const { panes: readError } = facts.readErrors;
  return readError && process.terminal !== 0 && !isInOwnersGroup ? defer(readError) : undefined;
}

function evaluateNamedProcess({ facts }: ProtectionContext, process: ProcessFacts) {
  return (
    facts.protectedServers.get(getProcessKey(process)) ??
    (hasCategory(process, 'configured') ? "named in the config's `protect`" : undefined)
  );
}

function evaluateInfrastructure({ facts }: ProtectionContext, process: ProcessFacts) {
  if (hasCategory(process, 'gleaner-daemon') || hasCategory(process, 'herdr'))
    return `${valueOrUndefined(process.classification)?.label}`;
  if (hasCategory(process, 'shell')) return undefined;
  // The launcher of a server has helpers of its own beside the server, as tsx has esbuild.
  for (const [key, reason] of facts.protectedServers) {
    const server = facts.processes.get(Number.parseInt(key, 10));
    if (server && getProcessKey(server) === key && getParent(facts, server) === process)
      return `the launcher of ${reason}`;
  }
  return undefined;
}

function evaluateKeep(context: ProtectionContext, process: ProcessFacts) {
  if (context.facts.keptKeys.has(getProcessKey(process))) return 'named by `gleaner keep`';
  const isKept = isEnvironmentHidden(process)
    ? getViewingOwner(context, process)?.environment?.kept
    : getEnvironment(process)?.kept;
  return isKept ? 'started with GLEANER_KEEP' : undefined;
}

function evaluateSharedService(_: ProtectionContext, process: ProcessFacts) {
  return isSharedService(process) ? `${valueOrUndefined(process.classification)?.label}` : undefined;
}

/** Covers the clients that are not candidates. Whether a candidate's connection counts is up to dependencies.ts. */
function evaluateClients(context: ProtectionContext, process: ProcessFacts) {
  const { facts, listPeers, socketHolders, serverUsers } = context;
  for (const peer of listPeers(process)) {
    const owner = facts.clients.get(peer);
    if (socketHolders.has(peer) || isScopeOwner(context, owner)) continue;
    return `${owner ? getOwnerId(owner) : 'a client'} is connected to it`;
  }
  const user = serverUsers.get(getProcessKey(process))?.find((owner) => !owner.ended && !isScopeOwner(context, owner));
  return user && `the live ${user.role} ${getOwnerId(user)} has used it`;
}

function evaluatePaneShell(context: ProtectionContext, process: ProcessFacts) {
  const parent = getParent(context.facts, process);
  if (process.terminal === 0 || !parent || !hasCategory(parent, 'multiplexer')) return undefined;
  return context.isBoundary(parent, getViewingOwner(context, process)) ? "a live pane's shell" : undefined;
}

function evaluateServiceJob(context: ProtectionContext, process: ProcessFacts) {
  const owner = getViewingOwner(context, process);
  return owner && findServiceJobReason(process, owner, context.services);
}

function evaluateMissingFacts(context: ProtectionContext, process: ProcessFacts) {
  const { facts } = context;
  const { executable, classification: kind, environment, sockets, streams } = process;
  const readings = { executable, 'command line': kind, environment, sockets, pipes: streams };
  for (const [fact, result] of Object.entries(readings)) {
    if (result?.fault === 'failed') return `cannot read its ${fact}: ${result.code}`;
  }
  if (facts.watchedServers?.has(getProcessKey(process))) return 'it is being watched for clients';
  if (facts.isPartial && mayDependOnUnseenProcess(context, process)) {
    return 'the search for the other processes is not over';
  }
  return (
    facts.readErrors.keptKeys ?? (hasCategory(process, 'javascript') ? facts.readErrors.protectedServers : undefined)
  );
}

function mayDependOnUnseenProcess(context: ProtectionContext, process: ProcessFacts): boolean {
  if (
    listListeners(process).length > 0 ||
    valueOrUndefined(process.streams)?.length ||
    hasCategory(process, 'launcher')
  )
    return true;
  const environment = getEnvironment(process);
  const ownerEnvironment = getViewingOwner(context, process)?.environment;
  const keys = ['multiplexer', 'pane', 'terminalSession', 'codexSession'] as const;
  return !environment || keys.some((key) => environment[key] && environment[key] !== ownerEnvironment?.[key]);
}
