import type { Dirent, Stats } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { undefinedIfMissing } from '../../common/errors.ts';

/** Undefined if `directory` does not exist. Rejects on any other error. */
export const readEntries = (directory: string): Promise<Dirent[] | undefined> =>
  readdir(directory, { withFileTypes: true }).catch(undefinedIfMissing);

/** Some file systems do not record `birthtimeMs`; `mtimeMs` is then the closest upper bound. */
export const getCreationTime = (stats: Stats): number => Math.min(stats.birthtimeMs || stats.mtimeMs, stats.mtimeMs);
