import { findWorktree } from '../integrations/worktree.ts';
import type { Role } from '../policy/facts.ts';
import { getOwnerId, valueOrUndefined } from '../policy/tree.ts';
import { readDetails } from '../process/details.ts';
import { toEpochMs } from '../process/system.ts';
import { readAncestors } from '../process/table.ts';
import type { Identity, Process } from '../process/types.ts';
import type { EnvironmentReader } from './environment.ts';
import type { Owner, OwnerRecord } from './owner.ts';

export const readAncestorIdentities = (process: Process): Identity[] =>
  readAncestors(process).map(({ pid, start }) => ({ pid, start }));

/** Reads what is recorded about `process` at registration. `reportedCwd` overrides its actual cwd. */
export async function readOwnerMetadata(
  process: Process,
  environments: EnvironmentReader,
  reportedCwd?: string,
): Promise<Pick<OwnerRecord, 'ancestors' | 'cwd' | 'environment' | 'executable' | 'input' | 'worktree'>> {
  const ancestors = readAncestorIdentities(process);
  const [[environment], [input], [executable], [actual]] = await Promise.all([
    environments.read([process]),
    readDetails('input', [process]),
    readDetails('executable', [process]),
    reportedCwd ? [] : readDetails('cwd', [process]),
  ]);
  const cwd = reportedCwd ?? valueOrUndefined(actual)?.path ?? '/';
  // On failure `worktree` is undefined, which disables the `cwd` rule and so reaps less.
  const worktree = await findWorktree(cwd).catch(() => undefined);
  return {
    ancestors,
    cwd,
    worktree,
    environment: valueOrUndefined(environment),
    executable: valueOrUndefined(executable)?.stamp,
    input: valueOrUndefined(input)?.channel ?? 0,
  };
}

/** An owner as `gleaner procs` lists it. */
export interface OwnerInfo {
  id: string;
  role: Role;
  pid: number;
  /** The kernel's raw start time. */
  started: string;
  /** The same by the wall clock, in ISO 8601. */
  startedAt: string;
  live: boolean;
  endedReason?: string;
  roots: string[];
  /** How many members it is known to have. */
  snapshot: number;
  pane?: string;
  subagentId?: string;
}

export const toOwnerInfo = (owner: Owner): OwnerInfo => ({
  id: getOwnerId(owner),
  role: owner.role,
  pid: owner.pid,
  started: String(owner.start),
  startedAt: new Date(toEpochMs(owner.start)).toISOString().replace(/\.\d+/, ''),
  live: !owner.ended,
  ...(owner.ended && { endedReason: owner.ended.reason }),
  roots: owner.worktree ? [owner.worktree.path] : [],
  snapshot: owner.members.size,
  ...(owner.pane && { pane: owner.pane }),
  ...(owner.subagentId && { subagentId: owner.subagentId }),
});
