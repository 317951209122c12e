import { stat } from 'node:fs/promises';
import { GleanerError, getErrorCause } from '../../common/errors.ts';
import { toPrintable } from '../../common/text.ts';
import { resolvePath } from '../../integrations/worktree.ts';
import { withDeadline } from './deadline.ts';
import type { Caller } from './exempt.ts';
import type { Holders } from './holders.ts';

/** `findHolders`, on an engine that may have to be opened first. */
export type HolderSearch = (paths: string[], caller: Caller) => Promise<Holders[]>;

/** The real path of `inputPath`. The directory need not exist. */
export async function resolveDirectory(inputPath: string): Promise<string> {
  if (typeof inputPath !== 'string' || inputPath === '')
    throw new GleanerError('usage', 'name a directory: the path is empty');
  const path = await resolvePath(inputPath).catch((error) => {
    throw new GleanerError('usage', `cannot resolve ${toPrintable(inputPath)}: ${getErrorCause(error)}`);
  });
  const stats = await stat(path).catch(() => undefined);
  if (stats && !stats.isDirectory()) throw new GleanerError('usage', `${toPrintable(path)} is not a directory`);
  return path;
}

export function findDirectoryHolders(inputPath: string, search: HolderSearch): Promise<Holders> {
  return withDeadline(
    async (deadline) => (await search([await resolveDirectory(inputPath)], { deadline }))[0] as Holders,
  );
}
