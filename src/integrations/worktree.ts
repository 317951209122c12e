// Resolves paths to git worktrees by reading git's files, without running git.

import { lstat, readFile, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { undefinedIfMissing } from '../common/errors.ts';
import type { WorktreeIdentity } from '../policy/facts.ts';

const MAX_GIT_FILE_BYTES = 8192;

/** Like `realpath`, but for a missing `path` it resolves the nearest existing ancestor and appends the rest. */
export async function resolvePath(path: string): Promise<string> {
  const absolute = resolve(path);
  const real = await realpath(absolute).catch(undefinedIfMissing);
  return real ?? join(await resolvePath(dirname(absolute)), basename(absolute));
}

/**
 * Identifies `.git`, which git writes only on add, move or repair. The inode of `directory` is often reused at once.
 */
async function readFingerprint(directory: string): Promise<string | undefined> {
  const stats = await lstat(join(directory, '.git'), { bigint: true }).catch(undefinedIfMissing);
  return stats && `${stats.dev}:${stats.ino}:${stats.birthtimeNs}`;
}

async function readWorktreeKind(directory: string): Promise<'main' | 'linked' | undefined> {
  const file = join(directory, '.git');
  const stats = await stat(file).catch(undefinedIfMissing);
  if (stats?.isDirectory()) return 'main';
  if (!stats?.isFile() || stats.size > MAX_GIT_FILE_BYTES) return undefined;
  const target = /^gitdir: (.+?)\s*$/s.exec(await readFile(file, 'utf8'))?.[1];
  if (!target) return undefined;
  const gitDir = resolve(directory, target);
  // A submodule also has a `.git` file, but no `commondir`. A pruned worktree is recognised by the path of `gitDir`.
  if (await stat(join(gitDir, 'commondir')).catch(undefinedIfMissing)) return 'linked';
  const isPruned = basename(dirname(gitDir)) === 'worktrees' && !(await stat(gitDir).catch(undefinedIfMissing));
  return isPruned ? 'linked' : undefined;
}

/** The main or linked worktree that contains `path`. Rejects if an ancestor directory cannot be read. */
export async function findCheckout(path: string): Promise<(WorktreeIdentity & { linked: boolean }) | undefined> {
  for (let directory = await resolvePath(path); ; directory = dirname(directory)) {
    const kind = await readWorktreeKind(directory);
    const stamp = kind && (await readFingerprint(directory));
    if (stamp) return { path: directory, stamp, linked: kind === 'linked' };
    if (directory === dirname(directory)) return undefined;
  }
}

/** The linked worktree that contains `path`. Undefined in a main worktree. */
export async function findWorktree(path: string): Promise<WorktreeIdentity | undefined> {
  const worktree = await findCheckout(path);
  return worktree?.linked ? { path: worktree.path, stamp: worktree.stamp } : undefined;
}

/** Whether the worktree was deleted, or replaced by another one at `path`. */
export const isRemoved = async ({ path, stamp }: WorktreeIdentity): Promise<boolean> =>
  (await readFingerprint(path)) !== stamp;
