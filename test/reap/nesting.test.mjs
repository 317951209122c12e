// The owner hierarchy must not depend on the order of hellos and ticks.

import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import { killChild, readLog, startAgent } from '../support/daemon.mjs';
import { waitForExit, waitUntil } from '../support/environment.mjs';
import { NO_TICK, RUN_PREFIX, sendHello, startNestedRun, startSession } from '../support/nesting.mjs';
import { test } from '../support/scenario-test.mjs';

/** Starts an unregistered agent with the marker `id` and a leak, below a detached shell of `worker`. */
async function startMain(scenario, worker, id, mode) {
  const [main, leak] = [scenario.createFixtureProcess(mode), scenario.createFixtureProcess('idle')];
  const inner = `STRAW_BOSS_OWNER=${id} sh -c ${shellQuote(`setsid -f ${leak.line}; exec ${main.line}`)}; :`;
  await worker.sh(`setsid -f sh -c ${shellQuote(inner)} >/dev/null 2>&1`);
  await Promise.all([main.waitUntilReady(), leak.waitUntilReady()]);
  return { main, leak };
}

test('a detached run that registers before any tick ends with its worker', async ({ scenario }) => {
  await scenario.open(NO_TICK);
  const worker = await scenario.startWorker();
  for (const fixtureProcess of Object.values(await startNestedRun(scenario, worker)))
    scenario.expectTerminated(fixtureProcess);
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
});

test('a detached run that registers before its worker ends with that worker', async ({ scenario, environment }) => {
  await scenario.open(NO_TICK);
  const worker = await startAgent(environment, { registers: false });
  for (const fixtureProcess of Object.values(await startNestedRun(scenario, worker)))
    scenario.expectTerminated(fixtureProcess);
  await sendHello(environment, worker.id, worker);
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
});

test('a detached run reaps its own leak while its worker is alive', async ({ scenario }) => {
  await scenario.open(NO_TICK);
  const worker = await scenario.startWorker();
  await scenario.startSurvivor(worker);
  const { command, leak } = await startNestedRun(scenario, worker);
  scenario.expectTerminated(leak);
  process.kill(command.pid, 'SIGKILL');
  expect(await scenario.collectResults(10_000)).toMatchObject({ missed: [], killed: [] });
});

test("a detached run reaps its own leak when the daemon is dead and the worker's record is stored", async ({
  scenario,
}) => {
  await scenario.open(NO_TICK);
  const worker = await scenario.startWorker();
  await scenario.startSurvivor(worker);
  await killChild(scenario.daemon);
  const { command, leak } = await startNestedRun(scenario, worker, { registers: false });
  scenario.expectTerminated(leak);
  process.kill(command.pid, 'SIGKILL');
  expect(await scenario.collectResults(10_000)).toMatchObject({ missed: [], killed: [] });
});

test('a main with a marker of its own ends with the worker whose marker its parent carries', async ({
  scenario,
  environment,
}) => {
  await scenario.open(NO_TICK);
  const worker = await startAgent(environment);
  const { main, leak } = await startMain(scenario, worker, 'main', 'idle');
  for (const fixtureProcess of [main, leak]) scenario.expectTerminated(fixtureProcess);
  await sendHello(environment, 'main', main, 'main');
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
});

test("a session whose parent is an orphan in a worker's worktree survives that worker", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const worker = await scenario.startWorker();
  const session = scenario.createFixtureProcess('idle');
  const line = `trap '' TERM; (cd ${shellQuote(environment.root)} && exec ${session.line}); :`;
  await scenario.startUnownedShell(worker.cwd).sh(`setsid -f sh -c ${shellQuote(line)} >/dev/null 2>&1`);
  await sendHello(environment, 'session', scenario.expectAlive(await session.waitUntilReady()), 'session');
  await scenario.startLeak(worker);
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test("the leak and the run of a session's detached worker are reaped while the session is alive", async ({
  scenario,
  environment,
}) => {
  await scenario.open(NO_TICK);
  const session = await startSession(environment);
  await scenario.startSurvivor(session);
  const [worker, leak, command] = [
    scenario.createFixtureProcess('idle'),
    scenario.createFixtureProcess('idle'),
    scenario.createFixtureProcess('idle'),
  ];
  const line = `setsid -f ${leak.line}; ${RUN_PREFIX} ${command.line} & exec ${worker.line}`;
  await session.sh(`STRAW_BOSS_OWNER=detached setsid -f sh -c ${shellQuote(line)} >/dev/null 2>&1`);
  await sendHello(environment, 'detached', await worker.waitUntilReady());
  for (const fixtureProcess of [leak, command]) scenario.expectTerminated(await fixtureProcess.waitUntilReady());
  process.kill(worker.pid, 'SIGKILL');
  expect(await scenario.collectResults(10_000)).toMatchObject({ missed: [], killed: [] });
});

test('the leak of a main that registers during the reap is terminated', async ({ scenario, environment }) => {
  await scenario.open({ ...NO_TICK, grace: '1h' });
  const worker = await startAgent(environment);
  const { main, leak } = await startMain(scenario, worker, 'late', 'ignore-sigterm');
  const others = [
    await scenario.startProcess(worker, 'ignore-sigterm'),
    await scenario.startProcess(worker, 'ignore-sigterm'),
  ];
  await worker.kill();
  await waitUntil(() => readLog(environment, 'procs-signal').some(({ pid }) => pid === main.pid));
  for (const { pid } of others) process.kill(pid, 'SIGKILL');
  await sendHello(environment, 'late', main, 'main');
  await waitForExit(leak.pid);
});
