import { GleanerError } from '../../common/errors.ts';
import { getCliPath, getNodePath, getVersion } from '../../common/package.ts';
import { createInstancePaths, type InstancePaths, resolveInstancePaths } from '../paths.ts';
import type { About } from '../protocol.ts';
import { type Client, sendRequest, tryConnect } from './client.ts';

export interface ConnectOptions {
  /** The state directory of an embedded service, or a `GLEANER_HOME`. By default, the environment's instance. */
  stateDir?: string;
  /** Start a daemon when none runs, and replace one that is older than this package. */
  start?: boolean;
}

export const requestVersionInfo = (paths: InstancePaths): Promise<About | undefined> =>
  sendRequest<About>(paths, { cmd: 'version' });

export const isOutdated = (versionInfo: About): boolean =>
  versionInfo.standalone && versionInfo.version.localeCompare(getVersion(), 'en', { numeric: true }) < 0;

/** Uses an intermediate process that exits, because a daemon refuses to register its own ancestors as owners. */
async function startDaemonViaCli(env: NodeJS.ProcessEnv): Promise<void> {
  const { execFile } = await import('node:child_process');
  await new Promise<void>((resolve, reject) => {
    execFile(getNodePath(), [getCliPath(), 'daemon', 'start'], { env }, (error, _, stderr) => {
      if (error) reject(new GleanerError('unknown', stderr.replace(/^gleaner: /, '').trim() || error.message));
      else resolve();
    });
  });
}

/** Connects to a daemon or an embedded service. Rejects when none runs. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  // Validated without valibot, which would slow the start-up of the hooks.
  const types: Record<string, string> = { stateDir: 'string', start: 'boolean' };
  for (const [key, value] of Object.entries(options)) {
    if (value === undefined || typeof value === types[key]) continue;
    throw new GleanerError('usage', `connect: ${key}: ${types[key] ? `expected a ${types[key]}` : 'unknown key'}`);
  }
  const { stateDir, start } = options;
  const paths = stateDir ? createInstancePaths(stateDir) : resolveInstancePaths();
  if (start) {
    const versionInfo = await requestVersionInfo(paths);
    if (!versionInfo || isOutdated(versionInfo)) {
      await startDaemonViaCli({ ...process.env, ...(stateDir && { GLEANER_HOME: paths.stateDir }) });
    }
  }
  const client = await tryConnect(paths);
  if (!client) throw new GleanerError('unknown', 'no daemon runs. Start one with `gleaner daemon start`');
  return client;
}
