// Measures a real daemon from another process.
import { appendFileSync, linkSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { computePercentiles } from '../../../src/bench/sample.ts';
import { waitUntil } from '../../../test/support/environment.mjs';
import { piLine } from '../../../test/support/session-lines.mjs';
import { createHelloMessage, getMonotonicMs, readResidentMb, runHelper, waitForReap } from '../environment.mjs';
import { ensureBaselines } from './readers.mjs';

const SIGNAL_RECORDER_COUNT = 10;

/** Starts an owner whose first members record when they receive SIGTERM. */
async function startOwnerWithRecorders({ environment, topology }) {
  const owner = await environment.startOwner(0);
  const file = join(owner.cwd, 'times');
  writeFileSync(file, '');
  const readTimestamps = () => readFileSync(file, 'latin1').split('\n').slice(0, -1).map(Number);
  // Standard input is not the shell's socket: a reap would wait for a socket reader to drain before signalling it.
  for (let count = 0; count < SIGNAL_RECORDER_COUNT; count++)
    await owner.shell.run('"$HELPER" await-sigterm </dev/null >>times &');
  await waitUntil(() => readTimestamps().length === SIGNAL_RECORDER_COUNT, 'the signal recorders');
  await topology.applyTopology?.(owner);
  return { ...owner, getFirstSigtermTime: () => Math.min(...readTimestamps().filter(Boolean)) };
}

export async function measureReapLatency(context) {
  const { environment, topology, recordMeasurements, withBackgroundLoad } = context;
  await ensureBaselines(context, ['ps']);
  await environment.withDaemon(async ({ sendRequest }) => {
    const [firstSignalLatencies, totalLatencies] = [[], []];
    for (let round = 0; round < (topology.applyTopology ? 1 : 7); round++) {
      const owner = await startOwnerWithRecorders(context);
      await sendRequest(createHelloMessage(owner));
      await withBackgroundLoad(async () => {
        await sleep(100);
        const killedAt = getMonotonicMs();
        owner.shell.child.kill('SIGKILL');
        await waitForReap(owner);
        totalLatencies.push(getMonotonicMs() - killedAt);
        firstSignalLatencies.push(owner.getFirstSigtermTime() - killedAt);
      });
      const isRegistered = async () =>
        (await sendRequest({ cmd: 'procs-list' })).owners.some(({ id }) => id === owner.id);
      await waitUntil(async () => !(await isRegistered()), 'the end of the reap');
    }
    recordMeasurements({
      firstTerm: computePercentiles(firstSignalLatencies),
      allExited: computePercentiles(totalLatencies),
    });
  });
}

async function measureCpuPercent(pid, ms) {
  const [cpuBefore, startTime] = [runHelper('cpu', pid), getMonotonicMs()];
  await sleep(ms);
  return ((runHelper('cpu', pid) - cpuBefore) / (getMonotonicMs() - startTime)) * 100;
}

async function readCounter(sendRequest, counter) {
  const { metrics } = await sendRequest({ cmd: 'metrics' });
  return metrics.find(({ name }) => name === `gleaner_${counter}_total`).samples[0].value;
}

export async function measureIdleDaemon({
  environment,
  workload,
  configuration,
  recordMeasurements,
  withBackgroundLoad,
}) {
  const baselineShell = workload.startShell({ env: { NODE: process.execPath } });
  const baselinePid = await baselineShell.run(`"$NODE" -e 'process.stdin.resume()' <&3 >/dev/null &`);
  await environment.withDaemon(async ({ pid, sendRequest }) => {
    // Wait out the initial marker scan and V8's startup garbage collections, which can occur up to 18 s after startup.
    await sleep(configuration.backgroundLoad === 'storm' ? 12_000 : 30_000);
    if (configuration.backgroundLoad === 'storm')
      return recordMeasurements({ stormPercent: await withBackgroundLoad(() => measureCpuPercent(pid, 15_000)) });
    // 60 s is the watch's sampling interval.
    const idlePercent = await withBackgroundLoad(() => measureCpuPercent(pid, 60_000));
    recordMeasurements({ idlePercent, idleMb: readResidentMb(pid) - readResidentMb(baselinePid) });
    const [ticks, samples] = [await readCounter(sendRequest, 'ticks'), await readCounter(sendRequest, 'watch_samples')];
    if (ticks < 60 || samples < 2) throw new Error(`the daemon made only ${ticks} ticks and ${samples} samples`);
  });
  await baselineShell.close();
}

export async function measureWatch(context) {
  const { environment, recordMeasurements, withBackgroundLoad } = context;
  await ensureBaselines(context, ['ps']);
  const formatTurn = () => piLine.calls(['call'], 'x'.repeat(200)) + piLine.result('call', 'x'.repeat(4000));
  const session = join(environment.createDirectory(), 'session.jsonl');
  writeFileSync(session, piLine.header() + formatTurn().repeat(10_000));
  const owners = [];
  for (let count = 0; count < 100; count++) {
    const owner = await environment.startOwner(1, environment.createDirectory());
    owners.push({ ...owner, sessionFile: join(owner.cwd, 'session.jsonl') });
    linkSync(session, owners.at(-1).sessionFile);
  }
  const config = { tick: '1h', stallWatch: { sample: '200ms' } };
  // Uses the mean, because only some samples read the whole process table.
  const measureSampleCost = async ({ pid, sendRequest }) => {
    const readSampleCount = () => readCounter(sendRequest, 'watch_samples');
    const warmUpSamples = (await readSampleCount()) + 2;
    await waitUntil(async () => (await readSampleCount()) >= warmUpSamples, 'two samples');
    const [before, cpuBefore] = [await readSampleCount(), runHelper('cpu', pid)];
    const appendTimer = setInterval(() => appendFileSync(session, formatTurn()), 150);
    await withBackgroundLoad(() => sleep(4000)).finally(() => clearInterval(appendTimer));
    recordMeasurements({ watchSample: (runHelper('cpu', pid) - cpuBefore) / ((await readSampleCount()) - before) });
  };
  await environment
    .withDaemon(measureSampleCost, { config, owners })
    .finally(() => Promise.all(owners.map(({ shell }) => shell.close())));
}
