// Applies the admission policy to the current requests, and reevaluates it on every change.
import { EventEmitter } from 'node:events';
import { getAgeSeconds, getKernelTime } from '../../process/system.ts';
import { Admission, type BlockReason, type Capacity } from './policy.ts';
import type { SlotRecords } from './records.ts';
import type { Hold, SlotRequestRecord } from './request-schema.ts';

/** Load and memory have to be polled. This also limits the rate of position updates to waiters. */
const REEVALUATE_INTERVAL_MS = 1000;
const MAX_LISTED_AHEAD = 3;

export interface SlotUser {
  owner: string;
  label: string;
}

export interface SlotEntry extends SlotUser {
  lease: string;
  pid: number;
  weight: number;
  /** Since the grant, or since the request for a waiter. */
  ageSeconds: number;
  ttlSeconds?: number;
  /** The outermost lease that it is nested in. */
  inside?: string;
}

export interface SlotStatus {
  cap: number;
  /** The total weight of the leases. */
  used: number;
  leases: SlotEntry[];
  queue: SlotEntry[];
  /** What keeps the first in the queue waiting. */
  waitsFor?: BlockReason;
  hold?: { owner: string; ageSeconds: number; forSeconds?: number };
}

/** A waiter's queue position. */
export interface SlotPlace {
  /** 1 is next. */
  place: number;
  waitsFor?: BlockReason;
  heldBy?: string;
  /** The first few leases, then the waiters before it. */
  ahead: SlotUser[];
  aheadCount: number;
}

const toSlotUser = ({ requester, label }: SlotRequestRecord): SlotUser => ({ owner: requester.name, label });

function toSlotEntry(request: SlotRequestRecord): SlotEntry {
  const { id, holder, weight, requestedAt, granted, ttlMs } = request;
  return {
    lease: id,
    ...toSlotUser(request),
    pid: holder.pid,
    weight,
    ageSeconds: getAgeSeconds(granted?.at ?? requestedAt),
    ...(ttlMs && { ttlSeconds: ttlMs / 1000 }),
    ...(granted && granted.rootLeaseId !== id && { inside: granted.rootLeaseId }),
  };
}

/** `changed`: `records` differs; emitted before `granted`. `reevaluated`: queue positions may differ. */
export class SlotScheduler extends EventEmitter<{
  changed: [];
  granted: [SlotRequestRecord];
  left: [SlotRequestRecord];
  reevaluated: [];
}> {
  readonly requests = new Map<string, SlotRequestRecord>();
  readonly #admission = new Admission();
  #hold?: Hold;
  #timer?: NodeJS.Timeout;
  #positions?: Map<string, SlotPlace>;
  private readonly readCapacity: () => Capacity;

  constructor(readCapacity: () => Capacity, { requests, hold }: SlotRecords) {
    super();
    this.readCapacity = readCapacity;
    this.#setHold(hold);
    for (const [index, request] of requests.entries()) {
      const { id, granted, requester, weight } = request;
      this.requests.set(id, request);
      if (granted) this.#admission.nest(id, { id, ...granted });
      else this.#admission.enqueue({ id, owner: requester.key, weight }, index - requests.length);
    }
  }

  get hold(): Hold | undefined {
    return this.#hold;
  }

  set hold(hold: Hold | undefined) {
    this.#setHold(hold);
    this.#change();
  }

  get records(): SlotRecords {
    return { requests: [...this.#listRunning(), ...this.#listWaiting()], hold: this.#hold };
  }

  /** With the id of a running lease as `inside`, it is granted at once. */
  enter(request: SlotRequestRecord, inside = ''): void {
    const { id, requester, weight } = request;
    const parent = this.#admission.leases.get(inside);
    this.requests.set(id, request);
    if (parent) this.#admission.nest(id, parent);
    else this.#admission.enqueue({ id, owner: requester.key, weight }, performance.now());
    this.#change(parent ? [id] : []);
  }

  leave(request: SlotRequestRecord): void {
    if (!this.requests.delete(request.id)) return;
    this.#admission.leave(request.id, performance.now());
    this.emit('left', request);
    this.#change();
  }

  /** Grants the waiting requests that fit the current capacity. */
  reevaluate(): void {
    const granted = this.#admit();
    if (granted.length > 0) this.#change(granted);
    this.emit('reevaluated');
  }

  /** Undefined if the request is not waiting. */
  getPosition({ id }: SlotRequestRecord): SlotPlace | undefined {
    if (!this.#positions) {
      const [running, waiting] = [this.#listRunning(), this.#listWaiting()];
      const first = [...running, ...waiting].slice(0, MAX_LISTED_AHEAD).map(toSlotUser);
      const waitsFor = this.#getBlockReason(this.readCapacity());
      const heldBy = this.#hold?.requester.name;
      const createPosition = (index: number): SlotPlace => {
        const aheadCount = running.length + index;
        return { place: index + 1, waitsFor, heldBy, ahead: first.slice(0, aheadCount), aheadCount };
      };
      this.#positions = new Map(waiting.map((request, index) => [request.id, createPosition(index)]));
    }
    return this.#positions.get(id);
  }

  getStatus(): SlotStatus {
    const capacity = this.readCapacity();
    const hold = this.#hold;
    return {
      cap: capacity.cap,
      used: this.#admission.usedWeight,
      leases: this.#listRunning().map(toSlotEntry),
      queue: this.#listWaiting().map(toSlotEntry),
      waitsFor: this.#getBlockReason(capacity),
      hold: hold && {
        owner: hold.requester.name,
        ageSeconds: getAgeSeconds(hold.since),
        forSeconds: hold.forMs && hold.forMs / 1000,
      },
    };
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #setHold(hold?: Hold): void {
    this.#hold = hold;
    this.#admission.heldBy = hold?.requester.key;
  }

  #listRunning(): SlotRequestRecord[] {
    return [...this.#admission.leases.keys()].flatMap((id) => this.requests.get(id) ?? []);
  }

  #listWaiting(): SlotRequestRecord[] {
    return this.#admission.listWaiters().flatMap(({ id }) => this.requests.get(id) ?? []);
  }

  #getBlockReason(capacity: Capacity): BlockReason | undefined {
    const [first] = this.#admission.listWaiters();
    return first && this.#admission.getBlockReason(first, capacity);
  }

  #admit(): string[] {
    const hasWaiters = () => this.requests.size > this.#admission.leases.size;
    const granted = hasWaiters() ? this.#admission.admit(this.readCapacity(), performance.now()) : [];
    this.#positions = undefined;
    if (hasWaiters()) {
      this.#timer ??= setInterval(() => this.reevaluate(), REEVALUATE_INTERVAL_MS);
    } else {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    return granted;
  }

  #change(alreadyGranted: string[] = []): void {
    const granted = [...alreadyGranted, ...this.#admit()].flatMap((id) => {
      const [request, lease] = [this.requests.get(id), this.#admission.leases.get(id)];
      if (!request || !lease) return [];
      request.granted = {
        at: getKernelTime(),
        rootLeaseId: lease.rootLeaseId,
        owner: lease.owner,
        weight: lease.weight,
      };
      return request;
    });
    this.emit('changed');
    for (const request of granted) this.emit('granted', request);
  }
}
