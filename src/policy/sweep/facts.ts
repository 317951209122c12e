import type { OwnershipFacts, ProcessFacts, Verdict } from '../facts.ts';
import type { ClaudeSessions, InvalidScratchpad, Scratchpad, Tasks } from './sources.ts';

/** What a process is attributed to. */
export interface Origin {
  kind: 'session' | 'owner' | 'task' | 'checkout' | 'folder' | 'dev-server' | 'unknown';
  /** A session's or an owner's id, a task's worktree name, or a path. */
  name: string;
  /** The program that ran a session. */
  host?: string;
}

/** The options that enable additional reap rules. */
export type OptIn = 'ended' | 'devServers';

export interface SweepVerdict extends Verdict {
  origin: Origin;
  /** It would be reaped with that option. */
  needs?: OptIn;
  /** For a `child`, the rule of the target at the top. */
  via?: string;
}

/** Durations are in milliseconds; `Infinity` disables a threshold. */
export interface SweepPolicy extends Record<OptIn, boolean> {
  minAge: number;
  doneGrace: number;
  blockedIdle: number;
  orphanMinAge: number;
  /** Limits the sweep to these tasks. */
  taskIds: readonly string[];
  /** Those tasks are torn down, whatever their state. */
  explicit: boolean;
}

export interface Clock {
  /** Milliseconds since 1970. */
  now: number;
  /** A process's start time, on the same scale. */
  toEpochMs(start: number): number;
  /** Formats a number of milliseconds. */
  formatDuration(ms: number): string;
}

export interface SweepSources {
  sessions: ClaudeSessions;
  scratchpads: readonly Scratchpad[];
  invalidScratchpads: readonly InvalidScratchpad[];
  tasks: Tasks;
  /** Maps a deleted cwd to the linked worktree that contained it. */
  removedWorktrees: ReadonlyMap<string, string>;
}

export interface SweepFacts extends SweepSources {
  ownership: OwnershipFacts;
  /** The processes that may have an origin, and their descendants. */
  candidates: readonly ProcessFacts[];
  /** All processes, of any user, in the process groups of `candidates`. */
  groupMembers: readonly ProcessFacts[];
  clock: Clock;
  /** Set during a reap: its start in kernel time, and the names of the origins being reaped. */
  ending?: { since: number; origins: ReadonlySet<string> };
}

export const createKeepVerdict = (origin: Origin, rule: string, reason: string): SweepVerdict => ({
  reap: false,
  rule,
  reason,
  origin,
});

export const createReapVerdict = (origin: Origin, rule: string, reason: string): SweepVerdict => ({
  reap: true,
  rule,
  reason,
  origin,
});
