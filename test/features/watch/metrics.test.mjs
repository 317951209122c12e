import { expect } from 'vitest';
import { startAgent, waitForReap } from '../../support/daemon.mjs';
import { waitUntil } from '../../support/environment.mjs';
import { piLine as pi } from '../../support/session-lines.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';
import { startWatch, waitForNotice, writeSessionFile } from '../../support/watch.mjs';

const parseMetrics = (text) =>
  Object.fromEntries([...text.matchAll(/^gleaner_(\S+) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]));

test('metrics count owners, ticks, reaps and incidents', async ({ environment }) => {
  const service = await startWatch(environment);
  const stalled = await startAgent(environment, {
    role: 'main',
    sessionFile: writeSessionFile(environment, pi.prompt()),
  });
  await stalled.attach('sleep 100');
  const worker = await startAgent(environment);
  await worker.leak('sleep 100');
  await worker.kill();
  await Promise.all([waitForReap(environment, worker.id), waitForNotice(environment, stalled.pid)]);
  await waitUntil(async () => (await service.procs()).owners.length === 1);

  for (const text of [await service.metrics(), (await environment.runGleaner(['metrics'])).stdout]) {
    const values = parseMetrics(text);
    expect(values).toMatchObject({
      up: 1,
      'owners{role="main",state="live"}': 1,
      'owners{role="worker",state="live"}': 0,
      'members{role="main",state="live"}': 1,
      reaps_total: 1,
      'signals_total{signal="SIGTERM"}': 1,
      survivors: 0,
      incidents: 1,
      'incident_signals{signal="silent"}': 1,
      'notices_total{kind="stall"}': 1,
    });
    expect(values.tick_cost_seconds_total / values.ticks_total).toBeGreaterThan(0);
  }
});

test('promtool accepts the metrics output with and without a service', async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds('promtool', '--version'), 'promtool');
  const checkMetrics = async () => {
    const { stdout, status } = await environment.runGleaner(['metrics']);
    expect(await environment.run('promtool', ['check', 'metrics'], { input: stdout })).toMatchObject({
      status: 0,
      stderr: '',
    });
    return [status, parseMetrics(stdout).up];
  };
  expect(await checkMetrics()).toEqual([0, 0]);
  await startWatch(environment);
  expect(await checkMetrics()).toEqual([0, 1]);
});
