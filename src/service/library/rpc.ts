// RPC between the embedder's thread and the service's thread. Calls are delivered in order.
import type { MessagePort, Worker } from 'node:worker_threads';
import { type BirpcReturn, createBirpc } from 'birpc';
import type { Log } from '../../common/log.ts';
import type { Notice } from '../../common/notice.ts';
import type { IdHolder } from '../../owners/ids.ts';
import type { OwnerInfo } from '../../owners/metadata.ts';
import type { ReapReport } from '../../reap/report.ts';
import type { Config } from '../config-schema.ts';
import type { NoticeSink } from '../context.ts';
import type { InstancePaths } from '../paths.ts';
import { toError, toFailure } from '../protocol.ts';

export interface ServiceEvents {
  registered: [OwnerInfo];
  ended: [OwnerInfo];
  reaped: [ReapReport];
  notice: [Notice];
}

export type LogLine = [level: keyof Log, fields: object, event: string];

/** The `workerData` of the service's thread. */
export interface ThreadSetup {
  paths: InstancePaths;
  config?: Config;
  listens: boolean;
  hasLogger: boolean;
  hasSink: boolean;
  /** Undefined if the embedder passed a function. */
  protect?: readonly number[];
  /** A shared counter of the workers that the embedder is spawning and the service has not yet registered. */
  pendingSpawns: Int32Array;
}

export interface EmbedderCalls {
  emit(name: keyof ServiceEvents, value: OwnerInfo | ReapReport | Notice): void;
  log(lines: LogLine[]): void;
  protect(): Promise<readonly number[]>;
  sink(notice: Parameters<NoticeSink>[0]): Promise<void>;
  /** `spawn` is synchronous, so the embedder caches the ids and the config. Without `holder`, the owner has ended. */
  updateIds(key: string, holder?: IdHolder): void;
  updateConfig(config: Config): void;
}

export function createRpc<Remote extends object, Local extends object>(
  port: MessagePort | Worker,
  calls: Local,
): BirpcReturn<Remote, Local> {
  return createBirpc<Remote, Local>(calls, {
    post: (message) => port.postMessage(message, []),
    on: (listener) => void port.on('message', listener),
    timeout: -1,
    // A structured clone of an error would lose its class and its `kind`.
    serialize: (message) => (message.e ? { ...message, e: toFailure(message.e) } : message),
    deserialize: (message) => (message.e ? { ...message, e: toError(message.e) } : message),
  });
}
