// The rules that apply at a worker's end, also across a daemon crash.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import {
  isRecorded,
  killChild,
  readLog,
  readStoredOwners,
  sendRequest,
  waitForReap,
  writeConfig,
} from '../support/daemon.mjs';
import { isAlive, readProcessState, waitForExit, waitUntil } from '../support/environment.mjs';
import { test } from '../support/scenario-test.mjs';

async function startLeakForEachRule(scenario) {
  const [worker, otherWorker] = [await scenario.startWorker(), await scenario.startWorker()];
  const snapshot = await scenario.startLeak(worker, 'idle', { via: 'env -i -C ..', attached: true });
  await scenario.waitForTracked(snapshot);
  const marker = await scenario.startLeak(worker, 'idle', { via: 'env -C .. setsid' });
  const child = scenario.createFixtureProcess('idle');
  const parent = scenario.createFixtureProcess('idle');
  await worker.leak(`env -i setsid sh -c ${shellQuote(`(cd ..; exec ${child.line}) & exec ${parent.line}`)}`);
  const leaks = {
    snapshot,
    marker,
    cwd: scenario.expectTerminated(await parent.waitUntilReady()),
    child: scenario.expectTerminated(await child.waitUntilReady()),
  };
  await scenario.waitForTracked(await scenario.startSurvivor(otherWorker, 'idle', { attached: true }));
  await scenario.startSurvivor(otherWorker);
  await scenario.startSurvivor(scenario.startUnownedShell(scenario.environment.createWorktree('sibling')));
  return { worker, leaks };
}

async function expectReapByEachRule(scenario, worker, leaks) {
  expect(await waitForReap(scenario.environment, worker.id)).toMatchObject({
    targets: 4,
    termed: 4,
    killed: 0,
    left: 0,
  });
  const rules = new Map(readLog(scenario.environment, 'procs-signal').map(({ pid, rule }) => [pid, rule]));
  expect(Object.values(leaks).map(({ pid }) => rules.get(pid))).toEqual(Object.keys(leaks));
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
  await waitUntil(() => readStoredOwners(scenario.environment).length === 1, 'the record to be dropped');
}

test('each rule reaps its leak of a killed worker, and other processes survive', async ({ scenario }) => {
  await scenario.open({ tick: '1h' });
  const { worker, leaks } = await startLeakForEachRule(scenario);
  await worker.kill();
  await expectReapByEachRule(scenario, worker, leaks);
});

test('each rule reaps its leak if the daemon was killed and restarted before the worker exited', async ({
  scenario,
}) => {
  await scenario.open({ tick: '1h' });
  const { worker, leaks } = await startLeakForEachRule(scenario);
  await scenario.restart();
  await worker.kill();
  await expectReapByEachRule(scenario, worker, leaks);
});

test('each rule reaps its leak if the worker exited while no daemon was running', async ({ scenario }) => {
  await scenario.open({ tick: '1h' });
  const { worker, leaks } = await startLeakForEachRule(scenario);
  await scenario.restart({}, () => worker.kill());
  await expectReapByEachRule(scenario, worker, leaks);
});

test("an unowned orphan that starts in the worktree after the worker's exit is not reaped", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const worker = await scenario.startWorker();
  await scenario.startLeak(worker);
  await scenario.restart({}, async () => {
    await worker.kill();
    await environment.run('sleep', ['0.05']);
    await scenario.startSurvivor(scenario.startUnownedShell(worker.cwd));
  });
  await waitForReap(environment, worker.id);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test('an orphan that is older than the worker, or in a main checkout, is not reaped', async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const cwd = environment.createWorktree('tree');
  await scenario.startSurvivor(scenario.startUnownedShell(cwd));
  const workers = [await scenario.startWorker({ cwd }), await scenario.startWorker({ cwd: environment.repo })];
  await scenario.startSurvivor(scenario.startUnownedShell(environment.repo));
  for (const worker of workers) await scenario.startLeak(worker);
  for (const worker of workers) await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test('a daemon that is killed in the middle of a reap finishes it at its next start', async ({
  scenario,
  environment,
}) => {
  await scenario.open({ grace: '1h' });
  const worker = await scenario.startWorker();
  const ignoring = await scenario.startLeak(worker, 'ignore-sigterm', { via: 'env -i setsid' });
  const forkLoop = await scenario.startLeak(worker, 'fork-loop', { argument: 'ignore-sigterm-setsid' });
  await worker.kill();
  await ignoring.waitForValue('.terms');
  // `ignoring` has no marker, so the next daemon can attribute it only from the store.
  await waitUntil(() => isRecorded(environment, ignoring.pid));
  await waitUntil(
    () => !forkLoop.isRunning() || readLog(environment, 'procs-signal').some(({ signal }) => signal === 'SIGSTOP'),
  );
  await scenario.restart({}, () => writeConfig(environment, { grace: '100ms' }));
  expect(await waitForReap(environment, worker.id)).toMatchObject({ left: 0 });
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
});

test('a spared process that a killed daemon had suspended is resumed', async ({ scenario, environment }) => {
  await scenario.open();
  const worker = await scenario.startWorker();
  const kept = await scenario.startSurvivor(worker, 'idle', { via: 'GLEANER_KEEP=1 setsid' });
  await scenario.restart({}, async () => {
    await worker.kill();
    process.kill(kept.pid, 'SIGSTOP');
    const path = join(environment.home, 'procs/owners.json');
    const file = JSON.parse(readFileSync(path, 'utf8'));
    writeFileSync(path, JSON.stringify({ ...file, owners: [{ ...file.owners[0], frozenSince: 1 }] }));
  });
  await waitForReap(environment, worker.id);
  expect(readProcessState(kept.pid)).toMatch(/[SR]/);
});

test('after a bye, detached leftovers are reaped immediately, and attached children when the owner exits', async ({
  scenario,
  environment,
}) => {
  await scenario.open({ grace: '1h' });
  const worker = await scenario.startWorker();
  const detached = await scenario.startProcess(worker);
  const attached = await scenario.startProcess(worker, 'idle', { via: '', attached: true });
  expect(await sendRequest(environment, { cmd: 'procs-bye', id: worker.id })).toEqual({ ok: true, known: true });
  await waitForExit(detached.pid);
  await waitForReap(environment, worker.id);
  expect([worker.pid, attached.pid].every(isAlive)).toBe(true);
  await worker.kill();
  await waitForExit(attached.pid);
});

test('if an owner still runs after its bye and grace period, its children are reaped and it survives', async ({
  scenario,
  environment,
}) => {
  await scenario.open({ grace: '200ms' });
  const worker = await scenario.startWorker();
  const attached = await scenario.startProcess(worker, 'idle', { via: '', attached: true });
  await sendRequest(environment, { cmd: 'procs-bye', id: worker.id });
  await waitForExit(attached.pid);
  expect(isAlive(worker.pid)).toBe(true);
});

test('observe mode logs the plan and sends no signal', async ({ scenario, environment }) => {
  await scenario.open({ mode: 'observe' });
  const worker = await scenario.startWorker();
  const leak = await scenario.startProcess(worker);
  await worker.kill();
  const { decisions } = await waitUntil(() => readLog(environment, 'procs-observed')[0]);
  expect(decisions).toMatchObject([{ pid: leak.pid, reap: true }]);
  await killChild(scenario.daemon, 'SIGTERM');
  expect(readLog(environment, 'procs-signal')).toEqual([]);
  expect(leak.isRunning()).toBe(true);
});

test('the kill guard refuses a process whose cwd is outside SB_TEST_ROOT, and logs an error', async ({
  scenario,
  environment,
}) => {
  await scenario.open({}, { env: { SB_TEST_ROOT: environment.createDirectory('inside') } });
  const worker = await scenario.startWorker({ cwd: environment.createDirectory('inside') });
  await scenario.startLeak(worker);
  const outside = await scenario.startProcess(worker, 'idle', { via: 'env -C .. setsid' });
  await scenario.endWorker(worker);
  expect(outside.isRunning()).toBe(true);
  expect(readLog(environment, 'procs-kill-guard')[0]).toMatchObject({ pid: outside.pid, level: 50 });
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test('a child that a SIGTERM handler starts may finish its clean-up', async ({ scenario, environment }) => {
  await scenario.open({ grace: '20s' });
  const worker = await scenario.startWorker();
  const script = 'trap "sleep 1.2 && echo done > cleaned; exit" TERM; echo up > ready; sleep 120 & wait';
  await worker.leak(`setsid sh -c ${shellQuote(script)}`);
  const reader = scenario.startUnownedShell(environment.root);
  await waitUntil(() => reader.sh(`cat ${worker.cwd}/ready`));
  await scenario.endWorker(worker);
  expect(await reader.sh(`cat ${worker.cwd}/cleaned`)).toBe('done');
});
