// The thread of an embedded service. It keeps the service's work and garbage collection off the embedder's event loop.
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { getErrorMessage } from '../../../common/errors.ts';
import type { Log } from '../../../common/log.ts';
import { toOwnerInfo } from '../../../owners/metadata.ts';
import type { Owner } from '../../../owners/owner.ts';
import type { ServiceContext } from '../../context.ts';
import { Runtime } from '../../runtime.ts';
import { createRpc, type EmbedderCalls, type LogLine, type ThreadSetup } from '../rpc.ts';
import { createServiceCalls, type ServiceCalls } from './calls.ts';

const { paths, config, listens, hasLogger, hasSink, protect, pendingSpawns }: ThreadSetup = workerData;

/** Sent to the embedder in batches, because a reap logs a line for each signal. */
const pendingLogLines: LogLine[] = [];

function flushLogLines(): void {
  if (pendingLogLines.length > 0) embedder.log.asEvent(pendingLogLines.splice(0));
}

const createLogMethod = (level: keyof Log) => (fields: object, event: string) => {
  if (pendingLogLines.push([level, fields, event]) === 1) queueMicrotask(flushLogLines);
};

const emit: EmbedderCalls['emit'] = (name, value) => {
  flushLogLines();
  embedder.emit.asEvent(name, value);
};

function relayEvents(context: ServiceContext): void {
  const { engine, supervisor, events, log } = context;
  const sendIds = ({ key, pid, start, ids, ended }: Owner) =>
    embedder.updateIds.asEvent(key, ended ? undefined : { pid, start, ids });
  const sendConfig = () => embedder.updateConfig.asEvent(context.config);
  sendConfig();
  engine.registry.on('added', sendIds).on('named', sendIds).on('ended', sendIds);
  engine.registry.on('added', (owner) => emit('registered', toOwnerInfo(owner)));
  engine.registry.on('ended', (owner) => emit('ended', toOwnerInfo(owner)));
  supervisor.on('reaped', (report) => emit('reaped', report));
  events.on('notice', (notice) => emit('notice', notice)).on('config', sendConfig);
  // Log instead of crashing, which would leave every owner unsupervised.
  process.on('unhandledRejection', (error) => log.error({ error: getErrorMessage(error) }, 'service-error'));
}

const runtime: Runtime = new Runtime({
  paths,
  config,
  listens,
  log: hasLogger
    ? { info: createLogMethod('info'), warn: createLogMethod('warn'), error: createLogMethod('error') }
    : undefined,
  sink: hasSink ? (notice) => embedder.sink(notice) : undefined,
  // RPC is ordered, so `embedder.protect()` resolves only after every pending spawn is registered as an owner.
  protect: () => (protect && Atomics.load(pendingSpawns, 0) === 0 ? protect : embedder.protect()),
  onContextCreated: relayEvents,
});

const embedder = createRpc<EmbedderCalls, ServiceCalls>(
  parentPort as MessagePort,
  createServiceCalls(runtime, pendingSpawns),
);
