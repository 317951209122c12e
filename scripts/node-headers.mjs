import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Returns environment variables that point node-gyp to the local Node headers, if present, to avoid a download. */
export function getLocalHeadersEnv() {
  const prefix = dirname(dirname(process.execPath));
  return existsSync(join(prefix, 'include/node/node_api.h')) ? { npm_config_nodedir: prefix } : {};
}
