// The engine's requests. The same code serves the daemon and a command that runs without one.

import { GleanerError } from '../common/errors.ts';
import { toPrintable } from '../common/text.ts';
import { addKeep, removeKeep } from '../owners/keep-records.ts';
import { type OwnerInfo, toOwnerInfo } from '../owners/metadata.ts';
import type { Owner } from '../owners/owner.ts';
import { attributeProcess } from '../policy/attribution.ts';
import { isFromAnotherPane } from '../policy/shared-services.ts';
import { getEnvironment } from '../policy/tree.ts';
import type { CandidateSelector } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { createOwnerSelector } from './owner-selector.ts';
import { collectOwnership } from './ownership-facts.ts';
import { logReport, type ReapReport } from './report.ts';
import { createDetachedSelector, createProcessSelector, createWorktreeSelector } from './selectors.ts';
import { ProcessSnapshot } from './snapshot.ts';
import { runReap } from './terminate.ts';
import { requireOwnProcess } from './validate-owner.ts';

/** Give one of `owner`, `checkout`, `pids` and `mine`. */
export interface ReapRequest {
  /** The id of an ended owner. */
  owner?: string;
  /** A linked worktree, present or removed. */
  checkout?: string;
  pids?: readonly number[];
  /** The detached leftovers of the agent that the caller runs in. */
  mine?: boolean;
  dryRun?: boolean;
  /** Milliseconds from SIGTERM to SIGKILL. */
  grace?: number;
  /** Where to ask git about a removed worktree. */
  cwd?: string;
}

export async function listOwners(engine: Engine): Promise<OwnerInfo[]> {
  const { registry, tracker } = engine;
  await tracker.tick();
  // A tick is slow to notice exits, so check each tracked process.
  const snapshot = new ProcessSnapshot(engine);
  await snapshot.loadIdentities(registry.owners.flatMap(({ members }) => [...members]));
  registry.recordObservations(snapshot);
  return registry.owners.map(toOwnerInfo);
}

function requireEndedOwner({ registry }: Engine, id: string): Owner {
  const owner = registry.findById(id);
  if (!owner) {
    const why = 'it never registered, or has ended and left nothing. `gleaner procs` lists the owners';
    throw new GleanerError('refused', `no owner has the id ${toPrintable(id)}: ${why}`);
  }
  if (owner.ended) return owner;
  const advice = 'End it first, or stop its detached leftovers by pid: `gleaner status` shows them';
  throw new GleanerError('refused', `${id} is live (pid ${owner.pid}). ${advice}`);
}

async function findCallerOwner(engine: Engine, pid: number): Promise<Owner> {
  const snapshot = new ProcessSnapshot(engine);
  const [caller] = await snapshot.loadPids([pid]);
  const attributions = caller ? attributeProcess(await collectOwnership(snapshot, [caller]), caller) : [];
  const owner = attributions.find(({ isProven }) => isProven)?.owner as Owner | undefined;
  // Anyone can open a pane in a multiplexer that an agent has started.
  if (owner && caller && !isFromAnotherPane(getEnvironment(caller), owner)) return owner;
  throw new GleanerError(
    'refused',
    'this does not run inside a registered agent. Name the processes: gleaner reap PID…',
  );
}

async function createSelector(engine: Engine, request: ReapRequest, callerPid: number): Promise<CandidateSelector> {
  const { owner, checkout, pids, mine, cwd = '/' } = request;
  if ([owner, checkout, pids, mine || undefined].filter((value) => value !== undefined).length !== 1) {
    throw new GleanerError('usage', 'name one thing to reap: an owner, a checkout, pids or mine');
  }
  if (owner !== undefined) return createOwnerSelector(engine, requireEndedOwner(engine, owner), { explicit: true });
  if (checkout !== undefined) return createWorktreeSelector(engine, checkout, cwd);
  if (mine) return createDetachedSelector(await findCallerOwner(engine, callerPid));
  const named = await new ProcessSnapshot(engine).loadPids(pids ?? []);
  const missing = pids?.find((pid) => !named.some((process) => process.pid === pid));
  if (missing !== undefined && named.length === 0) throw new GleanerError('refused', `no process has pid ${missing}`);
  return createProcessSelector(named);
}

/** `callerPid` and its ancestors are protected. */
export async function executeReap(
  engine: Engine,
  request: ReapRequest,
  callerPid: number,
  abort?: AbortSignal,
): Promise<ReapReport> {
  const [caller] = callerPid === process.pid ? [] : await new ProcessSnapshot(engine).loadPids([callerPid]);
  const selector = { ...(await createSelector(engine, request, callerPid)), caller };
  const report = await runReap(engine, selector, { abort, dryRun: request.dryRun, grace: request.grace });
  if (!request.dryRun) logReport(engine.log, report);
  return report;
}

/** Spares `pid` and its descendants, for `forMs` or without limit. */
export const keepProcess = (stateDir: string, pid: number, forMs?: number): Promise<void> =>
  addKeep(stateDir, requireOwnProcess(pid), forMs === undefined ? undefined : Date.now() + forMs);

/** Resolves with false if `pid` was not kept. */
export const releaseProcess = (stateDir: string, pid: number): Promise<boolean> =>
  removeKeep(stateDir, requireOwnProcess(pid));
