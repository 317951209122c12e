// Requests a slot from a service in another process. The queue position and the lease survive its restart.

import { sleep } from '../../common/async.ts';
import { getErrorMessage } from '../../common/errors.ts';
import type { SlotPlace } from '../../features/slots/scheduler.ts';
import type { InstancePaths } from '../paths.ts';
import { type Reply, unwrapReply } from '../protocol.ts';
import { type Client, sendRequest, tryConnect } from './client.ts';

/** The environment variable that holds the id of the enclosing lease. */
export const SLOT_KEY = 'GLEANER_SLOT';
export const MAX_WEIGHT = 1_000_000;
export const MAX_LABEL_LENGTH = 200;

/** Long, because many clients may send their requests at once. */
const REPLY_TIMEOUT_MS = 30_000;
const RESTART_TIMEOUT_MS = 10_000;
const RECONNECT_MS = 200;
const FREE_TIMEOUT_MS = 2000;

/** The fields of `slot-ask`. */
export interface SlotRequest {
  weight?: number;
  label?: string;
  ttlMs?: number;
  owner?: string;
  inside?: string;
  wraps?: boolean;
}

/** The reply to `slot-ask` and `slot-wait`. */
export type QueueState = { lease: string; granted: boolean } & Partial<SlotPlace>;

export interface SlotWaitOptions {
  /** Called with the initial queue position, and after each change. */
  onWait?: (position: SlotPlace) => void;
  /** Cancels the wait. */
  signal?: AbortSignal;
}

export interface Slot {
  /** Undefined if no service was reachable. */
  lease?: string;
  /** Why there is no `lease`. */
  unqueued?: string;
  /** Add these to a child's environment, so that its own slot requests are granted immediately. */
  env: Record<string, string>;
  /** Never rejects. */
  free(): Promise<void>;
}

const createUnqueuedSlot = (reason: string): Slot => ({ unqueued: reason, env: {}, free: async () => {} });

/** Retries until a daemon replies, because a restarted daemon restores `lease` from its records. */
async function freeAfterRestart(paths: InstancePaths, lease: string): Promise<void> {
  const message = { cmd: 'slot-free', lease };
  const reply = await sendRequest(paths, message, { timeoutMs: FREE_TIMEOUT_MS }).catch(() => undefined);
  if (!reply) setTimeout(freeAfterRestart, FREE_TIMEOUT_MS, paths, lease).unref();
}

function createGrantedSlot(client: Client, paths: InstancePaths, lease: string): Slot {
  const free = () =>
    client
      .request({ cmd: 'slot-free', lease }, { timeoutMs: FREE_TIMEOUT_MS })
      .catch(() => freeAfterRestart(paths, lease))
      .then(() => client.close());
  return { lease, env: { [SLOT_KEY]: lease }, free };
}

/** Resolves when the slot is granted or no service is reachable. Rejects if the request is refused. */
export async function queueForSlot(
  paths: InstancePaths,
  request: SlotRequest,
  { onWait, signal }: SlotWaitOptions,
): Promise<Slot> {
  let client: Client | undefined;
  let lease: string | undefined;
  let disconnectedAt: number | undefined;
  let hasConnected = false;
  const disconnect = () => client?.close();

  const sendNextRequest = async (): Promise<Reply | undefined> => {
    client ??= await tryConnect(paths);
    if (!client || signal?.aborted) return undefined;
    hasConnected = true;
    if (!lease) return client.send({ cmd: 'slot-ask', ...request }, { timeoutMs: REPLY_TIMEOUT_MS });
    if (disconnectedAt !== undefined) await client.request({ cmd: 'version' }, { timeoutMs: REPLY_TIMEOUT_MS });
    disconnectedAt = undefined;
    return client.send({ cmd: 'slot-wait', lease, progress: Boolean(onWait) }, { timeoutMs: Number.POSITIVE_INFINITY });
  };

  signal?.addEventListener('abort', disconnect);
  try {
    for (;;) {
      const requestedAt = performance.now();
      const reply = await sendNextRequest().catch((error): Reply => ({ ok: false, error: getErrorMessage(error) }));
      signal?.throwIfAborted();
      if (reply && !reply.ok && reply.refused && lease) {
        // The restarted daemon does not know `lease`, so request a new one.
        lease = undefined;
      } else if (reply && (reply.ok || reply.refused)) {
        const { lease: id, granted, ...position } = unwrapReply<QueueState>(reply);
        [lease, disconnectedAt] = [id, undefined];
        if (granted && client) return createGrantedSlot(client, paths, id);
        onWait?.(position as SlotPlace);
      } else {
        disconnect();
        client = undefined;
        disconnectedAt ??= lease ? performance.now() : requestedAt;
        if (!reply && !hasConnected) return createUnqueuedSlot('no daemon runs');
        if (performance.now() - disconnectedAt > RESTART_TIMEOUT_MS)
          return createUnqueuedSlot(reply?.error ?? 'the daemon has stopped');
        await sleep(RECONNECT_MS, signal);
      }
    }
  } catch (error) {
    disconnect();
    throw error;
  } finally {
    signal?.removeEventListener('abort', disconnect);
  }
}
