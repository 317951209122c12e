// The library's slot API, for the daemon and for an embedded service.
import * as v from 'valibot';
import { durationSchema } from '../../common/schema.ts';
import type { SlotPlace, SlotStatus } from '../../features/slots/scheduler.ts';
import { formatUnsupportedMessage, isSupported } from '../../process/system.ts';
import {
  type QueueState,
  queueForSlot,
  SLOT_KEY,
  type Slot,
  type SlotRequest,
  type SlotWaitOptions,
} from '../client/slots.ts';
import { createInstancePaths, resolveInstancePaths } from '../paths.ts';
import { type Message, unwrapReply } from '../protocol.ts';
import { validateOptions } from './options.ts';
import type { Service } from './service.ts';
import type { Worker, WorkerOptions } from './spawn.ts';

export interface SlotOptions extends SlotWaitOptions {
  /** A whole number; 1 by default. */
  weight?: number;
  /** Shown to the clients that are queued behind it. */
  label?: string;
  /** How long the lease may last: `"10m"`, or a number of seconds. */
  ttl?: string | number;
  /** The id of the owner that the request is queued for. By default, the owner of this process. */
  owner?: string;
  /** A lease whose capacity it shares. By default, the one that this process runs in. */
  inside?: string;
}

const durationsSchema = v.object({ ttl: v.optional(durationSchema), for: v.optional(durationSchema) });

function toSlotRequest(functionName: string, options: SlotOptions): SlotRequest {
  const { weight, label, owner, inside = process.env[SLOT_KEY] } = options;
  return { weight, label, owner, inside, ttlMs: validateOptions(functionName, durationsSchema, options).ttl };
}

/** Waits for a slot of the daemon, or of the service in `stateDir`. With neither, it resolves at once. */
export async function takeSlot(options: SlotOptions & { stateDir?: string } = {}): Promise<Slot> {
  const request = toSlotRequest('takeSlot', options);
  if (!isSupported()) return { unqueued: formatUnsupportedMessage(), env: {}, free: async () => {} };
  return queueForSlot(
    options.stateDir ? createInstancePaths(options.stateDir) : resolveInstancePaths(),
    request,
    options,
  );
}

/** `service.slots`. */
export class ServiceSlots {
  readonly #service: Pick<Service, 'handle' | 'spawn'>;

  /** @internal */
  constructor(service: Pick<Service, 'handle' | 'spawn'>) {
    this.#service = service;
  }

  /** Resolves when the slot is granted. The lease lasts until `free()`, its `ttl` or the service's `stop()`. */
  async take(options: SlotOptions = {}): Promise<Slot> {
    const { onWait, signal } = options;
    let queueState = await this.#request<QueueState>({ cmd: 'slot-ask', ...toSlotRequest('slots.take', options) });
    const { lease } = queueState;
    const free = async () => void (await this.#service.handle({ cmd: 'slot-free', lease }));
    signal?.addEventListener('abort', free);
    try {
      for (;;) {
        signal?.throwIfAborted();
        const { lease: _, granted, ...position } = queueState;
        if (granted) return { lease, env: { [SLOT_KEY]: lease }, free };
        onWait?.(position as SlotPlace);
        queueState = await this.#request({ cmd: 'slot-wait', lease, progress: Boolean(onWait) });
      }
    } catch (error) {
      await free();
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener('abort', free);
    }
  }

  /** As `gleaner slot run`: waits for a slot, then spawns a worker. The slot is freed when the worker is reaped. */
  async run(command: string, args: readonly string[] = [], options: SlotOptions & WorkerOptions = {}): Promise<Worker> {
    const slot = await this.take(options);
    try {
      const env = { ...(options.env ?? process.env), ...slot.env };
      const { weight, label, ttl, owner, inside, onWait, ...workerOptions } = options;
      const worker = this.#service.spawn(command, args, { ...workerOptions, env });
      // Not awaited: the caller must receive `worker.child` before its first event.
      this.#request({ cmd: 'slot-pass', lease: slot.lease, to: worker.id }).catch(() => {
        // The worker did not start, or `ttl` expired before the lease was transferred.
        if (ttl !== undefined) void worker.stop();
        return slot.free();
      });
      return worker;
    } catch (error) {
      await slot.free();
      throw error;
    }
  }

  /** As `gleaner slot status`. */
  status(): Promise<SlotStatus> {
    return this.#request({ cmd: 'slot-status' });
  }

  /** As `gleaner slot hold`. */
  async hold(options: { for?: string | number; owner?: string } = {}): Promise<SlotStatus> {
    const forMs = validateOptions('slots.hold', durationsSchema, options).for;
    return this.#request({ cmd: 'slot-hold', forMs, owner: options.owner });
  }

  /** As `gleaner slot release`. False when nothing was held. */
  async release({ owner, force }: { owner?: string; force?: boolean } = {}): Promise<boolean> {
    return (await this.#request<{ released: boolean }>({ cmd: 'slot-release', owner, force })).released;
  }

  async #request<T>(message: Message): Promise<T> {
    return unwrapReply(await this.#service.handle(message));
  }
}
