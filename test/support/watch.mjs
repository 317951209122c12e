// Runs the watch with a sample every 50 ms, in an embedded service or in a daemon.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createService } from '../../dist/index.mjs';
import { readLog, sendRequest } from './daemon.mjs';
import { waitUntil } from './environment.mjs';
import { getFixtureBinary } from './fixtures.mjs';

/** On a loaded machine a busy loop gets a small share of a core, and often none within one sample. */
export const BUSY_LOOP_THRESHOLDS = { cpuMinutes: 1, cpuPercent: 0.5 };

export const createFastConfig = ({ stallWatch, runaway, ...config } = {}) => ({
  tick: '50ms',
  grace: '200ms',
  ...config,
  // Otherwise a busy orphan of a concurrent test file would cause a notice here.
  runaway: { cpuMinutes: 0, ...runaway },
  stallWatch: {
    ...{ sample: '50ms', cpuMinutes: 0, silentMinutes: 3, stuckCallMinutes: 3, abandonedMinutes: 3, remindMinutes: 0 },
    ...stallWatch,
  },
});

export async function startWatch(environment, config, options) {
  const service = createService({ stateDir: environment.home, config: createFastConfig(config), ...options });
  environment.onClose(() => service.stop());
  await service.start();
  return service;
}

export async function getSampleCount(environment) {
  const { metrics } = await sendRequest(environment, { cmd: 'metrics' });
  return metrics.find(({ name }) => name === 'gleaner_watch_samples_total').samples[0].value;
}

/** Resolves once the watch has taken `count` more samples. */
export async function waitForSamples(environment, count) {
  const targetCount = (await getSampleCount(environment)) + count;
  await waitUntil(async () => (await getSampleCount(environment)) >= targetCount, `${count} samples`);
}

export const listNotices = (environment) => readLog(environment, 'stall-told');
export const listNotifiedPids = (environment) => listNotices(environment).map(({ pid }) => pid);

/** Resolves with the first notice for `pid` and `occasion`. */
export const waitForNotice = (environment, pid, occasion = 'opened') =>
  waitUntil(
    () => listNotices(environment).find((notice) => notice.pid === pid && notice.occasion === occasion),
    `the notice "${occasion}" of ${pid}`,
  );

let fileCount = 0;

export function writeSessionFile(environment, ...lines) {
  const path = join(environment.createDirectory('sessions'), `2030-01-01_session-${++fileCount}.jsonl`);
  writeFileSync(path, lines.join(''));
  return path;
}

/** Runs a busy loop, and prints the number of each signal that it catches. */
export const BUSY_LOOP_BINARY = getFixtureBinary('busy-loop');
