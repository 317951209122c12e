// Runs the watch in a service: takes a sample each period, and routes the notices.
import { getErrorMessage } from '../../common/errors.ts';
import { StateFile } from '../../features/watch/state-file.ts';
import { Watch } from '../../features/watch/watch.ts';
import { Intercom } from '../../integrations/intercom.ts';
import type { Component, ServiceContext } from '../context.ts';
import { startCounters } from './metrics.ts';
import { routeNotices } from './notices.ts';
import { createWatchSources } from './watch-sources.ts';

/** Short, because the first sample is only the baseline for the second. */
const FIRST_SAMPLE_MS = 1000;

export async function startWatch(context: ServiceContext): Promise<Component> {
  const { log, events, paths, stopping } = context;
  const file = new StateFile(paths.stateDir, log);
  const corruption = await file.open();
  const intercom = new Intercom(process.env);
  const notices = routeNotices(context, file, intercom);
  const watch = new Watch({
    sources: createWatchSources(context.engine),
    env: process.env,
    file,
    intercom,
    log,
    stopping,
  });
  const stats = { samples: 0, countPendingNotices: () => notices.towers.size };
  context.metricCollectors.push(startCounters(context, stats));
  let timer: NodeJS.Timeout | undefined;
  let sampling: Promise<void> | undefined;
  let lastError: string | undefined;
  let periodMs = context.config.stallWatch.sample;

  async function runSample(): Promise<void> {
    try {
      const outcome = await watch.sample(context.config);
      notices.towers.withdraw(context.config.towerRuns.enabled ? outcome.ended : undefined);
      for (const notice of outcome.notices) events.emit('notice', notice);
      stats.samples++;
      lastError = undefined;
    } catch (error) {
      if (!stopping.aborted && getErrorMessage(error) !== lastError)
        log.error({ error: getErrorMessage(error) }, 'stall-error');
      lastError = getErrorMessage(error);
    }
    notices.towers.retry();
    sampling = undefined;
    scheduleSample();
  }

  function scheduleSample(maxDelayMs = Number.POSITIVE_INFINITY): void {
    clearTimeout(timer);
    periodMs = context.config.stallWatch.sample;
    if (sampling || stopping.aborted) return;
    timer = setTimeout(() => (sampling = runSample()), Math.min(periodMs, maxDelayMs)).unref();
  }

  events.on('config', () => context.config.stallWatch.sample === periodMs || scheduleSample());
  // Cancel pending intercom requests, so that they do not delay the stop.
  stopping.addEventListener('abort', () => intercom.close());
  scheduleSample(FIRST_SAMPLE_MS);
  if (corruption) {
    const title = "The watch's records were damaged";
    events.emit('notice', { kind: 'store-damaged', messageId: `watch-damaged:${Date.now()}`, title, text: corruption });
  }

  return {
    async stop() {
      clearTimeout(timer);
      await sampling;
      await notices.stop();
      intercom.close();
    },
  };
}
