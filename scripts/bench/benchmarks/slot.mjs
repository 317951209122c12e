import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { computePercentiles } from '../../../src/bench/sample.ts';
import { timeTick } from '../../../src/bench/tick.ts';
import { waitUntil } from '../../../test/support/environment.mjs';
import { CLI, HELPER } from '../paths.mjs';
import { ensureBaselines } from './readers.mjs';

const config = { slots: { cap: 1, maxLoad: 1e6 } };

/** Resolves once the command runs or is queued. `getTimestamps` returns the command's start and exit times. */
async function requestSlot(environment, home) {
  const options = { cwd: environment.repo, env: { ...process.env, GLEANER_HOME: home } };
  const child = spawn(process.execPath, [CLI, 'slot', 'run', '--', HELPER, 'timestamps'], options);
  const closed = once(child, 'close');
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) child[name].on('data', (text) => (output[name] += text));
  await waitUntil(() => output.stdout || output.stderr, 'output from `slot run`');
  return {
    getTimestamps: () => output.stdout.split('\n').slice(0, -1).map(Number),
    async finish() {
      child.stdin.end();
      if ((await closed)[0] !== 0) throw new Error(output.stderr);
    },
  };
}

async function measureHandoff({ environment, withBackgroundLoad }, home) {
  const gaps = [];
  let holder = await requestSlot(environment, home);
  for (let round = 0; round < 7; round++) {
    const waiter = await requestSlot(environment, home);
    await withBackgroundLoad(async () => {
      await sleep(100);
      await holder.finish();
      await waitUntil(() => waiter.getTimestamps().length > 0, 'the next command');
    });
    gaps.push(waiter.getTimestamps()[0] - holder.getTimestamps()[1]);
    holder = waiter;
  }
  await holder.finish();
  if (gaps.some((gap) => !(gap > 0))) throw new Error('a waiter started before the holder exited');
  return computePercentiles(gaps);
}

/** Returns the tick cost with one lease and five waiters, divided by the mean cost before and after. */
async function compareTicks({ environment, budgetMs, withBackgroundLoad }, service) {
  const measureTickCost = async () => (await withBackgroundLoad(() => timeTick(service, { budgetMs }))).cpuMs.median;
  const before = await measureTickCost();
  const clients = [];
  for (let count = 0; count < 6; count++) clients.push(await requestSlot(environment, service.paths.stateDir));
  const during = await measureTickCost();
  await Promise.all(clients.map(({ finish }) => finish()));
  return during / ((before + (await measureTickCost())) / 2);
}

export async function measureSlots(context) {
  const { environment, recordMeasurements } = context;
  await ensureBaselines(context, ['ps']);
  recordMeasurements({
    slotHandoff: await environment.withDaemon(({ home }) => measureHandoff(context, home), { config }),
  });
  recordMeasurements({
    slotTickRatio: await environment.withService((service) => compareTicks(context, service), config),
  });
}
