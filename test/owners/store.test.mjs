import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { PID_NAMESPACE_LAUNCHER } from '../scenarios/run-scenario.mjs';
import { waitForReap } from '../support/daemon.mjs';
import { waitUntil } from '../support/environment.mjs';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { test } from '../support/scenario-test.mjs';
import { commandSucceeds, requireCapability } from '../support/test.mjs';

const UNMARKED = { via: 'env -i -C ..', attached: true };

test('a member that is only in the journal is restored after a crash, despite a truncated line', async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const worker = await scenario.startWorker();
  await scenario.waitForTracked(await scenario.startLeak(worker, 'idle', UNMARKED));
  await scenario.restart({}, async () => {
    appendFileSync(join(environment.home, 'procs/members.jsonl'), '{"edition":"cut');
    await worker.kill();
  });
  expect(await waitForReap(environment, worker.id)).toMatchObject({ termed: 1 });
});

test('the journal is compacted into owners.json when the store is idle', async ({ scenario, environment }) => {
  await scenario.open();
  const { pid } = await scenario.startProcess(await scenario.startWorker(), 'idle', UNMARKED);
  const members = () => JSON.parse(readFileSync(join(environment.home, 'procs/owners.json'), 'utf8')).owners[0].members;
  await waitUntil(() => members().includes(pid));
  expect(members().length % 4).toBe(0);
});

test('a short chaos run with a full disk and a low descriptor limit has no failures', async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds(...PID_NAMESPACE_LAUNCHER, 'true'), 'a pid namespace');
  const { status, stdout } = await environment.run(process.execPath, [
    join(REPOSITORY_ROOT, 'test/chaos.mjs'),
    '40',
    '8',
  ]);
  const clean = { leaksMissed: [], survivorsKilled: [], recordsLost: [] };
  expect(JSON.parse(stdout)).toMatchObject({ lifetimes: 40, daemonKills: 8, fullDisks: 1, lowLimits: 1, ...clean });
  expect(status).toBe(0);
}, 300_000);
