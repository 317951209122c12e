// Read-only access to the engine for the watch, which must not import code that sends signals.

import type { Scan, Sources } from '../../features/watch/sources.ts';
import { findWorktree } from '../../integrations/worktree.ts';
import { readKeeps } from '../../owners/keep-records.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { findProcess, getParent, isSameProcess, memoizeOverAncestors, valueOrUndefined } from '../../policy/tree.ts';
import { getOwnUid } from '../../process/system.ts';
import { findBusyPids } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import { createReapHistory, scanAndPlan } from '../../reap/collect-facts.ts';
import type { Engine } from '../../reap/engine.ts';
import { createProcessSelector } from '../../reap/selectors.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';

/** Maps each process to its worktree. Any removed cwd counts, because it no longer shows whether it was a worktree. */
async function findWorktreePaths(processes: readonly ProcessFacts[]): Promise<Map<ProcessFacts, string>> {
  const worktrees = new Map<string, string | undefined>();
  const worktreePaths = new Map<ProcessFacts, string>();
  for (const process of processes) {
    const cwd = valueOrUndefined(process.cwd);
    if (!cwd) continue;
    if (!cwd.removed && !worktrees.has(cwd.path)) {
      worktrees.set(cwd.path, (await findWorktree(cwd.path).catch(() => undefined))?.path);
    }
    const worktreePath = cwd.removed ? cwd.path : worktrees.get(cwd.path);
    if (worktreePath) worktreePaths.set(process, worktreePath);
  }
  return worktreePaths;
}

async function findOrphans(engine: Engine, minCpuSeconds: number): Promise<Scan> {
  const { registry } = engine;
  const snapshot = new ProcessSnapshot(engine);
  const { size, pids } = await findBusyPids(minCpuSeconds);
  const uid = getOwnUid();
  const selfAndAncestors = new Set(await snapshot.withAncestors(await snapshot.loadPids([process.pid])));
  const isUnowned = (candidate: ProcessFacts) =>
    candidate.uid === uid &&
    !candidate.isKernel &&
    !candidate.member &&
    !registry.getOwnerAt(candidate) &&
    !selfAndAncestors.has(candidate);
  const busy = (await snapshot.loadPids(pids)).filter(isUnowned);
  const lineage = (await snapshot.withAncestors(busy)).filter(isUnowned);
  await snapshot.readFacts(lineage, 'cwd');
  const worktreePaths = await findWorktreePaths(lineage);
  const orphans = new Set(await snapshot.filterOrphans([...worktreePaths.keys()]));
  // A process with a terminal is interactive, even below an orphan such as a tmux server.
  const isDetached = memoizeOverAncestors<boolean>(
    (process) => (worktreePaths.has(process) && process.terminal === 0 ? [getParent(snapshot, process)] : []),
    (process, [isParentDetached]) => orphans.has(process) || isParentDetached === true,
  );
  const found = busy
    .filter(isDetached)
    .map((process) => ({ pid: process.pid, start: process.start, checkout: worktreePaths.get(process) ?? '' }));
  return { size, orphans: found };
}

async function findDescendants(engine: Engine, roots: readonly Identity[]): Promise<Identity[][]> {
  await engine.tracker.updateParentage();
  const snapshot = new ProcessSnapshot(engine);
  const pool = await snapshot.listStartedSince(Math.min(...roots.map(({ start }) => start)));
  const subtrees: Identity[][] = [];
  for (const identity of roots) {
    const root = findProcess(snapshot, identity);
    subtrees.push(root ? (await snapshot.withDescendants([root], pool)).slice(1) : []);
  }
  return subtrees;
}

export function createWatchSources(engine: Engine): Sources {
  return {
    registry: engine.registry,
    updateParentage: () => engine.tracker.updateParentage(),
    readKeptKeys: async () => (await readKeeps(engine.stateDirs)).until,
    findOrphans: (minCpuSeconds) => findOrphans(engine, minCpuSeconds),
    findDescendants: (roots) => findDescendants(engine, roots),
    async classify(pids) {
      const snapshot = new ProcessSnapshot(engine);
      const processes = (await snapshot.loadPids(pids)).filter(({ uid, pid }) => uid === getOwnUid() && pid > 1);
      await snapshot.readFacts(processes, 'classification');
      return processes;
    },
    async getVerdict(process) {
      const { decisions } = await scanAndPlan(engine, createProcessSelector([process]), {
        isAdvisory: true,
        previousCandidates: [],
        history: createReapHistory(),
      });
      return decisions.find((decision) => isSameProcess(decision, process));
    },
  };
}
