// Detects the creation and removal of Herdr's sockets with file system watches.

import { type FSWatcher, watch } from 'node:fs';
import { basename, dirname } from 'node:path';
import { SerialQueue } from '../../common/async.ts';
import { getErrorCode } from '../../common/errors.ts';
import { findServers, getSessionsDirectory, listSocketPaths } from './client.ts';

/** Used only if a watch cannot be created, for example at the inotify limit. */
const POLL_INTERVAL_MS = 5000;

/** Calls `onServers` initially and whenever the list may have changed. Returns a function that stops watching. */
export function watchServers(env: NodeJS.ProcessEnv, onServers: (servers: string[]) => void): () => Promise<void> {
  let watchers: FSWatcher[] = [];
  let timer: NodeJS.Timeout | undefined;
  const scanQueue = new SerialQueue();
  let isStopped = false;

  /** Watches `entry` in `directory`, or all entries. If `directory` is missing, watches its parent for its creation. */
  const watchDirectory = (directory: string, entry?: string): void => {
    const onEvent = (kind: string, name: string | null) => {
      if (kind === 'rename' && (!entry || !name || name === entry || name === basename(directory))) scheduleScan();
    };
    try {
      watchers.push(watch(directory, { persistent: false }, onEvent).on('error', scheduleScan));
    } catch (error) {
      if (getErrorCode(error) === 'ENOENT' && dirname(directory) !== directory)
        watchDirectory(dirname(directory), basename(directory));
      else if (getErrorCode(error) !== 'ENOTDIR') timer ??= setTimeout(scheduleScan, POLL_INTERVAL_MS).unref();
    }
  };

  const unwatch = () => {
    for (const watcher of watchers) watcher.close();
    clearTimeout(timer);
    [watchers, timer] = [[], undefined];
  };

  const scanServers = async () => {
    if (isStopped) return;
    // Create each watch before reading its directory, so that no entry created in between is missed.
    unwatch();
    watchDirectory(getSessionsDirectory(env));
    for (const socket of await listSocketPaths(env)) watchDirectory(dirname(socket), basename(socket));
    const servers = await findServers(env);
    if (!isStopped) onServers(servers);
  };

  function scheduleScan(): void {
    scanQueue.enqueueCoalesced(scanServers);
  }

  scheduleScan();
  return async () => {
    isStopped = true;
    await scanQueue.idle;
    unwatch();
  };
}
