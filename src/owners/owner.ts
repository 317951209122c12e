import type { Evidence, OwnerFacts, Role } from '../policy/facts.ts';
import { getProcessKey } from '../policy/tree.ts';
import type { Identity, Process } from '../process/types.ts';

export const ROLES = ['worker', 'session', 'main'] as const satisfies Role[];

/** What is stored of an owner. */
export interface OwnerRecord extends OwnerFacts {
  cwd: string;
  /** It registered as a person's session, which may be handed over to another process when this one exits. */
  allowsSessionTransfer?: boolean;
  /** In milliseconds. `grace` overrides the config; `settle` is how long leftovers get to exit before any signal. */
  grace?: number;
  settle?: number;
  /** It registered in `observe` mode, so its end sends no signal, whatever the service's mode. */
  mode?: 'observe';
  /** Its reap is handling a fork loop, and may have sent SIGSTOP to processes started at or after this time. */
  stoppedSince?: number;
  subagentId?: string;
  sessionFile?: string;
  /** Herdr's ids. */
  pane?: string;
  terminal?: string;
  /** `includeOwner`: it was ended from outside, so its own process is reaped too. */
  ended?: { reason: string; at: number; includeOwner?: boolean };
}

export interface Owner extends OwnerRecord {
  /** Parents before their children. Some may have died since they were seen. */
  members: Set<TrackedProcess>;
  /** As last reported by the agent. Not stored. */
  activity?: 'working' | 'idle';
}

export interface TrackedProcess extends Identity {
  owner: Owner;
  rule: Evidence;
  /** Its original parent is the owner's own process. */
  direct: boolean;
  /** Its original parent, if that is a member. */
  parent?: TrackedProcess;
  dead?: boolean;
}

export type OwnerProcess = Pick<Process, 'pid' | 'start' | 'pgid' | 'sid' | 'terminal'>;

export type OwnerFields = Pick<Owner, 'source' | 'ids' | 'role' | 'cwd'> & Partial<Omit<Owner, 'members'>>;

/** For an owner that stays outside the registry. `Registry.registerOwner` creates the others. */
export function createOwner(process: OwnerProcess, fields: OwnerFields): Owner {
  const { pid, start, pgid, sid, terminal: tty } = process;
  const blank = { aliases: [], input: 0, ancestors: [], ancestorOwnerKeys: [], members: new Set<TrackedProcess>() };
  return { key: getProcessKey(process), pid, start, pgid, sid, tty, ...blank, ...fields };
}

/** The nearest running member among its original ancestors. Unlinks exited ones, so that they can be garbage collected. */
export function findOrigin(member: TrackedProcess): TrackedProcess | undefined {
  while (member.parent?.dead) member.parent = member.parent.parent;
  return member.parent;
}
