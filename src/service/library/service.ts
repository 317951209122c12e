// The public API of an embedded service.

import { spawn } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { SerialQueue } from '../../common/async.ts';
import { GleanerError } from '../../common/errors.ts';
import type { GuardVerdict } from '../../features/guard/guard.ts';
import type { Holders } from '../../features/guard/holders.ts';
import type { RemoveReport } from '../../features/guard/remove.ts';
import type { Status } from '../../features/status/status.ts';
import type { SweepOptions, SweepRun } from '../../features/sweep/options.ts';
import type { SweepReport } from '../../features/sweep/sweep.ts';
import type { OpenIncident } from '../../features/watch/state-file.ts';
import type { OwnerInfo } from '../../owners/metadata.ts';
import { formatUnsupportedMessage, getSystemInfo, isSupported } from '../../process/system.ts';
import type { ReapReport } from '../../reap/report.ts';
import type { Explanation } from '../../reap/why.ts';
import type { CommandName, CommandRequest, CommandResult } from '../commands/table.ts';
import { formatMetricsText } from '../metrics-text.ts';
import { getWorkingDirectory } from '../paths.ts';
import { type Message, type Reply, toFailure, unwrapReply } from '../protocol.ts';
import {
  guardSchema,
  keepSchema,
  positionalSchemas,
  type ReapOptions,
  type RemoveOptions,
  reapOptionsSchema,
  removeSchema,
  toJsonMessage,
  whySchema,
  workerSchema,
} from './arguments.ts';
import { type ServiceOptions, serviceOptionsSchema, type ValidatedOptions, validateOptions } from './options.ts';
import type { ServiceEvents } from './rpc.ts';
import { ServiceThread } from './service-thread.ts';
import { ServiceSlots } from './slots.ts';
import { createUntrackedWorker, spawnWorker, type Worker, type WorkerOptions } from './spawn.ts';

let hasWarnedUnsupported = false;

export class Service extends EventEmitter<ServiceEvents> {
  /** As `gleaner slot`. */
  readonly slots: ServiceSlots = new ServiceSlots(this);
  readonly #options: ValidatedOptions;
  #thread?: ServiceThread;
  /** Serialises `start` and `stop`. */
  readonly #lifecycleQueue = new SerialQueue();

  /** @internal */
  constructor(options: ServiceOptions) {
    super();
    this.#options = validateOptions('createService', serviceOptionsSchema, options ?? {});
  }

  /** Reads the records, begins to reap the owners that ended meanwhile, and opens the socket. */
  start(): Promise<void> {
    return this.#lifecycleQueue.enqueue(async () => {
      if (!isSupported() && !hasWarnedUnsupported) process.emitWarning(formatUnsupportedMessage());
      hasWarnedUnsupported = true;
      if (this.#thread || !isSupported()) return;
      // Loads the addon in this thread too, before an upgrade can replace it.
      getSystemInfo();
      // That and the start of a thread each block for milliseconds, so the embedder's timers run in between.
      await sleep(1);
      const thread = new ServiceThread(
        this.#options,
        (name, value) => this.#relay(name, value),
        (error) => this.#onFailure(thread, error),
      );
      await thread.start();
      this.#thread = thread;
    });
  }

  /** Closes every handle. Workers keep running, and the next start with the same `stateDir` supervises them. */
  stop(): Promise<void> {
    return this.#lifecycleQueue.enqueue(async () => {
      const thread = this.#thread;
      this.#thread = undefined;
      await thread?.stop();
    });
  }

  /** Handles a control socket message. Never rejects. */
  async handle(message: unknown): Promise<Reply> {
    try {
      return await this.#requireThread().calls.handle(toJsonMessage(message));
    } catch (error) {
      return toFailure(error);
    }
  }

  /** Like Node's `spawn`, for a worker whose leftovers are reaped when it ends. */
  spawn(command: string, args: readonly string[] = [], options: WorkerOptions = {}): Worker {
    const { id, grace } = validateOptions('spawn', workerSchema, { args, options }).options;
    if (!isSupported()) return createUntrackedWorker(spawn(command, args, options), id);
    return spawnWorker(this.#requireThread(), command, args, { ...options, id, grace });
  }

  /** As `gleaner procs`. */
  async procs(): Promise<{ owners: OwnerInfo[] }> {
    return this.#request({ cmd: 'procs-list' });
  }

  /** As `gleaner reap`. */
  async reap(options: ReapOptions): Promise<ReapReport> {
    return this.#request({
      cmd: 'procs-reap',
      cwd: getWorkingDirectory(),
      ...validateOptions('reap', reapOptionsSchema, options),
    });
  }

  /** As `gleaner why`: for one process, or for each that listens on a port. */
  async why(target: { pid: number } | { port: number }): Promise<Explanation[]> {
    return this.#execute('why', validateOptions('why', whySchema, target));
  }

  /** As `gleaner status`. */
  async status(): Promise<Status> {
    const run = await this.#resolveSweepRun({});
    return this.#execute('status', { run });
  }

  /** As `gleaner sweep`. */
  async sweep(options: SweepOptions = {}): Promise<SweepReport> {
    const run = await this.#resolveSweepRun(options);
    return this.#execute('sweep', { run });
  }

  /** As `gleaner holders`. */
  async holders(path: string): Promise<Holders> {
    return this.#execute('holders', validateOptions('holders', positionalSchemas.directory, { path }));
  }

  /** As `gleaner guard`. */
  async guard(line: string, options: { cwd?: string } = {}): Promise<GuardVerdict> {
    validateOptions('guard', positionalSchemas.line, { line });
    return this.#execute('guard', { call: { kind: 'line', line }, ...validateOptions('guard', guardSchema, options) });
  }

  /** As `gleaner remove`. */
  async remove(path: string, options: RemoveOptions = {}): Promise<RemoveReport> {
    validateOptions('remove', positionalSchemas.target, { path });
    const validated = validateOptions('remove', removeSchema, options);
    return this.#execute('remove', { ...validated, target: path, cwd: getWorkingDirectory() });
  }

  /** As `gleaner keep`. */
  async keep(pid: number, options: { for?: string | number } = {}): Promise<void> {
    validateOptions('keep', positionalSchemas.pid, { pid });
    return this.#execute('keep', { pid, durationMs: validateOptions('keep', keepSchema, options).for });
  }

  /** As `gleaner keep --release`. False when it was not kept. */
  async release(pid: number): Promise<boolean> {
    validateOptions('release', positionalSchemas.pid, { pid });
    return this.#execute('release', { pid });
  }

  /** The stalls and runaways that were reported and have not ended. */
  async incidents(): Promise<{ incidents: OpenIncident[] }> {
    return this.#request({ cmd: 'incidents' });
  }

  /** As `gleaner metrics`: Prometheus text. */
  async metrics(): Promise<string> {
    return formatMetricsText(await this.#request({ cmd: 'metrics' }));
  }

  /** Executes a command that the socket does not expose. `request` must be validated already. */
  #execute<Name extends CommandName>(name: Name, request: CommandRequest<Name>): Promise<CommandResult<Name>> {
    return this.#requireThread().calls.execute(name, request) as Promise<CommandResult<Name>>;
  }

  async #request<T>(message: Message): Promise<T> {
    return unwrapReply(await this.handle(message));
  }

  async #resolveSweepRun(options: SweepOptions): Promise<SweepRun> {
    const [{ config }, cwd] = [this.#requireThread(), getWorkingDirectory()];
    return (await import('../../features/sweep/options.ts')).resolveRun(options, config.sweep, cwd);
  }

  #requireThread(): ServiceThread {
    if (!this.#thread) throw this.#createNotRunningError();
    return this.#thread;
  }

  #createNotRunningError(): GleanerError {
    return isSupported()
      ? new GleanerError('unknown', 'the service is not running: await start() first')
      : new GleanerError('refused', formatUnsupportedMessage());
  }

  /** Emits in a microtask, so that a listener's exception is the embedder's uncaught error and not an RPC failure. */
  #relay(name: keyof ServiceEvents, value: unknown): void {
    queueMicrotask(() => (this as EventEmitter).emit(name, value));
  }

  #onFailure(thread: ServiceThread, { message }: GleanerError): void {
    if (this.#thread !== thread) return;
    this.#thread = undefined;
    const text = `${message}. Nothing is reaped until start() is called again, which takes the workers over.`;
    this.#relay('notice', {
      kind: 'service-failed',
      messageId: `service-failed:${Date.now()}`,
      title: 'Gleaner has stopped',
      text,
    });
  }
}

/** Validates `options`. The service does nothing until `start()`. */
export const createService = (options: ServiceOptions): Service => new Service(options);
