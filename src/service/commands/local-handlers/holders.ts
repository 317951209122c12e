import type { Holders } from '../../../features/guard/holders.ts';
import { findDirectoryHolders, type HolderSearch } from '../../../features/guard/resolve-directory.ts';
import type { EngineAccess } from '../engine-access.ts';

/** Each search opens the engine, so a call that removes no worktree never loads the addon. */
export function createHolderSearch({ openEngine, isEmbedded }: EngineAccess): HolderSearch {
  return async (directories, caller) => {
    const { findHolders } = await import('../../../features/guard/holders.ts');
    await using handle = await openEngine();
    return await findHolders({ engine: handle.engine, damage: handle.storeCorruption }, directories, {
      ...caller,
      isEmbedded,
    });
  };
}

export const handleHolders = ({ path }: { path: string }, access: EngineAccess): Promise<Holders> =>
  findDirectoryHolders(path, createHolderSearch(access));
