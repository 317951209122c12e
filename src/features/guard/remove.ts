// Reap, check, then have git remove the worktree.
import { GleanerError, getErrorMessage } from '../../common/errors.ts';
import { quoteForShell, toPrintable } from '../../common/text.ts';
import { findRemovalRefusal, removeWorktree } from '../../integrations/git.ts';
import { findCheckout } from '../../integrations/worktree.ts';
import type { ReapReport } from '../../reap/report.ts';
import type { ReapRequest } from '../../reap/requests.ts';
import { withDeadline } from './deadline.ts';
import type { Holders } from './holders.ts';
import { findDirectoryHolders, type HolderSearch, resolveDirectory } from './resolve-directory.ts';
import { TargetResolver } from './targets.ts';

const GIT_CHECK_TIMEOUT_MS = 60_000;

export interface RemoveRequest {
  /** A linked worktree, as git would take it, or by its path in any repository. */
  target: string;
  cwd: string;
  /** How many times git gets `--force`. It overrides no holder. */
  force?: number;
  dryRun?: boolean;
  grace?: number;
}

export interface RemoveReport extends Holders {
  removed: boolean;
  /** Undefined if nothing was reaped, because a live owner is in the worktree or git would refuse. */
  reap?: ReapReport;
  /** Why git did not remove it, or would not. */
  gitError?: string;
}

interface RemoveDependencies {
  reap(request: ReapRequest): Promise<ReapReport>;
  search: HolderSearch;
  /** Replaces `git worktree remove`. */
  removeBy?: () => Promise<void>;
}

async function createNotWorktreeError(target: string): Promise<GleanerError> {
  const path = await resolveDirectory(target);
  const worktree = await findCheckout(path);
  const createRefusal = (reason: string) => new GleanerError('refused', `${toPrintable(path)} ${reason}`);
  if (worktree?.path === path) return createRefusal('is a main checkout, not a linked worktree');
  if (worktree?.linked)
    return createRefusal(`is inside a worktree. Name its top: gleaner remove ${quoteForShell(worktree.path)}`);
  return createRefusal('is not a linked worktree. `git worktree list` shows them');
}

/** The worktree, and the main checkout or bare repository from which git can remove it. */
async function locateWorktree(
  { target, cwd }: RemoveRequest,
  deadline: number,
): Promise<{ path: string; main: string }> {
  const resolver = new TargetResolver(cwd, deadline);
  const [path] = target ? (await resolver.resolvePathTarget(target)).paths : [];
  if (!path) throw await createNotWorktreeError(target);
  const exists = (await findCheckout(path))?.path === path;
  const [main] = await resolver.listWorktreesAt(exists ? path : cwd);
  if (!main)
    throw new GleanerError('refused', `git no longer knows ${toPrintable(path)}. \`git worktree repair\` may fix it`);
  return { path, main: main.path };
}

export async function remove(
  request: RemoveRequest,
  { reap, search, removeBy }: RemoveDependencies,
): Promise<RemoveReport> {
  const { force = 0, dryRun, grace } = request;
  const { path, main } = await withDeadline((deadline) => locateWorktree(request, deadline));
  const refusal = await findRemovalRefusal(path, { cwd: main, env: process.env }, force, GIT_CHECK_TIMEOUT_MS);
  if (refusal) {
    const gitError = `git would not remove the worktree, so nothing was stopped: ${refusal}`;
    // `steps` is empty because stopping the holders would not make git remove the worktree.
    return { ...(await findDirectoryHolders(path, search)), steps: [], removed: false, gitError };
  }
  const report = await reap({ checkout: path, cwd: main, dryRun, grace }).catch((error) => {
    // A live owner is in the worktree. It is reported among the holders below.
    if (error instanceof GleanerError && error.kind === 'refused') return undefined;
    throw error;
  });
  const reaped = dryRun ? report?.decisions.filter((decision) => decision.reap) : undefined;
  const holders = await findDirectoryHolders(path, (paths, caller) => search(paths, { ...caller, reaped }));
  const notRemovedReport = { ...holders, removed: false, ...(report && { reap: report }) };
  if (dryRun || holders.held || holders.unchecked) return notRemovedReport;
  // Return the error as `gitError`, so that the caller still gets the reap report.
  return (removeBy?.() ?? removeWorktree(path, { cwd: main, env: process.env }, force)).then(
    () => ({ ...notRemovedReport, removed: true }),
    (error) => ({ ...notRemovedReport, gitError: getErrorMessage(error) }),
  );
}
