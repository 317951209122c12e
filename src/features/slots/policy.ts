// The slot admission policy. No I/O: the caller passes the time and the capacity.

export interface SlotDemand {
  id: string;
  /** The requester's key, for round-robin order and for matching `heldBy`. */
  owner: string;
  weight: number;
}

export interface Lease extends SlotDemand {
  /** The id of the outermost lease. Nested leases share its weight, even after it ends. */
  rootLeaseId: string;
}

export interface Capacity {
  cap: number;
  /** The exhausted resource, if any. */
  pressure?: 'load' | 'memory';
}

export type BlockReason = 'hold' | 'cap' | 'load' | 'memory';

export class Admission {
  readonly leases = new Map<string, Lease>();
  /** The owner that has the hold. No other is admitted. */
  heldBy: string | undefined;
  /** `turn` is the time of the request, or when its owner was last served if that is later. */
  readonly #waiters = new Map<string, SlotDemand & { turn: number }>();

  get usedWeight(): number {
    const weightsByRoot = new Map([...this.leases.values()].map(({ rootLeaseId, weight }) => [rootLeaseId, weight]));
    return [...weightsByRoot.values()].reduce((sum, weight) => sum + weight, 0);
  }

  enqueue({ id, owner, weight }: SlotDemand, requestedAt: number): void {
    this.#waiters.set(id, { id, owner, weight, turn: requestedAt });
  }

  /** Grants a nested request immediately: the enclosing lease waits for it, so queueing would deadlock. */
  nest(id: string, { owner, weight, rootLeaseId }: Lease): void {
    this.leases.set(id, { id, owner, weight, rootLeaseId });
  }

  /** Ends a lease or a wait. */
  leave(id: string, now: number): void {
    const lease = this.leases.get(id);
    if (lease?.rootLeaseId === id) this.#sendToBack(lease.owner, now);
    this.leases.delete(id);
    this.#waiters.delete(id);
  }

  /** The holder's waiters, then every owner's first, then every owner's second, and so on. */
  listWaiters(): SlotDemand[] {
    const counts = new Map<string, number>();
    const ranked = [...this.#waiters.values()]
      .sort((a, b) => a.turn - b.turn)
      .map((waiter) => {
        const round = counts.get(waiter.owner) ?? 0;
        counts.set(waiter.owner, round + 1);
        return { waiter, round: waiter.owner === this.heldBy ? -1 : round };
      });
    return ranked.sort((a, b) => a.round - b.round).map(({ waiter }) => waiter);
  }

  getBlockReason(demand: SlotDemand, { cap, pressure }: Capacity): BlockReason | undefined {
    if (this.heldBy !== undefined && this.heldBy !== demand.owner) return 'hold';
    if (this.leases.size === 0) return undefined;
    return this.usedWeight + demand.weight > cap ? 'cap' : pressure;
  }

  /** Grants in queue order until one is blocked. Skipping it would let light requests starve a heavy one. */
  admit(capacity: Capacity, now: number): string[] {
    const granted: string[] = [];
    for (;;) {
      const [first] = this.listWaiters();
      if (!first || this.getBlockReason(first, capacity)) return granted;
      const { id, owner, weight } = first;
      this.#waiters.delete(id);
      this.leases.set(id, { id, owner, weight, rootLeaseId: id });
      this.#sendToBack(owner, now);
      granted.push(id);
    }
  }

  #sendToBack(owner: string, now: number): void {
    for (const waiter of this.#waiters.values()) if (waiter.owner === owner) waiter.turn = now;
  }
}
