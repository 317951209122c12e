import { getErrorMessage } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import type { Registry } from './registry.ts';
import type { Tracker } from './tracker.ts';

const MAX_CPU_FRACTION = 0.02;

/** Keeps ticks within `MAX_CPU_FRACTION` of a core. A multiple of `tickMs`, so that it rarely changes. */
function computeInterval(costMs: number, tickMs: number): number {
  const maxIntervalMs = Math.max(tickMs, costMs > 1000 ? 30_000 : 10_000);
  return Math.min(maxIntervalMs, tickMs * Math.max(1, Math.ceil(costMs / MAX_CPU_FRACTION / tickMs)));
}

/** Ticks while an owner is live. */
export class Ticker {
  readonly stats = { ticks: 0, seconds: 0, intervalMs: 0 };
  #timer?: NodeJS.Timeout;
  #running?: Promise<void>;
  #lastCostMs = 0;
  #lastError?: string;
  #stopped = false;
  private readonly engine: { registry: Registry; tracker: Tracker; log: Log; settings: { tick: number } };

  constructor(engine: { registry: Registry; tracker: Tracker; log: Log; settings: { tick: number } }) {
    this.engine = engine;
  }

  /** Call when the setting may have changed. */
  restart(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.stats.intervalMs = 0;
    this.resume();
  }

  /** Call when an owner may have become live. */
  resume(): void {
    if (this.#stopped || this.#timer || this.#running || this.engine.registry.liveOwners.length === 0) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#running = this.tick();
    }, this.stats.intervalMs || this.engine.settings.tick);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearTimeout(this.#timer);
    await this.#running;
  }

  /** One tick, now. Never rejects: one that fails is logged, and not counted. */
  async tick(): Promise<void> {
    const { tracker, log, settings } = this.engine;
    const startedAt = performance.now();
    const cpuBefore = process.cpuUsage();
    try {
      const createdCount = await tracker.tick();
      const { user, system } = process.cpuUsage(cpuBefore);
      // Both overestimate: wall time includes scheduling delay, and CPU time includes this process's other work.
      const costMs = Math.min(performance.now() - startedAt, (user + system) / 1000);
      // Use the lower `costMs` of the last two ticks, so that one outlier does not increase `intervalMs`.
      const intervalMs = computeInterval(Math.min(costMs, this.#lastCostMs), settings.tick);
      if (intervalMs !== this.stats.intervalMs)
        log.info({ costMs: Number(costMs.toFixed(3)), born: createdCount, intervalMs }, 'procs-tick-cost');
      Object.assign(this.stats, {
        ticks: this.stats.ticks + 1,
        seconds: this.stats.seconds + costMs / 1000,
        intervalMs,
      });
      this.#lastCostMs = costMs;
      this.#lastError = undefined;
    } catch (error) {
      if (getErrorMessage(error) !== this.#lastError) log.error({ error: getErrorMessage(error) }, 'procs-tick-failed');
      this.#lastError = getErrorMessage(error);
    }
    this.#running = undefined;
    this.resume();
  }
}
