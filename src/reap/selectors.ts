// The selectors for `reap --checkout`, `reap PID` and `reap --mine`.

import { GleanerError } from '../common/errors.ts';
import { quoteForShell, toPrintable } from '../common/text.ts';
import { findCheckout, resolvePath } from '../integrations/worktree.ts';
import type { Owner } from '../owners/owner.ts';
import { getOwnerId, hasCwdWithin, isWithin, valueOrUndefined } from '../policy/tree.ts';
import type { Identity } from '../process/types.ts';
import type { CandidateSelector } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { selectOwned } from './owner-selector.ts';
import { inferRunOwners } from './ownership-facts.ts';
import { ProcessSnapshot } from './snapshot.ts';

/** Selects the processes whose cwd is in `path`, which must be a real path. Does not validate `path`. */
function createDirectorySelector(engine: Engine, path: string): CandidateSelector {
  return {
    label: { checkout: path, reason: 'asked for' },
    checksCwd: true,
    async select(snapshot, { since }) {
      const found = since ? await snapshot.listStartedSince(since) : (await snapshot.findByCwd([path])).processes;
      await snapshot.readFacts(found, 'cwd');
      const candidates = found.filter((process) => hasCwdWithin(process, path));
      await snapshot.filterOrphans(candidates);
      return { scope: { kind: 'checkout', path }, candidates };
    },
    createOrphanFilter: () => ({
      probe: engine.environments.markerMatcher,
      ids: [],
      container: 0,
      controlGroup: '',
      directory: path,
      subreapers: [1, ...[...engine.registry.subreapers].map((key) => Number.parseInt(key, 10))],
      ancestors: [],
    }),
  };
}

const GIT_TIMEOUT_MS = 5000;

/** Whether the removed `path` was a linked worktree, by an owner's record or by a repository near it. */
async function wasWorktree(engine: Engine, path: string, cwd: string): Promise<boolean> {
  if (engine.registry.owners.some(({ worktree }) => worktree?.path === path)) return true;
  const { isKnownWorktree } = await import('../integrations/removed-worktree.ts');
  return isKnownWorktree(path, cwd, GIT_TIMEOUT_MS);
}

/** `reap --checkout`. Rejects a path that is no linked worktree, or in which a live owner works. */
export async function createWorktreeSelector(
  engine: Engine,
  requestedPath: string,
  cwd: string,
): Promise<CandidateSelector> {
  const path = await resolvePath(requestedPath);
  const checkout = await findCheckout(path);
  const refuse = (why: string) => new GleanerError('refused', `${toPrintable(path)} ${why}`);
  if (!(checkout?.path === path ? checkout.linked : await wasWorktree(engine, path, cwd))) {
    const advice = `To see what works there, and how to stop it: gleaner holders ${quoteForShell(path)}`;
    if (checkout?.path === path) throw refuse(`is a main checkout, where people work too. ${advice}`);
    if (checkout?.linked)
      throw refuse(`is inside a worktree. Name its top: gleaner reap --checkout ${quoteForShell(checkout.path)}`);
    throw refuse(`is not a linked worktree, nor a removed one that git or an owner's record knows. ${advice}`);
  }

  const snapshot = new ProcessSnapshot(engine);
  const runs = await inferRunOwners(
    snapshot,
    await snapshot.withAncestors((await snapshot.findByCwd([path])).processes),
  );
  const live = [...engine.registry.liveOwners, ...runs];
  const processes = await snapshot.loadIdentities(live);
  await snapshot.readFacts(processes, 'cwd');
  const worker = live.find((owner) => {
    const process = snapshot.processes.get(owner.pid);
    return process && (owner.worktree?.path === path || isWithin(valueOrUndefined(process.cwd)?.path ?? '', path));
  });
  if (worker)
    throw refuse(`is in use by the live ${worker.role} ${getOwnerId(worker)} (pid ${worker.pid}). End it first`);
  return createDirectorySelector(engine, path);
}

/** Selects the `named` processes. */
export const createProcessSelector = (named: readonly Identity[]): CandidateSelector => ({
  label: { reason: 'asked for' },
  select: async (snapshot) => ({
    scope: { kind: 'processes', named },
    candidates: await snapshot.loadIdentities(named),
  }),
});

/** Selects the detached processes of the live `owner`. */
export const createDetachedSelector = (owner: Owner): CandidateSelector => ({
  label: { owner: getOwnerId(owner), reason: 'asked for' },
  async select(snapshot, range) {
    const { candidates } = await selectOwned(snapshot, { kind: 'owner', owner }, range);
    return { scope: { kind: 'detached', owner }, candidates };
  },
});
