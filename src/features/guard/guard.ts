// Decides whether a tool call may remove a worktree. Never runs the call, and reports errors in the verdict.
import { type ErrorKind, GleanerError, getErrorMessage } from '../../common/errors.ts';
import { quoteForShell, toPrintable } from '../../common/text.ts';
import { findWorktree } from '../../integrations/worktree.ts';
import { isSupported } from '../../process/system.ts';
import { withDeadline } from './deadline.ts';
import { describeHolders } from './format.ts';
import type { Holders } from './holders.ts';
import type { HolderSearch } from './resolve-directory.ts';
import { TargetResolver, type Targets } from './targets.ts';

export type Call =
  | { kind: 'line'; line: string }
  /** A path, a branch or a Herdr workspace id. */
  | { kind: 'target'; target: string }
  /** The agent leaves the worktree that it is in, and removes it. */
  | { kind: 'exit' };

export interface GuardOptions {
  cwd: string;
  /** The agent that makes the call. */
  agentPid?: number;
}

export interface GuardVerdict {
  /** `refused`: a worktree is in use. `unknown`, and `usage` for a bad config: it could not be checked. */
  outcome: 'pass' | ErrorKind;
  /** For the agent or the person. Empty when the call removes nothing. */
  message: string;
  /** The worktrees that the call could remove. */
  worktrees: Holders[];
}

const MAX_ROWS = 40;
const MAX_GUESSED_ROWS = 5;

async function findTargets(
  call: Call,
  cwd: string,
  deadline: number,
): Promise<{ all: Targets[]; reapsFirst?: boolean }> {
  const resolver = new TargetResolver(cwd, deadline);
  if (call.kind === 'target') return { all: [await resolver.resolveName(call.target)] };
  if (call.kind === 'exit') {
    const worktree = await findWorktree(cwd);
    return { all: worktree ? [{ paths: [worktree.path] }] : [] };
  }
  const { analyseCommandLine } = await import('./shell/analyse.ts');
  const { removals, reapsFirst } = analyseCommandLine(call.line, cwd, process.env, deadline);
  const all: Targets[] = [];
  for (const removal of removals) all.push(await resolver.resolveRemoval(removal));
  return { all, reapsFirst };
}

function createVerdict(worktrees: Holders[], namedPaths: Set<string>, reapsFirst = false): GuardVerdict {
  const verdict = (outcome: GuardVerdict['outcome'], lines: string[]) => ({
    outcome,
    message: lines.join('\n'),
    worktrees,
  });
  const describe = (worktree: Holders) => describeHolders(worktree, MAX_ROWS);
  const blocking = worktrees.filter(({ held, unchecked }) => held || unchecked);
  if (blocking.length === 0)
    return verdict('pass', worktrees.filter(({ path }) => namedPaths.has(path)).flatMap(describe));

  const isHeld = blocking.some(({ held }) => held);
  const certain = blocking.filter(({ path }) => namedPaths.has(path));
  const guessed = blocking.filter(({ path }) => !namedPaths.has(path));
  const removeCommands = certain.map(({ path }) => `  gleaner remove ${quoteForShell(path)}`);
  return verdict(isHeld ? 'refused' : 'unknown', [
    `Gleaner refused this call: it may remove a worktree that ${isHeld ? 'is in use' : 'could not be checked'}.`,
    // Omit `steps`: the agent might stop processes in a worktree that the call does not target.
    ...guessed.flatMap((worktree) => describeHolders({ ...worktree, steps: [] }, MAX_GUESSED_ROWS)),
    ...(guessed.length > 0
      ? ['Which worktree it removes cannot be told without running it. Name it by a literal path.']
      : []),
    ...certain.flatMap(describe),
    ...(reapsFirst && certain.length > 0
      ? [
          'The line is checked before its `gleaner reap` has run. This reaps, checks and removes in one go:',
          ...removeCommands,
        ]
      : []),
  ]);
}

/** Prepends a warning if git would refuse the removal, since stopping the holders would then not help. */
async function addGitStep(holders: Holders, deadline: number): Promise<Holders> {
  if (!holders.held) return holders;
  const { findRemovalRefusal } = await import('../../integrations/git.ts');
  const { path } = holders;
  // `findRemovalRefusal` runs git up to four times, so this leaves half of the remaining time.
  const timeoutMs = (deadline - performance.now()) / 8;
  const refusal = await findRemovalRefusal(path, { cwd: path, env: process.env }, 0, timeoutMs).catch(() => undefined);
  if (!refusal || refusal.includes('worktree repair')) return holders;
  return {
    ...holders,
    steps: [`Before you stop anything, note that git refuses to remove it unforced, as ${refusal}`, ...holders.steps],
  };
}

export async function evaluateCall(
  call: Call,
  { cwd, agentPid }: GuardOptions,
  search: HolderSearch,
): Promise<GuardVerdict> {
  if (!isSupported()) return { outcome: 'pass', message: '', worktrees: [] };
  try {
    return await withDeadline(async (deadline) => {
      const { all, reapsFirst } = await findTargets(call, cwd, deadline);
      const paths = [...new Set(all.flatMap(({ paths }) => paths))];
      const worktrees =
        paths.length > 0 ? await search(paths, { agentPid, deadline, leavesWorktree: call.kind === 'exit' }) : [];
      const namedPaths = new Set(all.flatMap(({ paths, isGuess }) => (isGuess ? [] : paths)));
      const explained = await Promise.all(
        worktrees.map((holders) => (namedPaths.has(holders.path) ? addGitStep(holders, deadline) : holders)),
      );
      return createVerdict(explained, namedPaths, reapsFirst);
    });
  } catch (error) {
    return {
      outcome: error instanceof GleanerError && error.kind === 'usage' ? 'usage' : 'unknown',
      message: `Gleaner refused this call: it may remove a worktree, and could not be checked: ${toPrintable(getErrorMessage(error))}.`,
      worktrees: [],
    };
  }
}
