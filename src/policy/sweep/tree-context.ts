// What the process tree says about a process, for the sweep's rules.
import type { ProcessFacts } from '../facts.ts';
import { getEnvironment, getParent, hasCategory, isSubreaper, memoizeOverAncestors } from '../tree.ts';
import type { SweepFacts } from './facts.ts';

export interface TreeContext {
  /** It has a terminal, or is in the tree of something that has one or of a multiplexer. */
  hasTerminalAncestor(process: ProcessFacts): boolean;
  /** It is an agent, or one runs below it. */
  hostsAgent(process: ProcessFacts): boolean;
  /** It is a dev server, or the `npm run` that started one. */
  runsDevServer(process: ProcessFacts): boolean;
  /** It may have inherited `sessionId` only because that session started its terminal multiplexer. */
  inheritsThroughPane(process: ProcessFacts, sessionId: string): boolean;
}

export function createTreeContext({ ownership, sessions, candidates }: SweepFacts): TreeContext {
  function withAncestors(
    processes: ProcessFacts[],
    shouldInclude: (ancestor: ProcessFacts) => boolean,
  ): Set<ProcessFacts> {
    const found = new Set(processes);
    for (const process of found) {
      const parent = getParent(ownership, process);
      if (parent && !isSubreaper(ownership, parent) && shouldInclude(parent)) found.add(parent);
    }
    return found;
  }
  // The pid in a session file is an agent, whatever its program name.
  const agentPids = new Set(sessions.sessionFiles.filter(({ state }) => state !== 'foreign').map(({ pid }) => pid));
  const agents = candidates.filter((process) => hasCategory(process, 'agent') || agentPids.has(process.pid));
  const agentHosts = withAncestors(agents, () => true);
  const devServerHosts = withAncestors(
    candidates.filter((process) => hasCategory(process, 'dev-server')),
    (ancestor) => hasCategory(ancestor, 'launcher') || hasCategory(ancestor, 'shell'),
  );
  const isInPaneTree = memoizeOverAncestors<boolean>(
    // Stop at a subreaper: a container's init has a terminal, which says nothing about the orphans it adopts.
    (process) => [getParent(ownership, process)].filter((parent) => parent && !isSubreaper(ownership, parent)),
    (process, [isParentInPane]) =>
      isParentInPane || process.terminal !== 0 || hasCategory(getParent(ownership, process), 'multiplexer'),
  );
  const multiplexers = candidates.filter((process) => hasCategory(process, 'multiplexer')).map(getEnvironment);
  return {
    inheritsThroughPane(process, sessionId) {
      const pane = getEnvironment(process)?.multiplexer;
      return (
        !!pane &&
        multiplexers.some((environment) => environment?.claudeSession === sessionId && environment.multiplexer !== pane)
      );
    },
    hasTerminalAncestor: isInPaneTree,
    hostsAgent: (process) => agentHosts.has(process),
    runsDevServer: (process) =>
      devServerHosts.has(process) && (hasCategory(process, 'dev-server') || hasCategory(process, 'launcher')),
  };
}
