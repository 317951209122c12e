// Kills real slot clients at random times. GLEANER_TEST_SLOT_CLIENTS=200 runs the full size.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { killChild, startDaemon } from '../../support/daemon.mjs';
import { waitUntil } from '../../support/environment.mjs';
import { CLI_PATH, getFixtureBinary } from '../../support/fixtures.mjs';
import { getSlotStatus, startSlotDaemon } from '../../support/slots.mjs';
import { test } from '../../support/test.mjs';

const CLIENT_COUNT = Number(process.env.GLEANER_TEST_SLOT_CLIENTS ?? 16);
const CAP = 3;

const clientPlans = fc.record({
  weight: fc.constantFrom(1, 1, 2, 3),
  owner: fc.constantFrom('a', 'b', 'c', 'd'),
  outcome: fc.constantFrom('ends', 'ends', 'killed waiting', 'killed running', 'killed starting'),
  delayMs: fc.nat(60),
});

test(`${CLIENT_COUNT} clients with random kills and a restart never exceed the cap`, { timeout: 600_000 }, async ({
  environment,
}) => {
  const daemon = await startSlotDaemon(environment, CAP);
  const lockFile = join(environment.root, 'seats');
  writeFileSync(lockFile, '');
  await environment.runGleaner(['slot', 'hold'], { env: { STRAW_BOSS_OWNER: 'gate' } });
  const clients = (await fc.sample(fc.noBias(clientPlans), { seed: 8, numRuns: CLIENT_COUNT })).map((client) => {
    const durationMs = client.outcome === 'ends' || client.outcome === 'killed waiting' ? client.delayMs : 600_000;
    const command = [getFixtureBinary('acquire-locks'), lockFile, CAP, client.weight, durationMs];
    const args = [CLI_PATH, 'slot', 'run', '--weight', client.weight, '--', ...command].map(String);
    return { ...client, child: environment.spawn(process.execPath, args, { env: { STRAW_BOSS_OWNER: client.owner } }) };
  });
  await waitUntil(
    async () => (await getSlotStatus(environment)).queue.length === CLIENT_COUNT,
    'all requests',
    300_000,
  );
  await environment.runGleaner(['slot', 'release', '--force']);

  // Poll `granted` to kill clients in the race window between the grant and the command's registration.
  let granted = [];
  const pollTimer = setInterval(
    () =>
      getSlotStatus(environment).then(
        ({ leases = [] }) => (granted = leases),
        () => {},
      ),
    10,
  );
  environment.onClose(() => clearInterval(pollTimer));
  const outcomes = clients.map(async ({ child, outcome, delayMs }) => {
    const hasStarted = () => child.output.stdout !== '' || child.exitCode !== null;
    const isGranted = () => hasStarted() || granted.some(({ pid }) => pid === child.pid);
    if (outcome === 'killed waiting') await sleep(delayMs * CLIENT_COUNT);
    if (outcome === 'killed starting') await waitUntil(isGranted, 'a grant', 500_000);
    if (outcome === 'killed running') await waitUntil(hasStarted, 'a start', 500_000).then(() => sleep(delayMs));
    if (outcome !== 'ends') await killChild(child);
    return { outcome, ...(await child.done) };
  });

  await waitUntil(
    () => clients.filter(({ child }) => child.output.stdout).length >= CLIENT_COUNT / 4,
    'the first',
    500_000,
  );
  await killChild(daemon);
  await startDaemon(environment);

  const results = await Promise.all(outcomes);
  expect(results.filter(({ stdout, stderr }) => stdout.includes('no free lock') || stderr.includes('without'))).toEqual(
    [],
  );
  for (const result of results.filter(({ outcome }) => outcome === 'ends')) {
    expect(result).toMatchObject({ status: 0, stdout: 'acquired\n' });
  }
  await waitUntil(async () => (await getSlotStatus(environment)).used === 0);
  expect(readFileSync(join(environment.home, 'gleaner.log'), 'utf8')).not.toContain('"level":50');
});
