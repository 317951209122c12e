// Reads the config. The schema is imported only if there is a file or an override to validate.
import { DEFAULT_SETTINGS, type Settings } from '../owners/settings.ts';
import type { Config } from './config-schema.ts';
import type { InstancePaths } from './paths.ts';

const { existsSync } = process.getBuiltinModule('node:fs');

const OVERRIDE_VARIABLES = { GLEANER_MODE: 'mode', GLEANER_TICK: 'tick', GLEANER_GRACE: 'grace' } as const;

const listOverrides = () => Object.entries(OVERRIDE_VARIABLES).filter(([variable]) => process.env[variable]);

/** Reads `configFile`, which may be missing, and applies the environment's overrides. */
export const readConfig = async ({ configFile }: InstancePaths): Promise<Config> =>
  (await import('./config-file.ts')).readConfigFile(configFile, listOverrides());

/** Like `readConfig`, but returns the default settings without loading the schema if nothing is configured. */
export const readSettings = async (paths: InstancePaths): Promise<Settings> =>
  existsSync(paths.configFile) || listOverrides().length > 0 ? readConfig(paths) : DEFAULT_SETTINGS;

/** The defaults with the environment's overrides, ignoring the config file. */
export const readOverrides = async (): Promise<Config> =>
  (await import('./config-file.ts')).readConfigFile('/dev/null', listOverrides());
