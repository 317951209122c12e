import { GleanerError } from '../../../common/errors.ts';
import { mayRemoveWorktree } from '../prefilter.ts';
import { HERDR_SERVER_VARIABLES } from './removals.ts';
import { createShell, type Variable } from './state.ts';
import { type Findings, Walk } from './walk.ts';

const MAX_LINE_LENGTH = 256 * 1024;

/** The variables taken from the environment. An agent's shell may have other values for the rest. */
const INHERITED_VARIABLES = [...HERDR_SERVER_VARIABLES, 'HERDR_WORKSPACE_ID', 'GIT_DIR', 'CDPATH'];

/**
 * The worktree removals that bash could make for `commandLine`, found without running it.
 * Throws if the analysis is not finished by `deadline`, a `performance.now()` time.
 */
export function analyseCommandLine(
  commandLine: string,
  cwd: string,
  env: NodeJS.ProcessEnv,
  deadline: number,
): Findings {
  const walk = new Walk(deadline);
  if (!mayRemoveWorktree(commandLine)) return walk.findings;
  if (commandLine.length > MAX_LINE_LENGTH) throw new GleanerError('unknown', 'the line is longer than 256 KiB');
  const variables = INHERITED_VARIABLES.flatMap((name): [string, Variable][] => {
    const value = env[name];
    return value ? [[name, { values: [value], exported: true }]] : [];
  });
  walk.runIsolated(() => walk.runScript(commandLine, createShell(cwd, variables)));
  const distinct = new Map(walk.findings.removals.map((removal) => [JSON.stringify(removal), removal]));
  return { ...walk.findings, removals: [...distinct.values()] };
}
