// Resolves a removal to worktree paths, by the same rules as git and Herdr.
import { dirname, isAbsolute } from 'node:path';
import { GleanerError } from '../../common/errors.ts';
import { listWorktrees, type Worktree } from '../../integrations/git.ts';
import { findServers, getServerPath, listWorkspaces } from '../../integrations/herdr/client.ts';
import { findWorktree, resolvePath } from '../../integrations/worktree.ts';
import { getIntegrationTimeout } from './deadline.ts';
import { getRealDirectory, joinUnresolved } from './shell/change-directory.ts';
import type { GitRemoval, HerdrRemoval, Removal } from './shell/removals.ts';

export interface Targets {
  /** Real paths of linked worktrees. */
  paths: string[];
  /** The target is unknown, so `paths` lists every possible worktree. */
  isGuess?: boolean;
}

const getRealPath = async (path: string) => getRealDirectory(path) ?? resolvePath(path);
const listLinkedPaths = (worktrees: Worktree[]) =>
  Promise.all(worktrees.filter(({ isLinked }) => isLinked).map(({ path }) => getRealPath(path)));

/** git compares paths without case where the file system does, as a Mac's does by default. */
const foldCase = (path: string) => (process.platform === 'darwin' ? path.toLowerCase() : path);

export class TargetResolver {
  readonly #lists = new Map<string, Promise<Worktree[]>>();
  readonly #removedPaths = new Set<string>();
  private readonly cwd: string;
  private readonly deadline: number;

  /** `cwd`: the working directory of the tool call. */
  constructor(cwd: string, deadline: number) {
    this.cwd = cwd;
    this.deadline = deadline;
  }

  async listWorktreesAt(directory: string, gitDir?: string): Promise<Worktree[]> {
    const cwd = getRealDirectory(directory);
    if (!cwd && directory !== dirname(directory)) {
      // The command line may create `directory` first: inside a repository, or as a worktree of `this.cwd`.
      const enclosing = await this.listWorktreesAt(dirname(directory), gitDir);
      return enclosing.length > 0 || !getRealDirectory(this.cwd) ? enclosing : this.listWorktreesAt(this.cwd);
    }
    const key = `${cwd}\0${gitDir}`;
    const location = { cwd: cwd ?? directory, gitDir, env: process.env };
    return this.#lists.getOrInsertComputed(key, () => listWorktrees(location, getIntegrationTimeout(this.deadline)));
  }

  /** Call in command order: an earlier removal can change what a later one matches. */
  async resolveRemoval(removal: Removal): Promise<Targets> {
    const targets = await (removal.by === 'git' ? this.#resolveGit(removal) : this.#resolveHerdr(removal));
    for (const path of targets.isGuess ? [] : targets.paths) this.#removedPaths.add(path);
    return targets;
  }

  async #resolveGit({ cwd, gitDir, target }: GitRemoval): Promise<Targets> {
    if (cwd === undefined && target && isAbsolute(target)) return { paths: await this.#findWorktreeAt(target) };
    const worktrees = await (cwd === undefined ? this.listWorktreesAt(this.cwd) : this.listWorktreesAt(cwd, gitDir));
    if (cwd === undefined && worktrees.length === 0) {
      throw new GleanerError('unknown', 'the line does not tell which repository it means. Use literal paths');
    }
    if (cwd === undefined || target === undefined) return { paths: await listLinkedPaths(worktrees), isGuess: true };
    // As in git, a unique path suffix takes precedence over a relative path.
    const suffixMatches = worktrees.filter(({ path }) => foldCase(`/${path}`).endsWith(foldCase(`/${target}`)));
    if (suffixMatches.length === 1) return { paths: await listLinkedPaths(suffixMatches) };
    const targetPath = target && (await getRealPath(joinUnresolved(cwd, target)));
    const atPath = (await listLinkedPaths(worktrees)).filter((path) => path === targetPath);
    // Earlier removals in the command line can make the suffix unique.
    const remaining = (await listLinkedPaths(suffixMatches)).filter((path) => !this.#removedPaths.has(path));
    const becomesUnique = remaining.length === 1 && suffixMatches.every(({ isLinked }) => isLinked);
    return { paths: becomesUnique ? [...atPath, ...remaining] : atPath };
  }

  async #resolveHerdr({ workspace, env }: Omit<HerdrRemoval, 'by'>): Promise<Targets> {
    const servers = env ? [getServerPath(env)] : await findServers(process.env);
    const responses = await Promise.all(
      servers.map((server) => listWorkspaces(server, getIntegrationTimeout(this.deadline))),
    );
    // Herdr also accepts a 1-based position in its workspace list.
    const position = Number(/^(?:w_)?(\d+)$/.exec(workspace ?? '')?.[1]);
    const paths = responses.flatMap((response) => {
      if (response.state === 'unanswered') throw new GleanerError('unknown', response.why);
      return (response.state === 'absent' ? [] : response.value)
        .filter(
          ({ workspace_id }, index) => workspace === undefined || workspace_id === workspace || index + 1 === position,
        )
        .flatMap(({ worktree }) => (worktree?.is_linked_worktree ? worktree.checkout_path : []));
    });
    return { paths: await Promise.all(paths.map(getRealPath)), isGuess: workspace === undefined };
  }

  /** `target` is a path in any repository, or a path suffix in the repository of `this.cwd`. */
  async resolvePathTarget(target: string): Promise<Targets> {
    const atPath = await this.#findWorktreeAt(joinUnresolved(this.cwd, target));
    if (isAbsolute(target) && atPath.length > 0) return { paths: atPath };
    const { paths } = await this.#resolveGit({ by: 'git', cwd: this.cwd, target });
    return { paths: [...paths, ...atPath] };
  }

  /** Every worktree that `target` matches as a path, a branch or a Herdr workspace id. */
  async resolveName(target: string): Promise<Targets> {
    if (isAbsolute(target)) return this.resolvePathTarget(target);
    const onBranch = ({ branch }: Worktree) => branch === target || branch === `refs/heads/${target}`;
    const found = await Promise.all([
      this.resolvePathTarget(target).then(({ paths }) => paths),
      this.listWorktreesAt(this.cwd).then((worktrees) => listLinkedPaths(worktrees.filter(onBranch))),
      target.includes('/')
        ? []
        : this.#resolveHerdr({ workspace: target, env: process.env }).then(({ paths }) => paths),
    ]);
    return { paths: found.flat() };
  }

  async #findWorktreeAt(inputPath: string): Promise<string[]> {
    const path = await getRealPath(inputPath);
    return (await findWorktree(path))?.path === path ? [path] : [];
  }
}
