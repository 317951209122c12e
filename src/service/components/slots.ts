// The `slot-*` messages: request, wait for and free a slot, and hold the host.

import { randomBytes } from 'node:crypto';
import * as v from 'valibot';
import { MAX_DURATION_MS } from '../../common/duration.ts';
import { GleanerError } from '../../common/errors.ts';
import { readCapacity } from '../../features/slots/capacity.ts';
import { LeaseMonitor } from '../../features/slots/lease-monitor.ts';
import { SlotFile } from '../../features/slots/records.ts';
import type { SlotRequestRecord } from '../../features/slots/request-schema.ts';
import { findCaller } from '../../features/slots/requester.ts';
import { SlotScheduler } from '../../features/slots/scheduler.ts';
import { isSameProcess } from '../../policy/tree.ts';
import { getKernelTime } from '../../process/system.ts';
import { MAX_LABEL_LENGTH, MAX_WEIGHT, type QueueState } from '../client/slots.ts';
import { type Caller, type Component, createMessageHandler, type ServiceContext } from '../context.ts';
import { idSchema } from '../field-schemas.ts';

/** Each request occupies a connection, and the remaining connections are needed for registrations. */
const MAX_REQUESTS = 512;
/** For a requester whose exit cannot be observed. */
const DEFAULT_HOLD_MS = 3_600_000;

const DURATION_EXPECTATION = 'expected more than 0 and at most 24 days';
const durationMsSchema = v.optional(
  v.pipe(v.number(), v.gtValue(0, DURATION_EXPECTATION), v.maxValue(MAX_DURATION_MS, DURATION_EXPECTATION)),
);
const ownerIdSchema = v.optional(idSchema);
const leaseIdSchema = idSchema;

const requestFields = {
  weight: v.optional(v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(MAX_WEIGHT)), 1),
  label: v.optional(v.pipe(v.string(), v.maxLength(MAX_LABEL_LENGTH)), ''),
  ttlMs: durationMsSchema,
  owner: ownerIdSchema,
  inside: v.optional(v.string()),
  wraps: v.optional(v.boolean(), false),
};

export async function startSlots(context: ServiceContext): Promise<Component> {
  const { engine, log, stopping } = context;
  const file = new SlotFile(context.paths.stateDir, log);
  const scheduler = new SlotScheduler(() => readCapacity(context.config.slots), await file.load());
  const leaseMonitor = new LeaseMonitor(scheduler, context);
  /** The callback of each request's pending `slot-wait`. With `isFinal`, it replies even if nothing changed. */
  const pendingWaits = new Map<SlotRequestRecord, (isFinal: boolean) => void>();
  const reportedPositions = new WeakMap<SlotRequestRecord, string>();

  // A lease that the embedder holds itself ends with the service, so it is not stored.
  const outlivesService = ({ holder, worker }: SlotRequestRecord) => worker || holder.pid !== process.pid;
  const getLogFields = ({ id, requester, label, weight }: SlotRequestRecord) => ({
    lease: id,
    owner: requester.name,
    label,
    weight,
  });
  scheduler.on('changed', () =>
    file.save(() => ({ ...scheduler.records, requests: scheduler.records.requests.filter(outlivesService) })),
  );
  scheduler.on('granted', (request) => {
    pendingWaits.get(request)?.(true);
    log.info(getLogFields(request), 'slot-granted');
  });
  scheduler.on('left', (request) => {
    pendingWaits.get(request)?.(true);
    if (request.granted) log.info(getLogFields(request), 'slot-freed');
  });
  scheduler.on('reevaluated', () => {
    for (const wake of pendingWaits.values()) wake(false);
  });
  context.events.on('config', () => scheduler.reevaluate());

  function requireRequest(id: string): SlotRequestRecord {
    const request = scheduler.requests.get(id);
    if (!request) throw new GleanerError('refused', `the lease ${id} is over`);
    return request;
  }

  async function getQueueState(request: SlotRequestRecord): Promise<QueueState> {
    const isGranted = request.granted !== undefined;
    const position = isGranted ? undefined : scheduler.getPosition(request);
    // Store the lease before granting it, so that a restarted daemon knows it.
    if (isGranted) await file.written;
    stopping.throwIfAborted();
    reportedPositions.set(request, JSON.stringify(position));
    return { lease: requireRequest(request.id).id, granted: isGranted, ...position };
  }

  async function handleSlotRequest(
    message: v.InferOutput<v.ObjectSchema<typeof requestFields, undefined>>,
    caller: Caller,
  ) {
    const { weight, label, ttlMs, wraps } = message;
    const callerInfo = await findCaller(engine, caller.pid, message.owner);
    stopping.throwIfAborted();
    const leases = [...scheduler.requests.values()].filter(({ granted }) => granted);
    // Also match by ancestry, because build tools clear the environment of their tasks, including GLEANER_SLOT.
    const enclosingLease = leases.find(
      (lease) =>
        lease.id === message.inside ||
        (lease.wraps && callerInfo.ancestors.some((ancestor) => isSameProcess(ancestor, lease.holder))),
    );
    if (!enclosingLease && scheduler.requests.size >= MAX_REQUESTS) {
      throw new GleanerError('refused', `${MAX_REQUESTS} commands run or wait already. See \`gleaner slot status\``);
    }
    const holdOwner = scheduler.hold?.requester;
    const requester =
      holdOwner && callerInfo.ancestorOwnerKeys.includes(holdOwner.key) ? holdOwner : callerInfo.requester;
    const id = `slot-${randomBytes(6).toString('hex')}`;
    const request: SlotRequestRecord = {
      id,
      requester,
      label,
      weight,
      ttlMs,
      wraps,
      holder: callerInfo.process,
      requestedAt: getKernelTime(),
    };
    scheduler.enter(request, enclosingLease?.id);
    leaseMonitor.attach(request, caller.closed);
    return getQueueState(request);
  }

  function waitForChange(request: SlotRequestRecord, progress: boolean): Promise<void> {
    pendingWaits.get(request)?.(true);
    return new Promise((resolve) => {
      pendingWaits.set(request, (isFinal) => {
        if (
          !isFinal &&
          !(progress && JSON.stringify(scheduler.getPosition(request)) !== reportedPositions.get(request))
        )
          return;
        pendingWaits.delete(request);
        resolve();
      });
    });
  }

  return {
    started: () => leaseMonitor.resume(),
    messageHandlers: {
      'slot-ask': createMessageHandler(requestFields, handleSlotRequest),
      'slot-wait': createMessageHandler(
        { lease: leaseIdSchema, progress: v.optional(v.boolean(), false) },
        async (message, caller) => {
          const request = requireRequest(message.lease);
          leaseMonitor.attach(request, caller.closed);
          if (!request.granted && scheduler.requests.has(request.id)) await waitForChange(request, message.progress);
          return getQueueState(request);
        },
      ),
      'slot-pass': createMessageHandler({ lease: leaseIdSchema, to: idSchema }, async (message) => {
        const request = requireRequest(message.lease);
        const worker = engine.registry.findById(message.to);
        if (!request.granted) throw new GleanerError('refused', `${request.id} is not granted yet`);
        if (!worker) throw new GleanerError('refused', `no owner has the id ${message.to}`);
        leaseMonitor.transferLease(request, worker);
        await file.written;
        return {};
      }),
      'slot-free': createMessageHandler({ lease: leaseIdSchema }, (message) => {
        const request = scheduler.requests.get(message.lease);
        if (request) scheduler.leave(request);
        return { known: request !== undefined };
      }),
      'slot-status': () => scheduler.getStatus(),
      'slot-hold': createMessageHandler({ forMs: durationMsSchema, owner: ownerIdSchema }, async (message, caller) => {
        const { requester } = await findCaller(engine, caller.pid, message.owner);
        stopping.throwIfAborted();
        const currentHolder = scheduler.hold?.requester;
        if (currentHolder && currentHolder.key !== requester.key) {
          throw new GleanerError(
            'refused',
            `${currentHolder.name} holds the host already. See \`gleaner slot status\``,
          );
        }
        const isExitObservable = requester.kind === 'owner' || requester.process;
        leaseMonitor.setHold({
          requester,
          since: getKernelTime(),
          forMs: message.forMs ?? (isExitObservable ? undefined : DEFAULT_HOLD_MS),
        });
        await file.written;
        return scheduler.getStatus();
      }),
      'slot-release': createMessageHandler(
        { force: v.optional(v.boolean()), owner: ownerIdSchema },
        async (message, caller) => {
          const { requester, ancestorOwnerKeys } = await findCaller(engine, caller.pid, message.owner);
          const holdOwner = scheduler.hold?.requester;
          if (!holdOwner) return { released: false };
          // A user may release a terminal session's hold from another terminal.
          const isOwn =
            [requester.key, ...ancestorOwnerKeys].includes(holdOwner.key) ||
            (holdOwner.kind === 'session' && requester.kind === 'session');
          if (!isOwn && !message.force) {
            const advice = 'To end it all the same: gleaner slot release --force';
            throw new GleanerError('refused', `the hold is that of ${holdOwner.name}. ${advice}`);
          }
          leaseMonitor.setHold(undefined);
          await file.written;
          return { released: true };
        },
      ),
    },
    async stop() {
      leaseMonitor.close();
      scheduler.close();
      for (const wake of pendingWaits.values()) wake(true);
      await file.written;
    },
  };
}
