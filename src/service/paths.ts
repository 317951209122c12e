// The file paths of an instance. The daemon and its clients must derive the same paths.
import { GleanerError } from '../common/errors.ts';
import { listSiblingStateDirs, readStoredBootScope } from '../owners/state-directories.ts';

// An `import` of node:fs would also load Node's streams, which slows the start-up of `run` and the hooks.
const { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, existsSync } =
  process.getBuiltinModule('node:fs');
const { dirname, isAbsolute, join, resolve } = process.getBuiltinModule('node:path');

const MAX_SOCKET_BYTES = 103;

export interface InstancePaths {
  stateDir: string;
  configFile: string;
  logFile: string;
  socket: string;
}

function getSocketPath(stateDir: string): string {
  const path = join(stateDir, 'control.sock');
  if (Buffer.byteLength(path) <= MAX_SOCKET_BYTES) return path;
  const name = process.getBuiltinModule('node:crypto').hash('sha256', stateDir).slice(0, 32);
  // Not TMPDIR, which differs from client to client.
  return `/tmp/gleaner-${process.geteuid?.()}/${name}.sock`;
}

export function createInstancePaths(
  directory: string,
  configFile = join(resolve(directory), 'config.json'),
): InstancePaths {
  const stateDir = resolve(directory);
  return { stateDir, configFile, logFile: join(stateDir, 'gleaner.log'), socket: getSocketPath(stateDir) };
}

/** Containers and NFS share home directories. macOS changes its host name with the network, so it is not used there. */
function getHostDirectoryName(): string {
  if (process.platform !== 'linux') return process.platform;
  const host = process.getBuiltinModule('node:os').hostname();
  return `${host.replace(/[^\w.-]/g, '_')}-${readlinkSync('/proc/self/ns/pid').replace(/\D/g, '')}`;
}

/** 3: it has a daemon's socket; 2: a daemon's records; 1: keep records; 0: nothing that was written since this boot. */
function rankStateDir(stateDir: string, bootId: string): number {
  const isFromCurrentBoot = (...parts: string[]) =>
    readStoredBootScope(join(stateDir, 'procs', ...parts))?.startsWith(bootId);
  if (isFromCurrentBoot('owners.json')) return existsSync(getSocketPath(stateDir)) ? 3 : 2;
  try {
    return readdirSync(join(stateDir, 'procs', 'keep')).some((name) => isFromCurrentBoot('keep', name)) ? 1 : 0;
  } catch {
    return 0;
  }
}

/** The host name can change, so it only names a new directory. One that is in use is recognised by its boot id. */
function resolveStateDir(byHostName: string): string {
  const candidates = listSiblingStateDirs(byHostName);
  if (candidates.length === 1) return byHostName;
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  const ranks = candidates.map((stateDir) => rankStateDir(stateDir, bootId));
  const maxRank = Math.max(...ranks);
  return (maxRank > 0 && candidates[ranks.indexOf(maxRank)]) || byHostName;
}

/** As the XDG specification asks, a relative value is ignored. */
export function getXdgDirectory(variable: string, fallback: string, env = process.env): string {
  const value = env[variable];
  return value && isAbsolute(value) ? value : join(env.HOME || process.getBuiltinModule('node:os').homedir(), fallback);
}

/** The paths of the instance that `env` selects. */
export function resolveInstancePaths(env: NodeJS.ProcessEnv = process.env): InstancePaths {
  if (env.GLEANER_HOME) return createInstancePaths(env.GLEANER_HOME);
  return createInstancePaths(
    resolveStateDir(join(getXdgDirectory('XDG_STATE_HOME', '.local/state', env), 'gleaner', getHostDirectoryName())),
    join(getXdgDirectory('XDG_CONFIG_HOME', '.config', env), 'gleaner', 'config.json'),
  );
}

/** Throws unless the socket's directory is private: in /tmp, another user could have created it. */
export function checkSocketDirectory({ socket, stateDir }: InstancePaths): void {
  const directory = dirname(socket);
  const stats = directory === stateDir ? undefined : lstatSync(directory, { throwIfNoEntry: false });
  if (stats && !(stats.isDirectory() && stats.uid === process.geteuid?.() && (stats.mode & 0o077) === 0)) {
    throw new GleanerError(
      'refused',
      `${directory} is not a private directory of yours. Remove it, or shorten GLEANER_HOME`,
    );
  }
}

/** Returns `/` if the cwd cannot be read, as after its removal. */
export function getWorkingDirectory(): string {
  try {
    return process.cwd();
  } catch {
    return '/';
  }
}

/** Changes to `/` if the cwd was removed, because Node cannot start a thread there. Returns the cwd. */
export function leaveRemovedDirectory(): string {
  if (getWorkingDirectory() === '/' || !existsSync(getWorkingDirectory())) process.chdir('/');
  return getWorkingDirectory();
}

export function createPrivateDirectory(path: string): void {
  try {
    mkdirSync(path, { recursive: true, mode: 0o700 });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new GleanerError('usage', `cannot make the directory ${path}: ${code}. Name another with GLEANER_HOME`);
  }
}
