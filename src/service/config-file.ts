import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { readJsonFile } from '../common/json-file.ts';
import { type Config, parseConfig } from './config-schema.ts';

const MAX_BYTES = 2 ** 20;

/** `path` may be missing. Each of `overrides` is an environment variable and the config key that it sets. */
export async function readConfigFile(path: string, overrides: [string, keyof Config][]): Promise<Config> {
  const content = await readJsonFile(path, MAX_BYTES, { isJsonc: true }).catch((error) => {
    throw new GleanerError('usage', getErrorMessage(error));
  });
  const config = parseConfig(content === undefined ? {} : content, path);
  for (const [variable, key] of overrides) {
    Object.assign(config, { [key]: parseConfig({ [key]: process.env[variable] }, variable)[key] });
  }
  return config;
}
