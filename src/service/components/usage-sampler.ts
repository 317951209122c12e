// Records which live owners connect to another owner's server.
import { getErrorMessage } from '../../common/errors.ts';
import { readConnections } from '../../process/connections.ts';
import { pruneUsedServers, scanServerUsage } from '../../reap/server-usage.ts';
import type { Component, ServiceContext } from '../context.ts';

/** Two ticks by default: short enough for a connection that is held for a few seconds. */
const TICKS_PER_SAMPLE = 2;
const MAX_INTERVAL_MS = 60_000;
/** With no member listening or starting, only an old process can open a new listener, which is rare. */
const IDLE_INTERVAL_MS = 15_000;
/** The fraction of a core for scans after a change, and for periodic scans where there is no connection table. */
const CPU_BUDGET = { changed: 0.01, blind: 0.002 };

export function startUsageSampler({ engine, log }: ServiceContext): Component {
  const { registry } = engine;
  let memberListenerIds = new Set<number>();
  /** The listeners and connections that the last scan has accounted for. */
  let knownIds = new Set<number>();
  let previousCostMs = 0;
  let timer: NodeJS.Timeout | undefined;
  let sampling: Promise<void> | undefined;
  let isStopped = false;
  let isIdle = false;
  let lastStartTime = performance.now();

  /** Resolves with the delay, in milliseconds, that keeps its cost within `CPU_BUDGET`. */
  async function sampleConnections(): Promise<number> {
    const table = await readConnections(memberListenerIds);
    const ids = new Set(table && [...table.listenerIds, ...table.connections.map(({ id }) => id)]);
    if (!table || !knownIds.isSubsetOf(ids)) pruneUsedServers(registry);
    if (table && ids.isSubsetOf(knownIds)) {
      knownIds = ids;
      return 0;
    }
    knownIds = ids;
    const [startTime, startUsage] = [performance.now(), process.cpuUsage()];
    memberListenerIds = (await scanServerUsage(engine)).listenerIds;
    const { user, system } = process.cpuUsage(startUsage);
    const costMs = Math.min(performance.now() - startTime, (user + system) / 1000);
    // The lower of the last two costs, so that one outlier does not suspend the sampling.
    const delayMs = Math.min(costMs, previousCostMs) / (table ? CPU_BUDGET.changed : CPU_BUDGET.blind);
    previousCostMs = costMs;
    return delayMs;
  }

  async function runSample(): Promise<void> {
    const delayMs = await sampleConnections().catch((error) => {
      knownIds.clear();
      log.error({ error: getErrorMessage(error) }, 'procs-error');
      return MAX_INTERVAL_MS;
    });
    timer = undefined;
    isIdle = memberListenerIds.size === 0 && performance.now() - lastStartTime > IDLE_INTERVAL_MS;
    scheduleSample(Math.max(delayMs, isIdle ? IDLE_INTERVAL_MS : 0));
  }

  function scheduleSample(delayMs = 0): void {
    if (isStopped || timer || registry.owners.length < 2 || registry.liveOwners.length === 0) return;
    const intervalMs = Math.min(MAX_INTERVAL_MS, Math.max(delayMs, TICKS_PER_SAMPLE * engine.settings.tick));
    timer = setTimeout(() => {
      isIdle = false;
      sampling = runSample();
    }, intervalMs);
  }

  function noteProcessStart(): void {
    lastStartTime = performance.now();
    if (isIdle) {
      clearTimeout(timer);
      timer = undefined;
      isIdle = false;
    }
    scheduleSample();
  }

  // A new owner may hold a listener or a connection that is older than its registration.
  registry.on('added', () => {
    knownIds.clear();
    noteProcessStart();
  });
  registry.on('seen', noteProcessStart);
  registry.on('named', () => scheduleSample());
  registry.on('dropped', () => pruneUsedServers(registry));
  return {
    started: scheduleSample,
    async stop() {
      isStopped = true;
      clearTimeout(timer);
      await sampling;
    },
  };
}
