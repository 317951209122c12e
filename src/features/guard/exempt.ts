// Finds the processes whose cwd is in a worktree but that do not count as holders.

import type { Pane } from '../../integrations/herdr/panes.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import {
  getEnvironment,
  getParent,
  getProgram,
  hasCategory,
  memoizeOverAncestors,
  valueOrUndefined,
} from '../../policy/tree.ts';
import { createMatcher, readDetails } from '../../process/details.ts';
import type { Identity } from '../../process/types.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import { getIntegrationTimeout } from './deadline.ts';

export interface Caller {
  /** The calling agent. It counts as a holder, even if it is this process. */
  agentPid?: number;
  /** The agent and its stdio helpers leave the worktree before it is removed. */
  leavesWorktree?: boolean;
  /** This process is a long-running embedder, so its ancestors are not exempt. */
  isEmbedded?: boolean;
  /** In a dry run, the processes that a real run would already have stopped. */
  reaped?: Identity[];
  /** On the clock of `performance.now()`. */
  deadline: number;
}

/** Matches a shell that runs a command string or a script and then exits. */
const SCRIPT_SHELL_PATTERN = '^[^ ]+( (-[a-zA-Z]+|--(norc|noprofile|login|posix)))* [^-]';
const PREFIX_COMMANDS = ['sudo', 'doas', 'time', 'xargs', 'flock'];

/** This process, then the shells and launchers that only wait for it. */
async function findCallers(snapshot: ProcessSnapshot, agentPid: number | undefined): Promise<ProcessFacts[]> {
  const ancestors = await snapshot.withAncestors(await snapshot.loadPids([process.pid]));
  await snapshot.readFacts(ancestors, 'classification');
  const commandLines = await readDetails('arguments', ancestors, createMatcher({ patterns: [SCRIPT_SHELL_PATTERN] }));
  const isWaitingWrapper = (candidate: ProcessFacts) => {
    if (
      snapshot.engine.registry.getOwnerAt(candidate) ||
      hasCategory(candidate, 'agent') ||
      hasCategory(candidate, 'init')
    )
      return false;
    if (hasCategory(candidate, 'shell'))
      return Boolean(valueOrUndefined(commandLines[ancestors.indexOf(candidate)])?.matches.length);
    return hasCategory(candidate, 'launcher') || PREFIX_COMMANDS.includes(getProgram(candidate));
  };
  const callers: ProcessFacts[] = [];
  for (
    let candidate = ancestors[0];
    candidate && candidate.pid !== agentPid;
    candidate = getParent(snapshot, candidate)
  ) {
    if (callers.length > 0 && !isWaitingWrapper(candidate)) break;
    callers.push(candidate);
  }
  return callers;
}

/** Later commands of the caller's pipeline, such as `jq` in `gleaner holders . --json | jq`. */
async function findPipeReaders(
  snapshot: ProcessSnapshot,
  candidates: ProcessFacts[],
  callers: ProcessFacts[],
): Promise<ProcessFacts[]> {
  const shellChildren = callers.filter((caller) => hasCategory(getParent(snapshot, caller), 'shell'));
  const laterSiblings = candidates.filter(({ ppid, start, pid }) =>
    shellChildren.some((caller) => caller.ppid === ppid && (start - caller.start || pid - caller.pid) > 0),
  );
  await snapshot.readFacts(laterSiblings, 'input');
  return laterSiblings.filter(({ input }) => valueOrUndefined(input)?.channel);
}

/** `agent`, its stdio helpers and their descendants. Excludes processes that its tool calls started. */
async function findLeavingProcesses(
  snapshot: ProcessSnapshot,
  candidates: ProcessFacts[],
  agent: ProcessFacts,
): Promise<ProcessFacts[]> {
  const descendants = await snapshot.withDescendants([agent], await snapshot.withAncestors(candidates));
  await snapshot.readFacts(descendants, 'input', 'environment', 'sockets');
  const isLeaving = memoizeOverAncestors<boolean>(
    (candidate) => [candidate === agent ? undefined : getParent(snapshot, candidate)],
    (candidate, [parentLeaves]) => {
      if (candidate === agent) return true;
      if (!parentLeaves || snapshot.engine.registry.getOwnerAt(candidate)) return false;
      // A process whose environment or sockets cannot be read may be a tool call or a server.
      const isHelper =
        candidate.ppid === agent.pid
          ? getEnvironment(candidate)?.isToolCall === false
          : !getEnvironment(candidate)?.isToolCall;
      if (
        !isHelper ||
        (valueOrUndefined(candidate.sockets)?.some(({ listening }) => listening) ?? candidate.sockets?.fault !== 'gone')
      )
        return false;
      const channel = valueOrUndefined(candidate.input)?.channel;
      return candidate.ppid !== agent.pid || Boolean(channel && channel !== valueOrUndefined(agent.input)?.channel);
    },
  );
  return descendants.filter(isLeaving);
}

/** The `candidates` that exist only for this request, or that leave the directory before its removal. */
export async function findExemptProcesses(
  snapshot: ProcessSnapshot,
  candidates: ProcessFacts[],
  requester: Caller,
): Promise<Set<ProcessFacts>> {
  if (candidates.length === 0) return new Set();
  const reaped = await snapshot.loadIdentities(requester.reaped ?? []);
  if (requester.isEmbedded) return new Set([...reaped, ...(await snapshot.loadPids([process.pid]))]);
  const callers = await findCallers(snapshot, requester.agentPid);
  const [agent] = requester.leavesWorktree
    ? await snapshot.loadPids([requester.agentPid ?? callers.at(-1)?.ppid ?? 0])
    : [];
  const leaving = agent ? await findLeavingProcesses(snapshot, candidates, agent) : [];
  return new Set([...reaped, ...callers, ...(await findPipeReaders(snapshot, candidates, callers)), ...leaving]);
}

export interface PaneListing {
  panes: Pane[];
  /** Why `panes` may be incomplete. */
  readError?: string;
}

/** Queries Herdr only if `processes` includes a shell. */
export async function readRelevantPanes(processes: ProcessFacts[], { deadline }: Caller): Promise<PaneListing> {
  if (!processes.some((candidate) => hasCategory(candidate, 'shell'))) return { panes: [] };
  const { readPanes } = await import('../../integrations/herdr/panes.ts');
  const { panes, unreadable } = await readPanes(process.env, getIntegrationTimeout(deadline));
  return { panes, readError: unreadable };
}

/** Whether `shell` is at a prompt in the worktree's workspace. `exec` keeps both pids, hence the category check. */
export const isIdleShell = (shell: ProcessFacts, worktreePath: string, panes: Pane[]): boolean =>
  hasCategory(shell, 'shell') &&
  panes.some(
    (pane) => pane.shellPid === shell.pid && pane.foregroundGroup === shell.pid && pane.checkout === worktreePath,
  );
