// Scans for leftovers while the load average stays high. The sweep's modules are imported only then.
import { availableParallelism, loadavg } from 'node:os';
import { getErrorMessage } from '../../common/errors.ts';
import type { Component, ServiceContext } from '../context.ts';
import { getWorkingDirectory } from '../paths.ts';

/** In consecutive high readings, so that a short spike starts no scan and scans stay infrequent. */
const FIRST_SCAN_READING = 2;
const READINGS_PER_SCAN = 5;

/** Emits at most one notice, and reaps at most once, in each period of high load. */
export function startLoadWatch(context: ServiceContext): Component {
  let highReadings = 0;
  let hasNotified = false;
  let pendingCheck: Promise<void> | undefined;
  let timer: NodeJS.Timeout | undefined;

  async function checkLoad(): Promise<void> {
    const { highLoad, reapOnLoad } = context.config.sweep;
    const isHigh = highLoad > 0 && (loadavg()[0] ?? 0) >= highLoad * availableParallelism();
    highReadings = isHigh ? highReadings + 1 : 0;
    hasNotified &&= isHigh;
    if (hasNotified || highReadings % READINGS_PER_SCAN !== FIRST_SCAN_READING) return;
    const [{ resolveRun }, { checkHighLoad: lookUnderLoad }] = await Promise.all([
      import('../../features/sweep/options.ts'),
      import('../../features/sweep/high-load.ts'),
    ]);
    const run = await resolveRun({ reap: reapOnLoad }, context.config.sweep, getWorkingDirectory());
    const notice = await lookUnderLoad(context.engine, context.paths.stateDir, run, context.stopping);
    if (!notice) return;
    hasNotified = true;
    context.events.emit('notice', notice);
  }

  function scheduleChecks(): void {
    clearInterval(timer);
    timer = setInterval(() => {
      pendingCheck ??= checkLoad()
        .catch((error: unknown) => context.log.error({ why: getErrorMessage(error) }, 'sweep-error'))
        .finally(() => (pendingCheck = undefined));
    }, context.config.sweep.loadInterval).unref();
  }

  scheduleChecks();
  context.events.on('config', scheduleChecks);
  return {
    async stop() {
      clearInterval(timer);
      await pendingCheck;
    },
  };
}
