import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { listWorktrees } from './git.ts';

const MAX_SIBLINGS = 20;

/** Directories whose repository may list a removed worktree that was in `parent`. */
export async function listNearbyDirectories(parent: string, cwd: string): Promise<Set<string>> {
  const siblings = (await readdir(parent).catch(() => [])).map((name) => join(parent, name));
  const worktrees = siblings.filter((sibling) => existsSync(join(sibling, '.git'))).slice(0, MAX_SIBLINGS);
  return new Set([cwd, parent, ...worktrees]);
}

/**
 * Whether `path` is missing but still listed as a linked worktree by the repository of `cwd`, its parent or a sibling.
 */
export async function isKnownWorktree(path: string, cwd: string, timeoutMs: number): Promise<boolean> {
  if (existsSync(path)) return false;
  for (const directory of await listNearbyDirectories(dirname(path), cwd)) {
    const worktrees = await listWorktrees({ cwd: directory, env: process.env }, timeoutMs);
    if (worktrees.some((worktree) => worktree.isLinked && worktree.path === path)) return true;
  }
  return false;
}
