// Owner ids and session ids that a later owner reuses.

import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import {
  isRecorded,
  listOwners,
  readLog,
  readStoredOwners,
  sendRequest,
  startAgent,
  waitForReap,
} from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { getSessionId, NO_TICK, RUN_PREFIX, sendHello, startNestedRun, startSession } from '../support/nesting.mjs';
import { createStdioDriver } from '../support/run.mjs';
import { test } from '../support/scenario-test.mjs';

/** Ends `worker` while a kept process retains its record. The returned function releases it and awaits the reap. */
async function endWorkerWithKeptProcess(scenario, worker) {
  const { environment } = scenario;
  const kept = await scenario.startProcess(worker);
  await environment.runGleaner(['keep', String(kept.pid)]);
  await worker.kill();
  await waitForReap(environment, worker.id);
  return async () => {
    await environment.runGleaner(['keep', '--release', String(kept.pid)]);
    await waitUntil(() =>
      readLog(environment, 'procs-reaped').some(({ owner, termed }) => owner === worker.id && termed),
    );
    expect(kept.isRunning()).toBe(false);
  };
}

test.for([NO_TICK, {}])(
  "a worker's processes survive the reap of an earlier worker with the same id (%j)",
  async (config, { scenario, environment }) => {
    await scenario.open(config);
    const reevaluateFirst = await endWorkerWithKeptProcess(scenario, await startAgent(environment, { id: 'builder' }));
    const second = await startAgent(environment, { id: 'builder' });
    const [main, child] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
    await second.leak(`setsid sh -c ${shellQuote(`${child.line} & exec ${main.line}`)}`);
    await Promise.all([main.waitUntilReady(), child.waitUntilReady()]);
    await sendHello(environment, 'main', main, 'main');
    const started = [main, child, ...Object.values(await startNestedRun(scenario, second))];
    await reevaluateFirst();
    expect(started.map((fixtureProcess) => fixtureProcess.isRunning())).toEqual([true, true, true, true]);
    await second.kill();
    await waitForExit(...started.map(({ pid }) => pid));
  },
);

test("a resumed session's leftovers survive the reap of the worker that had the session before", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const reevaluateFirst = await endWorkerWithKeptProcess(
    scenario,
    await startSession(environment, { GLEANER_ROLE: 'worker' }),
  );
  const resumed = await startSession(environment);
  scenario.expectAlive((await startNestedRun(scenario, resumed)).command);
  await scenario.waitForTracked(await scenario.startSurvivor(resumed));
  await scenario.endWorker(resumed);
  await reevaluateFirst();
  expect(await scenario.collectResults(0)).toMatchObject({ killed: [] });
});

test.for(['main', 'session'])(
  "a %s that reuses an ended worker's id survives, even if a tick precedes its hello",
  async (role, { scenario, environment }) => {
    await scenario.open(NO_TICK);
    await startAgent(environment);
    const reevaluateFirst = await endWorkerWithKeptProcess(scenario, await startAgent(environment, { id: 'builder' }));
    const second = await startAgent(environment, { id: 'builder', registers: false });
    await sendRequest(environment, { cmd: 'procs-list' });
    await sendHello(environment, 'builder', second, role);
    expect(isRecorded(environment, second.pid)).toBe(false);
    expect(readStoredOwners(environment).find(({ pid }) => pid === second.pid).outer).toEqual([]);
    await scenario.startSurvivor(second);
    await reevaluateFirst();
    expect([isAlive(second.pid), (await scenario.collectResults(0)).killed]).toEqual([true, []]);
  },
);

test("a worker's second bye does not end the owner that reused its id", async ({ scenario, environment }) => {
  await scenario.open();
  const script = `const socket = net.connect(process.env.GLEANER_HOME + '/control.sock');
    process.stdin.pipe(socket).pipe(process.stdout);`;
  const first = createStdioDriver(environment.spawn(process.execPath, ['-e', script]));
  const sendBye = () => first.type('{"cmd":"procs-bye","id":"builder"}\n') && first.waitForOutput(/"known":true/);
  await sendHello(environment, 'builder', first);
  await sendBye();
  // No marker: a different program that starts in the same clock tick as the bye is treated as a leak.
  const second = await startAgent(environment, { id: 'builder', env: { STRAW_BOSS_OWNER: '' } });
  await sendBye();
  expect((await listOwners(environment)).filter(({ live }) => live)).toMatchObject([{ pid: second.pid }]);
});

test('a run reaps its leak after the session that started it was resumed', async ({ scenario, environment }) => {
  await scenario.open();
  const first = await startSession(environment);
  const { command, leak } = await startNestedRun(scenario, first);
  const [id] = readStoredOwners(environment).find(({ pid }) => pid === command.pid).ids;
  await first.kill();
  await scenario.startSurvivor(await startSession(environment));
  scenario.expectTerminated(leak);
  await scenario.endWorker({ id, pid: command.pid });
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});

test.for(['worker', 'session'])(
  'a run and its processes survive when the session of its %s is transferred',
  async (role, { scenario, environment }) => {
    await scenario.open({ sessionRole: role });
    const first = await startSession(environment);
    for (const fixtureProcess of Object.values(await startNestedRun(scenario, first)))
      scenario.expectAlive(fixtureProcess);
    await scenario.startSurvivor(first);
    await startSession(environment);
    await scenario.endWorker(first);
    await environment.runGleaner(['reap', '--owner', first.id]);
    expect(await scenario.collectResults(0)).toMatchObject({ killed: [] });
  },
);

test.for(['continues', 'was resumed'])(
  'a run ends with its worker, whose session %s',
  async (sessionState, { scenario, environment }) => {
    await scenario.open();
    const first = await startSession(environment);
    const worker = await startAgent(environment, { env: { CLAUDE_CODE_SESSION_ID: getSessionId(environment) } });
    if (sessionState === 'was resumed') {
      await first.kill();
      await startSession(environment);
    }
    const command = scenario.createFixtureProcess('idle');
    await worker.attach(`${RUN_PREFIX} ${command.line}`);
    scenario.expectTerminated(await command.waitUntilReady());
    await waitUntil(() => readStoredOwners(environment).some(({ pid }) => pid === command.pid));
    await scenario.endWorker(worker);
    expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
  },
);

test('the stdio helper of a session that was launched by its predecessor is reaped', async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const first = await startSession(environment);
  const helper = scenario.createFixtureProcess('idle');
  const program = "child_process.spawn('sh', ['-c', 'exec ' + process.argv[1]])";
  const pid = await first.leak(
    `setsid ${shellQuote(process.execPath)} -e ${shellQuote(program)} ${shellQuote(helper.line)}`,
  );
  await scenario.waitForTracked(scenario.expectTerminated(await helper.waitUntilReady()));
  await first.kill();
  await waitUntil(() => readStoredOwners(environment).find((owner) => owner.pid === first.pid).ended);
  await sendHello(environment, 'second', { pid }, 'session', [getSessionId(environment)]);
  await scenario.endWorker({ id: 'second', pid });
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [] });
});

test("a session's processes survive the end of a nested session with the same id", async ({
  scenario,
  environment,
}) => {
  await scenario.open({ sessionRole: 'worker' });
  const outer = await startSession(environment);
  const [inner, child] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  const marker = `CLAUDE_CODE_SESSION_ID=${getSessionId(environment)}`;
  await outer.attach(`env ${marker} sh -c ${shellQuote(`${child.line} & exec ${inner.line}`)}`);
  await sendHello(environment, 'inner', await inner.waitUntilReady(), 'session', [getSessionId(environment)]);
  await scenario.waitForTracked(scenario.expectTerminated(await child.waitUntilReady()));
  await scenario.waitForTracked(await scenario.startSurvivor(outer));
  await scenario.endWorker({ id: 'inner', pid: inner.pid });
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});
