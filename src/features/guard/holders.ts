// Finds the processes that use a directory, and the remediation step for each.

import { forEachYielding } from '../../common/async.ts';
import { formatCorruptionError } from '../../owners/store-reader.ts';
import { attributeProcess, getOwnerGraph } from '../../policy/attribution.ts';
import type { Facts, OwnershipFacts, ProcessFacts } from '../../policy/facts.ts';
import { isSharedService } from '../../policy/shared-services.ts';
import {
  getEnvironment,
  getOwnerId,
  getParent,
  getProcessKey,
  getProgram,
  hasCategory,
  hasCwdWithin,
  isWithin,
  memoizeOverAncestors,
  valueOrUndefined,
} from '../../policy/tree.ts';
import { getAgeSeconds } from '../../process/system.ts';
import { createReapHistory, scanAndPlan } from '../../reap/collect-facts.ts';
import type { Engine } from '../../reap/engine.ts';
import { collectOwnership } from '../../reap/ownership-facts.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import { type Caller, findExemptProcesses, isIdleShell, type PaneListing, readRelevantPanes } from './exempt.ts';
import { chooseSteps, formatStep, type HolderFacts, listSteps } from './remediation.ts';

export interface Holder {
  pid: number;
  program: string;
  cpuSeconds: number;
  ageSeconds: number;
  /** Its owner's id, or a marker with no owner record. */
  owner?: string;
  ownerState: 'live' | 'ended' | 'unknown' | 'unmarked';
  /** False for a shared service that only happens to have been started there. */
  blocks: boolean;
  /** The remediation step. Set only if `blocks` is true. */
  next?: string;
}

export interface Holders {
  /** The real path. */
  path: string;
  /** Some holder blocks a removal. */
  held: boolean;
  holders: Holder[];
  /** The remediation steps, in order. */
  steps: string[];
  /** The number of processes whose cwd this user cannot read. */
  unreadable: number;
  /** What could not be checked. The directory may be in use even if `held` is false. */
  unchecked?: string;
}

/** The engine of a service or a command. `damage` is set if the store is corrupt, so live owners may be missing. */
export interface HolderContext {
  engine: Engine;
  damage?: string;
}

function createIncidentalPredicate(facts: Facts, ownership: OwnershipFacts) {
  return memoizeOverAncestors<boolean>(
    (process) => [getParent(facts, process)].filter((parent) => parent && getProgram(parent) === getProgram(process)),
    (process, [isHelper]) => {
      if (hasCategory(process, 'editor') || getOwnerGraph(ownership).getOwnerAt(process)) return false;
      if (isHelper || facts.protectedServers.has(getProcessKey(process))) return true;
      // On a terminal it is the client of the same name, such as `bazel build`.
      const isClient =
        hasCategory(process, 'service') && !hasCategory(process, 'multiplexer') && process.terminal !== 0;
      return (isSharedService(process) && !isClient) || hasCategory(process, 'gleaner-daemon');
    },
  );
}

function getHolderOwnership(process: ProcessFacts, ownership: OwnershipFacts): Pick<Holder, 'owner' | 'ownerState'> {
  const owner = attributeProcess(ownership, process)[0]?.owner;
  if (owner?.source === 'inferred') return { owner: getOwnerId(owner), ownerState: 'unknown' };
  if (owner) return { owner: getOwnerId(owner), ownerState: owner.ended ? 'ended' : 'live' };
  const markers = getEnvironment(process)?.markers;
  if (markers?.[0]) return { owner: markers[0], ownerState: 'unknown' };
  return { ownerState: markers ? 'unmarked' : 'unknown' };
}

/** Collects the facts for all directories at once, so that Herdr is queried only once. */
async function collectHolderFacts(
  snapshot: ProcessSnapshot,
  nonExempt: ProcessFacts[],
  caller: Caller,
): Promise<HolderFacts & PaneListing> {
  await snapshot.readFacts(nonExempt, 'classification', 'usage');
  await snapshot.filterOrphans(nonExempt);
  const scope = { kind: 'processes', named: nonExempt } as const;
  const selector = { label: { reason: 'holders' }, select: async () => ({ scope, candidates: nonExempt }) };
  const [{ facts, decisions }, paneListing] = await Promise.all([
    scanAndPlan(
      snapshot.engine,
      selector,
      { isAdvisory: true, previousCandidates: [], history: createReapHistory() },
      snapshot,
    ),
    readRelevantPanes(nonExempt, caller),
  ]);
  const decisionsByPid = new Map(decisions.map((decision) => [decision.pid, decision]));
  return {
    ...paneListing,
    facts,
    ownership: await collectOwnership(snapshot, nonExempt),
    decisionsByPid,
    caller,
  };
}

async function classifyHolders(path: string, nonExempt: ProcessFacts[], holderFacts: HolderFacts & PaneListing) {
  const { facts, ownership, panes, readError } = holderFacts;
  const candidates = nonExempt.filter(
    (candidate) => candidate.executable?.fault !== 'gone' && !isIdleShell(candidate, path, panes),
  );
  const isIncidental = createIncidentalPredicate(facts, ownership);
  const blocking: ProcessFacts[] = [];
  await forEachYielding(candidates, (process) => isIncidental(process) || blocking.push(process));
  const steps = await chooseSteps(blocking, path, { ...holderFacts, facts: { ...facts, candidates } });

  const holders: Holder[] = [];
  await forEachYielding(candidates, (process) => {
    const step = steps.get(process);
    holders.push({
      pid: process.pid,
      program: getProgram(process),
      cpuSeconds: valueOrUndefined(process.usage)?.cpuSeconds ?? 0,
      ageSeconds: Math.round(getAgeSeconds(process.start) * 100) / 100,
      ...getHolderOwnership(process, ownership),
      blocks: step !== undefined,
      ...(step && { next: formatStep(step, [process.pid]) }),
    });
  });
  // If Herdr's panes could not be read, any blocking shell may be an idle pane shell.
  const unverifiedCount = readError ? blocking.filter((process) => hasCategory(process, 'shell')).length : 0;
  const held = blocking.length > unverifiedCount;
  return { held, holders, steps: await listSteps(steps), ...(unverifiedCount > 0 && { unchecked: readError }) };
}

/** The holders of each of `paths`, which must be real paths, from one scan of the working directories. */
export async function findHolders(
  { engine, damage }: HolderContext,
  paths: string[],
  caller: Caller,
): Promise<Holders[]> {
  const snapshot = new ProcessSnapshot(engine);
  const { processes, hidden } = await snapshot.findByCwd(paths);
  const listOwnersWithin = (path: string) =>
    engine.registry.liveOwners.filter(({ worktree }) => worktree && isWithin(worktree.path, path));
  const owners = await snapshot.loadIdentities(paths.flatMap(listOwnersWithin));
  const found = [...new Set([...owners, ...processes])].sort((left, right) => left.pid - right.pid);
  const exempt = await findExemptProcesses(snapshot, found, caller);
  const nonExempt = found.filter((candidate) => !exempt.has(candidate));
  const holderFacts = nonExempt.length > 0 ? await collectHolderFacts(snapshot, nonExempt, caller) : undefined;

  const results: Holders[] = [];
  for (const path of paths) {
    const ownerPids = new Set(listOwnersWithin(path).map(({ pid }) => pid));
    // A process whose cwd could not be read again may still be in `path`.
    const pathProcesses = nonExempt.filter(
      (candidate) => hasCwdWithin(candidate, path) || ownerPids.has(candidate.pid) || candidate.cwd?.fault === 'failed',
    );
    const classification = holderFacts
      ? await classifyHolders(path, pathProcesses, holderFacts)
      : { held: false, holders: [], steps: [] };
    const unchecked = damage && formatCorruptionError(damage);
    results.push({ path, ...(unchecked && { unchecked }), ...classification, unreadable: hidden });
  }
  return results;
}
