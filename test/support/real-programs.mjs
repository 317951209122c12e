// Locates the real programs that .ci/real-programs.sh installs.
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

const directory = join(process.env.GLEANER_CI_TOOLS ?? '/var/cache/gleaner-ci', 'programs');
const binDirectories = ['conda/bin', 'npm/node_modules/.bin'].map((path) => join(directory, path));

/** The absolute path of an installed program, such as `redis-server` or `xz`, or undefined. */
export function findProgram(name) {
  if (!existsSync(join(directory, 'installed'))) return undefined;
  return binDirectories.map((bin) => join(bin, name)).find(existsSync);
}

/** A PATH in which the installed programs precede those of `basePath`. */
export const prependProgramPath = (basePath) => [...binDirectories, basePath].join(delimiter);

/** The reason for `requireCapability` if one of `names` is not installed, else undefined. */
export function describeMissingPrograms(names) {
  const missing = names.filter((name) => !findProgram(name));
  return missing.length > 0 ? `${missing.join(', ')}: run .ci/real-programs.sh` : undefined;
}
