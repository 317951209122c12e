// Determines whether a deleted cwd was in a linked worktree, from owner records, path conventions or git.
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { getErrorMessage } from '../../common/errors.ts';
import { listWorktrees } from '../../integrations/git.ts';
import { listNearbyDirectories } from '../../integrations/removed-worktree.ts';
import { findCheckout, isRemoved } from '../../integrations/worktree.ts';
import type { OwnerFacts } from '../../policy/facts.ts';
import { isWithin } from '../../policy/tree.ts';

const GIT_TIMEOUT_MS = 5000;
/** As in `.claude/worktrees/NAME`, `.worktrees/NAME` and `app.worktrees/NAME`. */
const WORKTREES_DIRECTORY_PATTERN = /^(.*\/(?:[^/]*[.-])?worktrees)\/[^/]+/;

function findTopmostMissing(path: string): string {
  return existsSync(dirname(path)) ? path : findTopmostMissing(dirname(path));
}

/** `git worktree remove` deletes git's record, so match `cwd` against `WORKTREES_DIRECTORY_PATTERN`. */
async function findConventionalWorktree(cwd: string, topmostMissing: string): Promise<string | undefined> {
  const [root, directory] = WORKTREES_DIRECTORY_PATTERN.exec(cwd) ?? [];
  if (!root || !directory || existsSync(cwd)) return undefined;
  if (isWithin(root, topmostMissing)) return root;
  // `root` may group the worktrees of one repository, unless it is a worktree itself.
  return dirname(topmostMissing) === root && (await findCheckout(root))?.path !== root ? topmostMissing : undefined;
}

/** Queries each repository in, above or beside `directories` once. */
async function listWorktreesNear(directories: Iterable<string>, ownCwd: string): Promise<string[]> {
  const deadline = performance.now() + GIT_TIMEOUT_MS;
  const queriedPaths = new Set<string>();
  const linked: string[] = [];
  for (const directory of directories) {
    for (const nearbyDirectory of await listNearbyDirectories(directory, ownCwd)) {
      const cwd = (await findCheckout(nearbyDirectory).catch(() => undefined))?.path;
      if (!cwd || queriedPaths.has(cwd)) continue;
      // git refuses another user's repository. Ignore errors before `deadline`, so that the rest are queried.
      const worktrees = await listWorktrees({ cwd, env: process.env }, deadline - performance.now()).catch((error) =>
        performance.now() < deadline ? [] : Promise.reject(error),
      );
      for (const { path } of [{ path: cwd }, ...worktrees]) queriedPaths.add(path);
      linked.push(...worktrees.filter(({ isLinked }) => isLinked).map(({ path }) => path));
    }
  }
  return linked;
}

/** Maps each deleted cwd to its removed worktree. Omits a directory deleted from a worktree that still exists. */
export async function findRemovedWorktrees(
  cwds: ReadonlySet<string>,
  owners: readonly OwnerFacts[],
  ownCwd: string,
  problems: string[],
) {
  const found = new Map<string, string>();
  const unexplained = new Map<string, string>();
  try {
    for (const cwd of cwds) {
      const recorded = owners.find(({ worktree }) => worktree && isWithin(cwd, worktree.path))?.worktree;
      const topmostMissing = findTopmostMissing(cwd);
      const root =
        recorded && (await isRemoved(recorded)) ? recorded.path : await findConventionalWorktree(cwd, topmostMissing);
      if (root) found.set(cwd, root);
      else unexplained.set(cwd, dirname(topmostMissing));
    }
    if (unexplained.size === 0) return found;
    const listed = await listWorktreesNear(new Set(unexplained.values()), ownCwd);
    for (const cwd of unexplained.keys()) {
      // An existing worktree counts as recreated only if `path` itself is the deleted `cwd`.
      const root = listed.find((path) => path === cwd || (isWithin(cwd, path) && !existsSync(path)));
      if (root) found.set(cwd, root);
    }
  } catch (error) {
    problems.push(`cannot tell which removed directories were worktrees: ${getErrorMessage(error)}`);
  }
  return found;
}
