// Claude Code's scratchpads: <base>/claude-<uid>/<project>/<session>/scratchpad. Anyone may write in a base.

import { lstatSync, realpathSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { forEachYielding } from '../../common/async.ts';
import { formatReadError, getErrorCause, getErrorCode, isMissing } from '../../common/errors.ts';
import type { InvalidScratchpad, Scratchpad } from '../../policy/sweep/sources.ts';
import { getCreationTime, readEntries } from './directory-entries.ts';

export interface Scratchpads {
  valid: Scratchpad[];
  invalid: InvalidScratchpad[];
  /** The `claude-<uid>` directories that this user owns. */
  userDirectories: string[];
  problems: string[];
}

function tryRead(path: string, found: Scratchpads, read: () => void): void {
  try {
    read();
  } catch (error) {
    if (!isMissing(error)) found.problems.push(formatReadError(path, error));
  }
}

function rejectLink(path: string, found: Scratchpads): void {
  tryRead(path, found, () => found.invalid.push({ root: realpathSync.native(path), problem: `${path} is a symlink` }));
}

async function listRealDirectories(directory: string, found: Scratchpads): Promise<string[]> {
  const entries = await readEntries(directory).catch((error: unknown) => {
    found.problems.push(formatReadError(directory, error));
  });
  const names: string[] = [];
  for (const entry of entries ?? []) {
    if (entry.isSymbolicLink()) rejectLink(`${directory}/${entry.name}`, found);
    else if (entry.isDirectory()) names.push(entry.name);
  }
  return names;
}

async function searchProject(userDirectory: string, project: string, found: Scratchpads): Promise<void> {
  await forEachYielding(await listRealDirectories(`${userDirectory}/${project}`, found), (sessionId) => {
    const session = `${userDirectory}/${project}/${sessionId}`;
    const root = `${session}/scratchpad`;
    tryRead(root, found, () => {
      const stats = lstatSync(root, { throwIfNoEntry: false });
      if (stats?.isSymbolicLink()) rejectLink(root, found);
      else if (stats?.isDirectory())
        found.valid.push({ root, project, sessionId, createdAt: getCreationTime(lstatSync(session)) });
    });
  });
}

/** Follows a link in a base's own path, as macOS needs for /tmp, and none below it. */
export async function findScratchpads(bases: readonly string[], uid: number): Promise<Scratchpads> {
  const found: Scratchpads = { valid: [], invalid: [], userDirectories: [], problems: [] };
  for (const base of bases) {
    tryRead(base, found, () => {
      const directory = join(realpathSync.native(base), `claude-${uid}`);
      const stats = lstatSync(directory);
      if (stats.isSymbolicLink()) rejectLink(directory, found);
      else if (stats.uid !== uid) found.invalid.push({ root: directory, problem: `${directory} is another user's` });
      else if (stats.isDirectory() && !found.userDirectories.includes(directory)) found.userDirectories.push(directory);
    });
  }
  for (const directory of found.userDirectories) {
    await Promise.all(
      (await listRealDirectories(directory, found)).map((project) => searchProject(directory, project, found)),
    );
  }
  return found;
}

/** Excludes the scratchpads from Spotlight indexing. Returns the number of files created. */
export async function hideFromSpotlight(
  scratchpads: Scratchpads,
): Promise<{ createdCount: number; problems: string[] }> {
  const outcome = { createdCount: 0, problems: [] as string[] };
  for (const directory of [...scratchpads.userDirectories, ...scratchpads.valid.map(({ root }) => root)]) {
    const path = join(directory, '.metadata_never_index');
    try {
      // Exclusive creation neither empties a file nor follows a link.
      await writeFile(path, '', { flag: 'wx', mode: 0o600 });
      outcome.createdCount++;
    } catch (error) {
      if (getErrorCode(error) !== 'EEXIST' && !isMissing(error))
        outcome.problems.push(`cannot make ${path}: ${getErrorCause(error)}`);
    }
  }
  return outcome;
}
