import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import type { ProcessFacts } from '../policy/facts.ts';
import { getEnvironment, hasCategory } from '../policy/tree.ts';
import { readAncestors, readSelf } from '../process/table.ts';
import { Engine } from '../reap/engine.ts';
import { ProcessSnapshot } from '../reap/snapshot.ts';
import type { SupportedAgent } from './adapters/table.ts';

/** Runs `callback` on a snapshot with default settings and no owners, so an invalid config or store cannot fail it. */
export async function withOwnerlessSnapshot<T>(callback: (snapshot: ProcessSnapshot) => Promise<T>): Promise<T> {
  const engine = new Engine({ settings: DEFAULT_SETTINGS, stateDirs: [] });
  try {
    return await callback(new ProcessSnapshot(engine));
  } finally {
    await engine.close();
  }
}

async function readAncestorFacts(snapshot: ProcessSnapshot): Promise<ProcessFacts[]> {
  const ancestors = await snapshot.loadIdentities(readAncestors(readSelf()));
  await snapshot.readFacts(ancestors, 'classification', 'environment');
  return ancestors;
}

/**
 * The ancestor that `environmentKeys.pid` names. A nested agent inherits that variable, so it is ignored if another
 * agent is in between.
 */
function findAncestorByPidVariable(
  { name, environmentKeys }: SupportedAgent,
  ancestors: ProcessFacts[],
  sessionId?: string,
): ProcessFacts | undefined {
  if (!environmentKeys.pid) return undefined;
  const agentPid = process.env[environmentKeys.pid];
  const index = ancestors.findIndex(({ pid }) => String(pid) === agentPid);
  const isAnotherAgent = (ancestor: ProcessFacts) =>
    !hasCategory(ancestor, 'shell') &&
    (hasCategory(ancestor, 'agent') || (getEnvironment(ancestor)?.[`${name}Session`] ?? sessionId) !== sessionId);
  return ancestors.slice(0, index).some(isAnotherAgent) ? undefined : ancestors[index];
}

function findFirstNonShellAncestor(ancestors: ProcessFacts[]): ProcessFacts | undefined {
  const index = ancestors.findIndex(
    (ancestor) =>
      !hasCategory(ancestor, 'shell') && (!hasCategory(ancestor, 'launcher') || hasCategory(ancestor, 'agent')),
  );
  // A shell that is the session leader of a terminal is interactive: its parent is the terminal, not an agent.
  const isInteractive = ancestors.slice(0, index).some(({ pid, sid, terminal }) => pid === sid && terminal !== 0);
  return isInteractive || ancestors[index]?.pid === 1 ? undefined : ancestors[index];
}

/** Finds the agent that runs this hook by ancestry, since its program name may be `node` or a version number. */
export async function findAgent(adapter: SupportedAgent, sessionId?: string): Promise<ProcessFacts | undefined> {
  const ancestors = await withOwnerlessSnapshot(readAncestorFacts);
  return findAncestorByPidVariable(adapter, ancestors, sessionId) ?? findFirstNonShellAncestor(ancestors);
}
