// Scheduling helpers: loops that yield to the event loop, timeouts and a serial queue.
const { setImmediate, setTimeout } = process.getBuiltinModule('node:timers/promises');

const SLICE_MS = 0.5;

/** The deadline of the time slice of this event loop iteration, shared by all `forEachYielding` calls. */
let sliceEnd: number | undefined;

function isSliceExpired(): boolean {
  if (sliceEnd !== undefined) return performance.now() > sliceEnd;
  sliceEnd = performance.now() + SLICE_MS;
  globalThis.setImmediate(() => (sliceEnd = undefined)).unref();
  return false;
}

/** Calls `visit` for each of `items`, and yields to the event loop whenever the time slice has expired. */
export async function forEachYielding<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  let visitedCount = 0;
  for (const item of items) {
    visit(item);
    if (++visitedCount % 16 === 0) while (isSliceExpired()) await setImmediate();
  }
}

export async function filterYielding<T>(items: Iterable<T>, predicate: (item: T) => unknown): Promise<T[]> {
  const matches: T[] = [];
  await forEachYielding(items, (item) => predicate(item) && matches.push(item));
  return matches;
}

export function* splitIntoChunks<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let index = 0; index < items.length; index += size) yield items.slice(index, index + size);
}

/** Resolves after `delayMs`, or as soon as `abort` fires. */
export const sleep = (delayMs: number, abort?: AbortSignal): Promise<void> =>
  setTimeout(Math.max(0, delayMs), undefined, { signal: abort }).catch(() => {});

/**
 * Settles as `work` does. After `timeoutMs`, or when `abort` fires, it rejects with `error` if given, or else resolves
 * with undefined. `work` is not cancelled.
 */
export function withTimeout<T>(timeoutMs: number, work: Promise<T>, options: { error: Error }): Promise<T>;
export function withTimeout<T>(
  timeoutMs: number,
  work: Promise<T>,
  options?: { abort?: AbortSignal },
): Promise<T | undefined>;
export async function withTimeout<T>(
  timeoutMs: number,
  work: Promise<T>,
  { abort, error }: { abort?: AbortSignal; error?: Error } = {},
): Promise<T | undefined> {
  const timeout = Promise.withResolvers<undefined>();
  const onTimeout = () => (error ? timeout.reject(error) : timeout.resolve(undefined));
  const timer = globalThis.setTimeout(onTimeout, Math.max(0, timeoutMs));
  if (abort?.aborted) onTimeout();
  abort?.addEventListener('abort', onTimeout);
  try {
    return await Promise.race([work, timeout.promise]);
  } finally {
    clearTimeout(timer);
    abort?.removeEventListener('abort', onTimeout);
  }
}

/** Runs async functions one at a time. A rejection does not block the next one. */
export class SerialQueue {
  #tail: Promise<unknown> = Promise.resolve();
  #isCoalescedPending = false;

  /** Resolves when all the work enqueued so far has settled. Never rejects. */
  get idle(): Promise<unknown> {
    return this.#tail;
  }

  enqueue<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#tail.then(work);
    this.#tail = result.catch(() => {});
    return result;
  }

  /** For `work` that reads the latest state. Does nothing if an earlier coalesced call has not started yet. */
  async enqueueCoalesced(work: () => Promise<unknown>): Promise<void> {
    if (this.#isCoalescedPending) return;
    this.#isCoalescedPending = true;
    await this.enqueue(() => {
      this.#isCoalescedPending = false;
      return work();
    });
  }
}
