import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { readFile, realpath } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { GleanerError } from '../common/errors.ts';
import { toPrintable } from '../common/text.ts';

export interface Worktree {
  path: string;
  /** A full ref name. */
  branch?: string;
  isLinked: boolean;
  isLocked?: boolean;
}

export interface GitContext {
  cwd: string;
  gitDir?: string;
  env: NodeJS.ProcessEnv;
}

interface GitResult {
  status: number;
  stdout: string;
  stderr: string;
}

const USAGE_STATUS = 129;

export const DIRTY_REFUSAL = 'it contains modified or untracked files; use --force to delete it';

/** Rejects only if git cannot be started, is killed or exceeds `timeoutMs`. There is no default timeout. */
function executeGit(args: string[], { cwd, gitDir, env }: GitContext, timeoutMs?: number): Promise<GitResult> {
  const options = {
    env: { ...env, GIT_DIR: gitDir, GIT_WORK_TREE: undefined, LC_ALL: 'C' },
    timeout: timeoutMs === undefined ? 0 : Math.max(1, Math.ceil(timeoutMs)),
    killSignal: 'SIGKILL',
    maxBuffer: 64 << 20,
  } as const;
  return new Promise((resolve, reject) => {
    execFile('git', ['-C', cwd, ...args], options, (error, stdout, stderr) => {
      const status = error ? error.code : 0;
      if (typeof status === 'number') return resolve({ status, stdout, stderr });
      const cause = error?.killed ? 'did not answer in time' : `could not be run (${status ?? error?.signal})`;
      reject(new GleanerError('unknown', `git ${cause}`));
    });
  });
}

const getStderrSummary = ({ stderr, status }: GitResult) =>
  toPrintable(stderr.trim().replaceAll('\n', ' ')) || `status ${status}`;

/** The worktrees of the repository in `context`, the main one first. Empty if there is no repository. */
export async function listWorktrees(context: GitContext, timeoutMs: number): Promise<Worktree[]> {
  const listArgs = ['worktree', 'list', '--porcelain'];
  let separator = '\0';
  let result = await executeGit([...listArgs, '-z'], context, timeoutMs);
  if (result.status === USAGE_STATUS) {
    // -z came with git 2.36.
    separator = '\n';
    result = await executeGit(listArgs, context, timeoutMs);
  }
  if (/^fatal: (not a git repository|cannot change to)/m.test(result.stderr)) return [];
  if (result.status !== 0)
    throw new GleanerError('unknown', `git could not list the worktrees: ${getStderrSummary(result)}`);
  const records = result.stdout.split(separator + separator).filter(Boolean);
  return records.map((record, index) => {
    const fields = record.split(separator);
    const getField = (name: string) => fields.find((text) => text.startsWith(`${name} `))?.slice(name.length + 1);
    const path = getField('worktree');
    if (!path) throw new GleanerError('unknown', 'git listed the worktrees in a form that is not known');
    return {
      path,
      branch: getField('branch'),
      isLinked: index > 0,
      isLocked: fields.some((text) => /^locked( |$)/.test(text)),
    };
  });
}

/** Runs `git worktree remove` with `--force` repeated `force` times. */
export async function removeWorktree(path: string, context: GitContext, force: number): Promise<void> {
  const result = await executeGit(['worktree', 'remove', ...Array<string>(force).fill('--force'), '--', path], context);
  if (result.status !== 0)
    throw new GleanerError('refused', `git did not remove the worktree: ${getStderrSummary(result)}`);
}

async function hasSubmodules(path: string, gitDir: string, runGit: (...args: string[]) => Promise<string>) {
  if (existsSync(join(gitDir, 'modules'))) return true;
  const entries = (await runGit('ls-files', '--stage', '-z')).split('\0');
  return entries.some(
    (entry) => entry.startsWith('160000 ') && existsSync(join(path, entry.slice(entry.indexOf('\t') + 1), '.git')),
  );
}

/** Why `git worktree remove` would refuse `path` with `force` times `--force`. Git has no dry run, so these are its checks. */
export async function findRemovalRefusal(
  path: string,
  repository: GitContext,
  force: number,
  timeoutMs: number,
): Promise<string | undefined> {
  const worktree = (await listWorktrees(repository, timeoutMs)).find((worktree) => worktree.path === path);
  if (!worktree) return 'it is not listed at that path; run `git worktree repair` in it';
  if (worktree.isLocked && force < 2) return 'it is locked; run `git worktree unlock`, or use --force twice';
  if (!existsSync(path)) return undefined;

  // Without GIT_OPTIONAL_LOCKS=0, `git status` writes the index.
  const env = { ...repository.env, GIT_OPTIONAL_LOCKS: '0', GIT_INDEX_FILE: undefined };
  const runGit = async (...args: string[]) => {
    const result = await executeGit(args, { cwd: path, gitDir: join(path, '.git'), env }, timeoutMs);
    if (result.status !== 0)
      throw new GleanerError('refused', `git ${args[0]} fails in it: ${getStderrSummary(result)}`);
    return result.stdout;
  };
  try {
    const gitDir = (await runGit('rev-parse', '--absolute-git-dir')).replace(/\n$/, '');
    const backLink = await readFile(join(gitDir, 'gitdir'), 'utf8').catch(() => '');
    const linkedPath = await realpath(dirname(resolve(gitDir, backLink.trimEnd()))).catch(() => undefined);
    if (linkedPath !== (await realpath(path))) return 'its .git file is not its own; run `git worktree repair`';
    if (force > 0) return undefined;
    if (await hasSubmodules(path, gitDir, runGit)) return 'it contains submodules; use --force to delete it';
    const changes = await runGit('status', '--porcelain', '--ignore-submodules=none');
    return changes ? DIRTY_REFUSAL : undefined;
  } catch (error) {
    if (error instanceof GleanerError && error.kind === 'refused') return error.message;
    throw error;
  }
}
