// One scan: a selector picks the candidates, the facts that the planner needs are read, and the plan is made.

import { filterYielding, forEachYielding } from '../common/async.ts';
import { readServerProcesses } from '../integrations/straw-boss.ts';
import { readKeeps } from '../owners/keep-records.ts';
import type { Decision, Facts, ProcessFacts, ReapHistory, Scope } from '../policy/facts.ts';
import { getMarkerPid } from '../policy/markers.ts';
import { planInSteps } from '../policy/plan.ts';
import { getEnvironment, getParent, getProcessKey, hasCategory, indexBy } from '../policy/tree.ts';
import { computeDigest } from '../process/details.ts';
import { getKernelTime, getOwnUid, matchesStartTime } from '../process/system.ts';
import type { Identity } from '../process/types.ts';
import { findClients } from './clients.ts';
import type { Engine } from './engine.ts';
import { inferRunOwners, readEvidence, readPaneFacts } from './ownership-facts.ts';
import type { OrphanFilter } from './signaller.ts';
import { ProcessSnapshot } from './snapshot.ts';

/** Which processes one scan reads. */
export interface ScanRange {
  /** Searches the processes from this start time on; 0 for all. If undefined, reads only the tracked processes. */
  since?: number;
  /** Nothing is signalled on this plan, so it need not wait for the processes that only a search would find. */
  isAdvisory?: boolean;
  /** The processes that earlier scans of the same reap decided on. */
  previousCandidates: readonly Identity[];
  history: ReapHistory;
  /** Receives the plan. If it resolves with revised facts, those are planned instead. */
  review?(scan: ScanResult, scope: Scope): Promise<Facts | undefined>;
}

export interface Selection {
  scope: Scope;
  /** Their descendants are added by `collectFacts`. */
  candidates: readonly ProcessFacts[];
  worktrees?: Facts['worktrees'];
  /** Herdr's panes matter even if no candidate has a terminal. */
  needsPanes?: boolean;
}

/** Selects the candidates of a reap or a dry run. */
export interface CandidateSelector {
  /** Names the reap in the report and the log. */
  label: { owner?: string; checkout?: string; reason: string };
  /** Called for every scan. */
  select(snapshot: ProcessSnapshot, range: ScanRange): Promise<Selection>;
  /** Called before each search. Returns the start time from which processes must be searched again, for new markers. */
  getRescanStart?(): number;
  /** The process that requested the reap, if it is not this one. */
  caller?: Identity;
  /** Whether to signal the candidates that are known without a search first. */
  shouldSignalBeforeSearch?(): Promise<boolean>;
  /** A target is signalled only if its cwd is still the one that the plan saw. */
  checksCwd?: boolean;
  /** Describes the new orphans that the fork-loop scan looks for. */
  createOrphanFilter?(): OrphanFilter;
  /** Stores the start time from which the fork-loop scan sends SIGSTOP, so that a restarted reap can send SIGCONT. */
  suspension?: { readonly since?: number; record(since: number | undefined): Promise<void> };
  /** Called with each scan that is acted on, so never in a dry run. */
  onScan?(scan: ScanResult): Promise<void>;
}

export interface ScanResult {
  /** The kernel time at which the scan began. No older process was missed. */
  startTime: number;
  snapshot: ProcessSnapshot;
  facts: Facts;
  decisions: Decision[];
}

export const createReapHistory = (): ReapHistory => ({
  belowTargetKeys: new Set(),
  targetGroups: new Set(),
  targetParents: new Set(),
  forkWindows: [],
});

async function findSelfAndCallerAncestors(snapshot: ProcessSnapshot, caller?: Identity): Promise<Map<string, string>> {
  const selfAndCallerAncestors = new Map<string, string>();
  const chains = [
    { description: 'the caller', processes: await snapshot.loadIdentities(caller ? [caller] : []) },
    { description: 'the reaper', processes: await snapshot.loadPids([process.pid]) },
  ];
  for (const { description, processes } of chains) {
    for (const ancestor of await snapshot.withAncestors(processes)) {
      selfAndCallerAncestors.set(
        getProcessKey(ancestor),
        ancestor === processes[0] ? description : `an ancestor of ${description}`,
      );
    }
  }
  return selfAndCallerAncestors;
}

/** By process key, with the reason: the servers of Straw Boss and pi-intercom, which are always protected. */
export async function findServers(
  snapshot: ProcessSnapshot,
): Promise<{ servers: Map<string, string>; unreadable?: string }> {
  const { processes, unreadable } = await readServerProcesses(process.env);
  const servers = new Map<string, string>();
  for (const { pid, started } of processes) {
    const [server] = await snapshot.loadPids([pid]);
    if (!server || (started && matchesStartTime(server.start, started) === false)) continue;
    servers.set(getProcessKey(server), started ? 'an `sb` server' : 'a server of pi-intercom or `sb`');
  }
  return { servers, unreadable };
}

/** The unregistered runs among `lineage`, except a wrapper that is a candidate or an ancestor of the scope's owner. */
function findOtherRuns(
  snapshot: ProcessSnapshot,
  lineage: readonly ProcessFacts[],
  candidates: readonly ProcessFacts[],
  scope: Scope,
) {
  const own = new Set(('owner' in scope ? scope.owner.ancestors : []).map(getProcessKey));
  const wrappers = lineage.filter(
    (process) => hasCategory(process, 'wrapper') && !own.has(getProcessKey(process)) && !candidates.includes(process),
  );
  return inferRunOwners(snapshot, wrappers);
}

/** Whether a script survives the end of one of its jobs matters only if it has several. */
async function readScriptJobs(snapshot: ProcessSnapshot, candidates: readonly ProcessFacts[]): Promise<void> {
  const jobs = await filterYielding(candidates, (process) => hasCategory(getParent(snapshot, process), 'shell'));
  const scripts = [...indexBy(jobs, (process) => [getParent(snapshot, process)])].filter(
    ([, siblings]) => siblings.length > 1,
  );
  await Promise.all([
    snapshot.readFacts(
      scripts.map(([shell]) => shell),
      'script',
    ),
    snapshot.readFacts(
      scripts.flatMap(([shell, siblings]) => [shell, ...siblings]),
      'signals',
    ),
  ]);
}

async function collectFacts(
  snapshot: ProcessSnapshot,
  selector: CandidateSelector,
  range: ScanRange,
): Promise<{ facts: Facts; scope: Scope }> {
  const { engine } = snapshot;
  const { history } = range;
  const selection = await selector.select(snapshot, range);
  const { scope, worktrees, candidates: selected } = selection;
  const roots = [...selected, ...(await snapshot.loadIdentities(range.previousCandidates))];
  const oldest = roots.reduce((start, process) => Math.min(start, process.start), Number.MAX_SAFE_INTEGER);
  const pool = range.since === undefined ? [] : await snapshot.listStartedSince(range.since || oldest);
  const inTargetsGroups = await snapshot.filterAdopted(
    await filterYielding(pool, ({ pgid }) => history.targetGroups.has(pgid)),
  );
  const candidates = await snapshot.withDescendants([...roots, ...inTargetsGroups], pool);

  // Before the owners are listed: an embedding host may have spawned one of the candidates a moment ago.
  const protectedPids = candidates.length > 0 ? await engine.protect() : [];
  const uid = getOwnUid();
  const { subreapers } = snapshot;
  const owners = [...new Set([...engine.registry.owners, ...('owner' in scope ? [scope.owner] : [])])];
  const emptyFacts = {
    selfAndCallerAncestors: new Map(),
    protectedServers: new Map(),
    keptKeys: new Set<string>(),
    panes: [],
    clients: new Map(),
  };
  const base = { uid, candidates, processes: snapshot.processes, owners, subreapers, history, worktrees };
  if (candidates.length === 0) return { scope, facts: { ...base, ...emptyFacts, instance: 0, readErrors: {} } };

  const leaders = await snapshot.loadPids(candidates.flatMap(({ sid, pgid }) => [sid, pgid]));
  const lineage = await snapshot.withAncestors([...candidates, ...leaders]);
  const needsPanes = selection.needsPanes || candidates.some(({ terminal }) => terminal !== 0);
  const [panes, servers, keeps, selfAndCallerAncestors, clients] = await Promise.all([
    needsPanes ? readPaneFacts(snapshot) : undefined,
    findServers(snapshot),
    readKeeps(engine.stateDirs),
    findSelfAndCallerAncestors(snapshot, selector.caller),
    findClients(snapshot, candidates, 'owner' in scope ? scope.owner : undefined),
    readEvidence(snapshot, lineage),
    snapshot.readFacts(lineage, 'classification'),
    snapshot.readFacts(candidates, 'cwd', 'streams'),
  ]);
  const markers = new Set<string | undefined>();
  await forEachYielding(candidates, (process) => markers.add(getEnvironment(process)?.marker));
  const markerHolders = await snapshot.loadPids([...markers].map(getMarkerPid));
  await Promise.all([
    snapshot.readFacts(markerHolders, 'classification', 'environment'),
    readScriptJobs(snapshot, candidates),
  ]);
  for (const server of await snapshot.loadPids(protectedPids))
    servers.servers.set(getProcessKey(server), 'protected by the host');

  const facts: Facts = {
    ...base,
    owners: [...base.owners, ...(await findOtherRuns(snapshot, lineage, candidates, scope))],
    isPartial: range.since === undefined && !range.isAdvisory,
    selfAndCallerAncestors,
    protectedServers: servers.servers,
    keptKeys: new Set(keeps.until.keys()),
    panes: panes?.panes ?? [],
    clients,
    instance: computeDigest(process.env.GLEANER_HOME),
    readErrors: {
      panes: panes?.unreadable,
      protectedServers: servers.unreadable,
      keptKeys: keeps.unreadable,
    },
  };
  return { facts, scope };
}

/** Collects the facts and plans. Sends no signal. Without `range`, it searches all processes. */
export async function scanAndPlan(
  engine: Engine,
  selector: CandidateSelector,
  range?: ScanRange,
  snapshot = new ProcessSnapshot(engine),
): Promise<ScanResult> {
  const startTime = getKernelTime();
  await engine.tracker.updateParentage();
  const { facts, scope } = await collectFacts(
    snapshot,
    selector,
    range ?? { since: 0, previousCandidates: [], history: createReapHistory() },
  );
  const createPlan = async (facts: Facts): Promise<ScanResult> => {
    const decisions: Decision[] = [];
    await forEachYielding(planInSteps(facts, scope), (decision) => decision && decisions.push(decision));
    return { startTime, snapshot, facts, decisions };
  };
  const result = await createPlan(facts);
  const revisedFacts = await range?.review?.(result, scope);
  return revisedFacts ? createPlan(revisedFacts) : result;
}
