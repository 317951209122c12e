// The client of Herdr's API socket. `server` is always a socket path. No function rejects.
import { readdir, stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Method, Result } from './replies.ts';
import { isNotRunningError, type Response, sendRequest } from './transport.ts';

export type { PaneInfo, Snapshot } from './replies.ts';
export type { Response as Answer } from './transport.ts';

export const HERDR_TIMEOUT_MS = 3000;

const getConfigDirectory = (env: NodeJS.ProcessEnv): string =>
  join(env.XDG_CONFIG_HOME || join(env.HOME || homedir(), '.config'), 'herdr');

/** The socket path that `herdr [--session NAME]` uses with `env`. The server may not be running. */
export function getServerPath(env: NodeJS.ProcessEnv, session?: string): string {
  if (!session && env.HERDR_SOCKET_PATH) return env.HERDR_SOCKET_PATH;
  const name = session || env.HERDR_SESSION || 'default';
  return join(getConfigDirectory(env), name === 'default' ? '' : join('sessions', name), 'herdr.sock');
}

export const getSessionsDirectory = (env: NodeJS.ProcessEnv): string => join(getConfigDirectory(env), 'sessions');

/** The candidate socket paths: the one that `env` selects, the default one and each named session's. */
export async function listSocketPaths(env: NodeJS.ProcessEnv): Promise<string[]> {
  const sessions = await readdir(getSessionsDirectory(env)).catch(() => []);
  return [...new Set([getServerPath(env), ...['default', ...sessions].map((name) => getServerPath(env, name))])];
}

/** The socket paths that exist, deduplicated by inode. */
export async function findServers(env: NodeJS.ProcessEnv): Promise<string[]> {
  const sockets = await Promise.all(
    (await listSocketPaths(env)).map((path) =>
      stat(path, { bigint: true }).then(
        (file) => ({ path, key: file.isSocket() && `${file.dev}:${file.ino}` }),
        (error) => ({ path, key: !isNotRunningError(error) && path }),
      ),
    ),
  );
  return sockets
    .filter(({ key }, index) => key && sockets.findIndex((socket) => socket.key === key) === index)
    .map(({ path }) => path);
}

async function callMethod<M extends Method>(
  server: string,
  method: M,
  params: object,
  timeoutMs = HERDR_TIMEOUT_MS,
  abort?: AbortSignal,
): Promise<Response<Result<M>>> {
  const response = await sendRequest(server, { method, params }, timeoutMs, abort);
  if (response.state !== 'answered') return response;
  // Imported lazily: every reap queries Herdr, and most systems do not run it.
  const { parseReply } = await import('./replies.ts');
  return parseReply(server, method, response.value);
}

export const readSnapshot = (server: string, timeoutMs?: number, abort?: AbortSignal) =>
  callMethod(server, 'session.snapshot', {}, timeoutMs, abort);

export const readProcessInfo = (server: string, paneId: string, timeoutMs?: number, abort?: AbortSignal) =>
  callMethod(server, 'pane.process_info', { pane_id: paneId }, timeoutMs, abort);

export const listWorkspaces = (server: string, timeoutMs?: number) =>
  callMethod(server, 'workspace.list', {}, timeoutMs);

export const removeWorktree = (server: string, workspaceId: string, timeoutMs?: number) =>
  callMethod(server, 'worktree.remove', { workspace_id: workspaceId }, timeoutMs);

/** Herdr truncates `title` to 80 characters and `body` to 240. A successful response can have `shown: false`. */
export const showNotification = (server: string, title: string, body: string, timeoutMs?: number) =>
  callMethod(server, 'notification.show', { title, body }, timeoutMs);
