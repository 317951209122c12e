// The queries that the service provides to the watch. None sends a signal.

import type { Registry } from '../../owners/registry.ts';
import type { ProcessFacts, Verdict } from '../../policy/facts.ts';
import type { Identity } from '../../process/types.ts';

export interface Orphan extends Identity {
  /** The linked worktree or removed directory that contains its cwd. */
  checkout: string;
}

/** One scan of the process table. */
export interface Scan {
  size: number;
  orphans: Orphan[];
}

export interface Sources {
  registry: Registry;
  /** Brings the owners' members up to date. */
  updateParentage(): Promise<unknown>;
  /** The keys of the processes named by `gleaner keep`. */
  readKeptKeys(): Promise<{ has(key: string): boolean }>;
  /** Unowned orphans in worktrees, and their descendants there, that have used at least `minCpuSeconds`. */
  findOrphans(minCpuSeconds: number): Promise<Scan>;
  /** The descendants of each of `roots`. */
  findDescendants(roots: readonly Identity[]): Promise<Identity[][]>;
  /** The running processes of our user among `pids`, each with its `classification`. */
  classify(pids: readonly number[]): Promise<ProcessFacts[]>;
  /** What `gleaner reap PID` would do. */
  getVerdict(process: Identity): Promise<Verdict | undefined>;
}
