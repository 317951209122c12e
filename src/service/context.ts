// The state that the components of a running service share.

import type { EventEmitter } from 'node:events';
import * as v from 'valibot';
import { GleanerError } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import type { Notice } from '../common/notice.ts';
import { validate } from '../common/schema.ts';
import type { OwnerStore } from '../owners/store.ts';
import type { Ticker } from '../owners/ticker.ts';
import type { Engine } from '../reap/engine.ts';
import type { OwnerSupervisor } from '../reap/supervisor.ts';
import type { Config } from './config-schema.ts';
import type { Metric } from './metrics-text.ts';
import type { InstancePaths } from './paths.ts';

export interface ServiceContext {
  readonly engine: Engine;
  readonly supervisor: OwnerSupervisor;
  readonly ticker: Ticker;
  readonly store: OwnerStore;
  readonly paths: InstancePaths;
  readonly log: Log;
  /** The last valid config. */
  readonly config: Config;
  /** An emitted `notice` is routed to every destination. `config` is emitted after each reload. */
  readonly events: EventEmitter<{ notice: [Notice]; config: [] }>;
  /** Each component that counts events adds a function that reads its counters. */
  readonly metricCollectors: (() => Metric[])[];
  /** Fires when the service begins to stop. */
  readonly stopping: AbortSignal;
  /** The embedder's function that delivers notices to towers. */
  readonly sink?: NoticeSink;
  /** True for the daemon, false for an embedded service. */
  readonly standalone: boolean;
}

/** Delivers a notice to the coordinating agent of `workspace`. If it throws, the notice is retried later. */
export type NoticeSink = (notice: Notice & { workspace?: string }) => unknown;

export interface Caller {
  /** The pid of the socket's peer, or of this process for `handle()`. */
  pid: number;
  /** Aborted when the client half-closes or closes the connection. */
  closed: AbortSignal;
}

/** Handles one message. The fields of its result are merged into the reply, beside `ok`. */
export type MessageHandler = (message: unknown, caller: Caller) => object | Promise<object>;

/** A part of the service with its own state, such as the slot scheduler. */
export interface Component {
  messageHandlers?: Record<string, MessageHandler>;
  /** Called once the stored owners are supervised, so that they can be ended and awaited. */
  started?(): void;
  stop?(): void | Promise<void>;
}

/** Validates each message against `entries` before it calls `handle`. Unknown fields are dropped. */
export function createMessageHandler<Entries extends v.ObjectEntries>(
  entries: Entries,
  handle: (message: v.InferOutput<v.ObjectSchema<Entries, undefined>>, caller: Caller) => object | Promise<object>,
): MessageHandler {
  const schema = v.object(entries);
  const createError = (issues: string) => new GleanerError('usage', `bad message: ${issues}`);
  return (message, caller) => handle(validate(schema, message, createError), caller);
}
