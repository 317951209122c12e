// Starts and stops the daemon from another process.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { sleep } from '../../common/async.ts';
import { type ErrorKind, GleanerError } from '../../common/errors.ts';
import { getCliPath } from '../../common/package.ts';
import { withoutMarker } from '../../owners/environment.ts';
import { waitForExits } from '../../process/exits.ts';
import { readPeer } from '../../process/self.ts';
import { mayBeRunning } from '../../process/table.ts';
import { stopChild } from '../../reap/child-signals.ts';
import { readSettings } from '../config.ts';
import type { InstancePaths } from '../paths.ts';
import { type About, ALREADY_RUNNING_MESSAGE } from '../protocol.ts';
import { NoReplyError, sendRequest } from './client.ts';
import { isOutdated, requestVersionInfo } from './connect.ts';

const START_STOP_TIMEOUT_MS = 30_000;
const POLL_MS = 10;

/** For a daemon that failed to start. */
const ERROR_KIND_BY_EXIT_STATUS: Record<number, ErrorKind> = { 1: 'refused', 2: 'usage' };

/**
 * Resolves with undefined if no daemon runs. On a timeout, the error names the pid from the socket's peer credentials.
 */
export async function findDaemon(paths: InstancePaths): Promise<About | undefined> {
  try {
    return await requestVersionInfo(paths);
  } catch (error) {
    if (!(error instanceof NoReplyError && error.reason === 'timed out')) throw error;
    const socket = createConnection(paths.socket);
    const peer = await once(socket, 'connect').then(
      () => readPeer(socket),
      () => undefined,
    );
    socket.destroy();
    if (!peer || peer.fault || peer.pid < 2) throw error;
    throw new GleanerError('unknown', `${error.message}. If it stays so, \`kill -KILL ${peer.pid}\` loses no owner`);
  }
}

/** Resolves with the daemon that was stopped, once it has exited. Its owners stay in the store. */
export async function stopDaemon(paths: InstancePaths, running?: About): Promise<About | undefined> {
  const versionInfo = running ?? (await findDaemon(paths));
  if (!versionInfo) return undefined;
  await sendRequest(paths, { cmd: 'shutdown', pid: versionInfo.pid }).catch((error: GleanerError) => {
    // Ignore connection errors: the daemon may exit before it replies, or another client may have stopped it.
    if (error.kind !== 'unknown') throw error;
  });
  await waitForExits([versionInfo], START_STOP_TIMEOUT_MS);
  if (mayBeRunning(versionInfo)) throw new GleanerError('unknown', `the daemon (pid ${versionInfo.pid}) did not stop`);
  return versionInfo;
}

/** Resolves once a daemon replies. A daemon of an older version is replaced. */
export async function startDaemon(paths: InstancePaths): Promise<{ versionInfo: About; started: boolean }> {
  const { markerKey } = await readSettings(paths);
  const env = withoutMarker(process.env, markerKey);
  if (env.GLEANER_HOME) env.GLEANER_HOME = paths.stateDir;

  let attempt: ReturnType<typeof spawnDaemon> | undefined;
  try {
    for (
      const deadline = performance.now() + START_STOP_TIMEOUT_MS;
      performance.now() < deadline;
      await sleep(POLL_MS)
    ) {
      // A daemon that is stopping may drop the connection.
      const versionInfo = await findDaemon(paths).catch((error) => {
        if (!(error instanceof NoReplyError && error.reason === 'dropped')) throw error;
      });
      if (versionInfo && !isOutdated(versionInfo)) {
        const started = versionInfo.pid === attempt?.child.pid;
        // Stop a child that lost the race: it could still acquire the lock if the running daemon were stopped.
        if (attempt && !started) await stopChild(attempt.child, START_STOP_TIMEOUT_MS);
        return { versionInfo, started };
      }
      if (versionInfo) await stopDaemon(paths, versionInfo);
      // Retry if the lock was taken: its holder may be starting or stopping.
      if (!attempt || (attempt.hasExited && attempt.stderr.includes(ALREADY_RUNNING_MESSAGE)))
        attempt = spawnDaemon(env);
      else if (attempt.hasExited) break;
    }
  } finally {
    attempt?.detach();
  }
  const reason = attempt?.stderr.replace(/^gleaner: /, '').trim() || `it does not answer. See ${paths.logFile}`;
  throw new GleanerError(
    ERROR_KIND_BY_EXIT_STATUS[attempt?.child.exitCode ?? 0] ?? 'unknown',
    `cannot start the daemon: ${reason}`,
  );
}

function spawnDaemon(env: NodeJS.ProcessEnv) {
  const child = spawn(process.execPath, [getCliPath(), 'daemon'], {
    cwd: '/',
    detached: true,
    env,
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const attempt = {
    child,
    stderr: '',
    hasExited: false,
    detach() {
      child.stderr.destroy();
      child.unref();
    },
  };
  child.stderr.on('data', (text) => (attempt.stderr += text));
  child.on('error', ({ message }) => (attempt.stderr += message)).on('close', () => (attempt.hasExited = true));
  return attempt;
}
