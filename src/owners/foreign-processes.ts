// Records the processes that others start in an owner's worktree, so that the `cwd` rule leaves them once orphaned.

import { isOlder, isWithin, valueOrUndefined } from '../policy/tree.ts';
import { readDetails } from '../process/details.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Process } from '../process/types.ts';
import type { Owner } from './owner.ts';
import type { Registry } from './registry.ts';

const MAX_FOREIGN_SESSIONS = 256;

const hasCwdRule = ({ worktree, wrapper }: Owner): boolean => worktree !== undefined && !wrapper?.isSubreaper;

export class ForeignProcessRecorder {
  readonly #registry: Registry;
  /** Pids of the processes in a worktree that were first seen as orphans, and of their descendants: possibly leaks. */
  readonly #possibleLeaks = new Set<number>();

  constructor(registry: Registry) {
    this.#registry = registry;
  }

  /** `processes` have no owner, and come parents first. */
  async record(processes: readonly Process[]): Promise<void> {
    const registry = this.#registry;
    const owners = registry.liveOwners.filter(hasCwdRule);
    if (owners.length === 0 || processes.length === 0) return;
    const cwds = await readDetails('cwd', processes);
    const ownersByCwd = new Map<string, Owner[]>();
    const subreapers = new Set([1, ...[...registry.subreapers].map((key) => Number.parseInt(key, 10))]);
    const changedOwners = new Set<Owner>();
    const terminalSessions = new Set<number>();
    for (const [index, process] of processes.entries()) {
      const cwd = valueOrUndefined(cwds[index])?.path ?? '';
      const worktreeOwners = ownersByCwd.getOrInsertComputed(cwd, () =>
        owners.filter(({ worktree }) => worktree && isWithin(cwd, worktree.path)),
      );
      const { pid, start, ppid, sid, terminal } = process;
      if (terminal !== 0) terminalSessions.add(sid);
      const isPossibleLeak = terminal === 0 && (subreapers.has(ppid) || this.#possibleLeaks.has(ppid));
      if (worktreeOwners.length > 0 && isPossibleLeak) {
        this.#possibleLeaks.add(pid);
        // Trigger a save: after a crash, `savedAt` proves that the process started in the owner's lifetime.
        registry.emit('seen');
        continue;
      }
      this.#possibleLeaks.delete(pid);
      for (const owner of worktreeOwners.filter((candidate) => isOlder(candidate, process))) {
        if (!changedOwners.has(owner)) owner.foreignProcesses = owner.foreignProcesses?.filter(mayBeRunning) ?? [];
        if (!owner.foreignProcesses?.some((candidate) => candidate.pid === pid))
          owner.foreignProcesses?.push({ pid, start, ppid });
        changedOwners.add(owner);
      }
    }
    // A `nohup` job keeps its session after the terminal closes, and can enter the worktree later.
    for (const owner of terminalSessions.size > 0 ? owners : []) {
      const sessions = terminalSessions.difference(new Set([owner.sid, owner.pid, ...(owner.foreignSessions ?? [])]));
      if (sessions.size === 0) continue;
      owner.foreignSessions = [...(owner.foreignSessions ?? []), ...sessions].slice(-MAX_FOREIGN_SESSIONS);
      changedOwners.add(owner);
    }
    if (changedOwners.size > 0) registry.emit('changed');
  }

  remove(pid: number): void {
    this.#possibleLeaks.delete(pid);
  }
}
