import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { getXdgDirectory } from '../../service/paths.ts';

/** An agent's config directory: the value of `variable`, or else `fallback` below the home directory. */
export const resolveConfigDirectory = (variable: string, fallback: string): string =>
  resolve(process.env[variable]?.replace(/^~(?=\/|$)/, homedir) || join(homedir(), fallback));

/** A path in the data directory, which agents' settings refer to and which is stable across upgrades. */
export const getDataPath = (...parts: string[]): string =>
  join(getXdgDirectory('XDG_DATA_HOME', '.local/share'), 'gleaner', ...parts);

export const getLauncherPath = (): string => getDataPath('bin/gleaner');
export const getPiLoaderPath = (): string => getDataPath('pi');
export const getPackageCopyPath = (): string => getDataPath('package');
