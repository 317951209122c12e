// Ends requests and holds on exit, disconnect or timeout. A lease is released only after its processes are reaped.
import { setMaxListeners } from 'node:events';
import { describeEnvironment } from '../../owners/environment.ts';
import type { Owner } from '../../owners/owner.ts';
import { isSameProcess } from '../../policy/tree.ts';
import { watchExit } from '../../process/exits.ts';
import { getAgeSeconds, getKernelTime } from '../../process/system.ts';
import { mayBeRunning, readProcess } from '../../process/table.ts';
import type { Engine } from '../../reap/engine.ts';
import type { OwnerSupervisor } from '../../reap/supervisor.ts';
import type { Hold, SlotRequestRecord } from './request-schema.ts';
import type { SlotScheduler } from './scheduler.ts';

/** How long a waiter has to reconnect after a restart. */
const RECONNECT_TIMEOUT_MS = 10_000;
/** Added to `ttlMs` so that the wrapper's own timer fires first and it exits with 124. Ours covers a stopped wrapper. */
const WRAPPER_TIMEOUT_MARGIN_MS = 2000;

type Cancel = () => void;

function startTimer(ms: number, callback: () => void): Cancel {
  const timer = setTimeout(callback, Math.max(0, ms));
  return () => clearTimeout(timer);
}

export class LeaseMonitor {
  /** Per request, cancels the watch on the connection, process or timer that ends it. */
  readonly #exitWatches = new Map<SlotRequestRecord, Cancel>();
  readonly #ttlTimers = new Map<SlotRequestRecord, Cancel>();
  #holdWatches: (Cancel | undefined)[] = [];
  private readonly scheduler: SlotScheduler;
  private readonly service: { engine: Engine; supervisor: OwnerSupervisor; stopping: AbortSignal };

  constructor(
    scheduler: SlotScheduler,
    service: { engine: Engine; supervisor: OwnerSupervisor; stopping: AbortSignal },
  ) {
    this.scheduler = scheduler;
    this.service = service;
    scheduler.on('granted', (request) => this.#startTtlTimer(request));
    scheduler.on('left', (request) => {
      for (const watches of [this.#exitWatches, this.#ttlTimers]) {
        watches.get(request)?.();
        watches.delete(request);
      }
    });
    service.engine.registry.on('ended', ({ key }) => scheduler.hold?.requester.key === key && this.setHold(undefined));
  }

  /** Resumes the requests that an earlier service stored. They have no connection. */
  resume(): void {
    const { scheduler } = this;
    for (const request of [...scheduler.requests.values()].reverse()) {
      this.#startTtlTimer(request);
      if (request.worker) this.#watchWorker(request);
      else if (request.granted) this.#watchHolder(request, true);
      else if (!mayBeRunning(request.holder)) this.#release(request);
      else
        this.#setExitWatch(
          request,
          startTimer(RECONNECT_TIMEOUT_MS, () => this.#release(request)),
        );
    }
    const requester = scheduler.hold?.requester;
    const owner = requester && this.service.engine.registry.getOwner(requester.key);
    if (requester) this.setHold(requester.kind === 'owner' && (!owner || owner.ended) ? undefined : scheduler.hold);
    scheduler.reevaluate();
  }

  /** Ends `request` when its connection is `closed`. */
  attach(request: SlotRequestRecord, closed: AbortSignal): void {
    if (request.worker) return;
    const onClose = () =>
      request.wraps && request.granted ? this.#watchHolder(request, false) : this.#release(request);
    setMaxListeners(0, closed);
    closed.addEventListener('abort', onClose);
    this.#setExitWatch(request, () => closed.removeEventListener('abort', onClose));
    if (closed.aborted) onClose();
  }

  /** The lease then ends when `worker` is reaped, and its `ttlMs` stops `worker`. */
  transferLease(request: SlotRequestRecord, worker: Owner): void {
    request.worker = worker.key;
    this.scheduler.emit('changed');
    this.#watchWorker(request);
  }

  setHold(hold: Hold | undefined): void {
    for (const cancel of this.#holdWatches) cancel?.();
    const end = () => this.service.stopping.aborted || this.setHold(undefined);
    this.#holdWatches = [
      hold?.requester.process && watchExit(hold.requester.process, end),
      hold?.forMs ? startTimer(hold.forMs - getAgeSeconds(hold.since) * 1000, end) : undefined,
    ];
    if (!this.service.stopping.aborted) this.scheduler.hold = hold;
  }

  close(): void {
    for (const cancel of [...this.#exitWatches.values(), ...this.#ttlTimers.values(), ...this.#holdWatches]) cancel?.();
  }

  #setExitWatch(request: SlotRequestRecord, cancel: Cancel): void {
    this.#exitWatches.get(request)?.();
    this.#exitWatches.set(request, cancel);
  }

  /** Shutdown closes every connection, which must not release the leases. */
  #release(request: SlotRequestRecord): void {
    if (!this.service.stopping.aborted) this.scheduler.leave(request);
  }

  #startTtlTimer(request: SlotRequestRecord): void {
    const { ttlMs, granted, wraps } = request;
    if (!ttlMs || !granted || this.#ttlTimers.has(request)) return;
    const expire = () => {
      const owner = this.#findOwner(request);
      if (owner) this.service.supervisor.endOwner(owner, 'timed out', true);
      // If a wrapper never registered, only it can stop its command, so the lease stays until it does.
      if (owner || !wraps) void this.#releaseAfterReap(request);
    };
    this.#ttlTimers.set(
      request,
      startTimer(ttlMs + (wraps ? WRAPPER_TIMEOUT_MARGIN_MS : 0) - getAgeSeconds(granted.at) * 1000, expire),
    );
  }

  #findOwner({ worker, wraps, holder }: SlotRequestRecord): Owner | undefined {
    const { owners } = this.service.engine.registry;
    return owners.find(({ key, wrapper }) => key === worker || (wraps && isSameProcess(wrapper, holder)));
  }

  #watchWorker(request: SlotRequestRecord): void {
    const owner = this.#findOwner(request);
    if (owner)
      this.#setExitWatch(
        request,
        watchExit(owner, () => this.#releaseAfterReap(request)),
      );
    else this.#release(request);
  }

  #watchHolder(request: SlotRequestRecord, wasUnwatched: boolean): void {
    const onExit = async () => {
      if (this.service.stopping.aborted) return;
      if (request.wraps && !this.#findOwner(request)) await this.#reapByMarker(request, wasUnwatched);
      await this.#releaseAfterReap(request);
    };
    this.#setExitWatch(request, watchExit(request.holder, onExit));
  }

  async #releaseAfterReap(request: SlotRequestRecord): Promise<void> {
    const owner = this.#findOwner(request);
    if (owner) await this.service.supervisor.waitForReport(owner).catch(() => {});
    this.#release(request);
  }

  /** A wrapper can be killed after it has started its command and before it has registered it. */
  async #reapByMarker({ holder }: SlotRequestRecord, wasUnwatched: boolean): Promise<void> {
    const { engine, supervisor } = this.service;
    // A later wrapper with the same pid would give the same marker.
    const current = readProcess(holder.pid);
    if (current.fault ? current.fault !== 'gone' : !isSameProcess(current, holder)) return;
    const owner = engine.registry.registerOwner(
      { ...holder, pgid: 0, sid: 0, terminal: 0 },
      {
        source: 'run',
        ids: [`run-${holder.pid}`],
        role: 'worker',
        cwd: '/',
        environment: describeEnvironment({}, engine.settings.markerKey),
        hadPseudoTerminal: wasUnwatched,
        ended: { reason: 'its wrapper exited', at: getKernelTime() },
      },
    );
    supervisor.watchOwner(owner);
    await supervisor.waitForReport(owner).catch(() => {});
  }
}
