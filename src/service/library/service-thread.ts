// The embedder's handle on a service's thread, from its start to its exit.
import { format } from 'node:util';
import { SHARE_ENV, Worker } from 'node:worker_threads';
import type { BirpcReturn } from 'birpc';
import * as v from 'valibot';
import { GleanerError, getErrorMessage } from '../../common/errors.ts';
import { pidSchema } from '../../common/schema.ts';
import type { IdHolder } from '../../owners/ids.ts';
import type { Config } from '../config-schema.ts';
import { createInstancePaths } from '../paths.ts';
import { type ValidatedOptions, validateOptions } from './options.ts';
import { createRpc, type EmbedderCalls, type ThreadSetup } from './rpc.ts';
import type { ServiceCalls } from './thread/calls.ts';

const formatThreadError = (cause: NodeJS.ErrnoException): string =>
  cause.syscall === 'uv_cwd'
    ? 'Node starts no thread in a working directory that was removed. Call process.chdir() first'
    : getErrorMessage(cause);

/** Calls an embedder's function, and converts any thrown value to an error that can be sent to the service. */
async function callEmbedder<T>(call: () => T): Promise<Awaited<T>> {
  try {
    return await call();
  } catch (error) {
    throw new GleanerError('unknown', format('%s', error instanceof Error ? error.message : error));
  }
}

/** Isolates the thread from the embedder's flags, preloads and stdio. Node rereads NODE_OPTIONS for each thread. */
function startThread(workerData: ThreadSetup): Worker {
  const { NODE_OPTIONS } = process.env;
  if (NODE_OPTIONS) process.env.NODE_OPTIONS = '';
  try {
    const isolation = { execArgv: [], stdout: true, stderr: true };
    return new Worker(new URL('thread.mjs', import.meta.url), { workerData, env: SHARE_ENV, ...isolation });
  } finally {
    if (NODE_OPTIONS) process.env.NODE_OPTIONS = NODE_OPTIONS;
  }
}

export class ServiceThread {
  readonly calls: BirpcReturn<ServiceCalls, EmbedderCalls>;
  /** The live owners, by key. */
  readonly idHolders = new Map<string, IdHolder>();
  readonly pendingSpawns = new Int32Array(new SharedArrayBuffer(4));
  /** Set by `updateConfig` before `start` resolves. */
  config!: Config;
  /** Workers for which a stop was requested. A stale `updateIds` call for them is ignored. */
  readonly #stoppingKeys = new Set<string>();
  readonly #worker: Worker;

  /** `onFailure` is called if the thread exits without `stop`. */
  constructor(options: ValidatedOptions, emit: EmbedderCalls['emit'], onFailure: (error: GleanerError) => void) {
    const { stateDir, config, socket, logger, protect, sink } = options;
    this.#worker = startThread({
      paths: createInstancePaths(stateDir),
      config,
      listens: socket,
      hasLogger: logger !== undefined,
      hasSink: sink !== undefined,
      protect: typeof protect === 'function' ? undefined : protect,
      pendingSpawns: this.pendingSpawns,
    });
    this.calls = createRpc<ServiceCalls, EmbedderCalls>(this.#worker, {
      emit,
      log(lines) {
        for (const [level, fields, event] of lines) callEmbedder(() => logger?.[level](fields, event)).catch(() => {});
      },
      // An invalid result rejects, which defers the decision. It must not be treated as an empty list.
      protect: async () =>
        typeof protect === 'function'
          ? validateOptions('protect', v.array(pidSchema), await callEmbedder(protect))
          : protect,
      sink: async (notice) => void (await callEmbedder(() => sink?.(notice))),
      updateIds: (key, holder) => {
        if (!holder) for (const keys of [this.idHolders, this.#stoppingKeys]) keys.delete(key);
        else if (!this.#stoppingKeys.has(key)) this.idHolders.set(key, holder);
      },
      updateConfig: (config) => {
        this.config = config;
      },
    });
    const fail = (reason: string) => {
      if (this.calls.$closed) return;
      const error = new GleanerError('unknown', `the service's thread failed: ${reason}`);
      this.calls.$close(error);
      onFailure(error);
    };
    this.#worker.on('error', (cause) => fail(formatThreadError(cause as Error))).on('exit', () => fail('it was ended'));
  }

  /** Frees the worker's id immediately. */
  stopWorker(key: string): void {
    if (this.idHolders.delete(key)) this.#stoppingKeys.add(key);
    this.calls.stopWorker(key).catch(() => {});
  }

  async start(): Promise<void> {
    try {
      await this.calls.start();
    } catch (error) {
      await this.#terminate();
      throw error;
    }
  }

  stop(): Promise<void> {
    return this.calls.stop().finally(() => this.#terminate());
  }

  async #terminate(): Promise<void> {
    this.calls.$close(new GleanerError('unknown', 'the service was stopped'));
    await this.#worker.terminate();
  }
}
