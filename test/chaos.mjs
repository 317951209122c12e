// npm run chaos [-- LIFETIMES KILLS SEED]: starts and ends workers with random leaks and survivors, while the daemon is
// killed at random, its disk fills up and its descriptors run out. It runs in namespaces of its own, for at most 20 minutes.
import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as fc from 'fast-check';
import { PID_NAMESPACE_LAUNCHER } from './scenarios/run-scenario.mjs';
import { ScenarioContext } from './scenarios/scenario-context.mjs';
import {
  isRecorded,
  killChild,
  readStore,
  readStoredOwners,
  sendRequest,
  startAgent,
  startDaemon,
} from './support/daemon.mjs';
import { TestEnvironment, waitUntil } from './support/environment.mjs';
import { buildFixtures } from './support/fixtures.mjs';

const [LIFETIMES = 1000, KILLS = 100, SEED = 1] = process.argv.slice(2).map(Number);
const CONCURRENCY = 6;
const TIMEOUT_MS = 20 * 60_000;

if (process.pid !== 2) {
  buildFixtures();
  // The shell remains pid 1, to reap zombies.
  const [command, ...args] = [
    ...PID_NAMESPACE_LAUNCHER,
    'sh',
    '-c',
    '"$@"; exit',
    'init',
    process.execPath,
    ...process.argv.slice(1),
  ];
  process.exit(spawnSync(command, args, { stdio: 'inherit', timeout: TIMEOUT_MS, killSignal: 'SIGKILL' }).status ?? 1);
}

const environment = new TestEnvironment();
execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=24m,mode=700', 'state', environment.home]);
const scenario = new ScenarioContext(environment);
const totals = { lifetimes: 0, daemonKills: 0, fullDisks: 0, lowLimits: 0, leaks: 0, survivors: 0 };
const failures = { leaksMissed: [], survivorsKilled: [], recordsLost: [] };

/** Retries until a daemon accepts `message` and, for a hello, has stored it. */
const sendWithRetry = (message) =>
  waitUntil(
    () =>
      sendRequest(environment, message).then(
        (reply) => reply.ok && reply.stored !== false && reply,
        () => false,
      ),
    message.cmd,
    120_000,
  );

const waitForStore = (check) =>
  waitUntil(async () => (await sendWithRetry({ cmd: 'procs-list' })) && check(), 'the store', 120_000);
const readStartTime = (pid) => Number(readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ').at(-1).split(' ')[19]);

/** A leak without a marker is attributed only after a tick has tracked it: see docs/limits.md. */
const LEAKS = [
  (worker) => scenario.startProcess(worker),
  (worker) => scenario.startProcess(worker, 'idle', { via: 'env -C .. setsid' }),
  (worker) => scenario.startProcess(worker, 'ignore-sigterm'),
  (worker) => scenario.startProcess(worker, 'threads'),
  (worker) => scenario.startProcess(worker, 'successor', { argument: 'setsid' }),
  (worker) => scenario.startProcess(worker, 'clean-up', { argument: 'stopped' }),
  (worker) => scenario.startProcess(worker, 'listen', { argument: '0', attached: true }),
  async (worker) => {
    const fixtureProcess = await scenario.startProcess(worker, 'idle', { via: 'env -i -C ..', attached: true });
    return waitForStore(() => isRecorded(environment, fixtureProcess.pid) && fixtureProcess);
  },
  async (worker) => {
    const fixtureProcess = await scenario.startProcess(worker, 'idle', { via: 'env -i setsid' });
    return waitForStore(() => readStore(environment).savedAt >= readStartTime(fixtureProcess.pid) && fixtureProcess);
  },
];

const SURVIVORS = [
  (worker) => scenario.startProcess(worker, 'idle', { via: 'GLEANER_KEEP=1 setsid' }),
  (worker) => scenario.startProcess(worker, 'idle', { as: 'sccache' }),
  (_, { otherWorker }) => scenario.startProcess(otherWorker),
  (_, { unownedShell }) => scenario.startProcess(unownedShell),
  (worker, { unownedShell }) =>
    scenario.startProcess(unownedShell, 'idle', { via: `env -C ${worker.cwd}`, attached: true }),
  (worker, { unownedShell }) =>
    scenario.startProcess(unownedShell, 'idle', { via: `env NOT_STRAW_BOSS_OWNER=${worker.id} setsid` }),
];

async function startRegisteredWorker(cwd) {
  const worker = await startAgent(environment, { cwd, registers: false });
  await sendWithRetry({ cmd: 'procs-hello', id: worker.id, pid: worker.pid, cwd });
  return worker;
}

async function runLifetime({ leaks, survivors, ending }, lane) {
  const worker = await startRegisteredWorker(lane.cwd);
  const [expectedTerminated, expectedAlive] = [[], []];
  for (const start of leaks) expectedTerminated.push(await start(worker));
  for (const start of survivors) expectedAlive.push(await start(worker, lane));
  for (const { id } of [worker, lane.otherWorker]) {
    if (!(await sendWithRetry({ cmd: 'procs-beat', id })).known) failures.recordsLost.push(id);
  }
  if (ending === 'bye') await sendWithRetry({ cmd: 'procs-bye', id: worker.id });
  await worker.kill(ending === 'bye' ? 'SIGTERM' : ending);

  await waitUntil(
    () => !expectedTerminated.some((fixtureProcess) => fixtureProcess.isRunning()),
    'the leaks',
    60_000,
  ).catch(() => {});
  failures.leaksMissed.push(
    ...expectedTerminated.filter((fixtureProcess) => fixtureProcess.isRunning()).map(({ file }) => file),
  );
  totals.leaks += expectedTerminated.length;
  totals.survivors += expectedAlive.length;
  totals.lifetimes++;
  return expectedAlive;
}

function checkAndKillSurvivors(survivors) {
  for (const fixtureProcess of survivors) {
    if (fixtureProcess.isRunning()) process.kill(fixtureProcess.pid, 'SIGKILL');
    else failures.survivorsKilled.push(fixtureProcess.file);
  }
}

async function runLane(index, plans) {
  const [cwd, next] = [environment.createWorktree(`tree${index}`), environment.createWorktree(`tree${index}-next`)];
  const lane = {
    cwd,
    otherWorker: await startRegisteredWorker(next),
    unownedShell: scenario.startUnownedShell(environment.createWorktree(`tree${index}-other`)),
  };
  // Survivors keep running through the next lifetime, so that a late signal is detected.
  let previousSurvivors = [];
  for (let plan = plans.pop(); plan; plan = plans.pop()) {
    const survivors = await runLifetime(plan, lane);
    checkAndKillSurvivors(previousSurvivors);
    previousSurvivors = survivors;
  }
  await sleep(1000);
  checkAndKillSurvivors(previousSurvivors);
}

async function injectFaults(daemon, delays) {
  const filler = join(environment.home, 'filler');
  for (const [index, delay] of delays.entries()) {
    await waitUntil(() => totals.lifetimes >= ((index + 0.5) * LIFETIMES) / (KILLS + 1), 'progress', TIMEOUT_MS);
    if (index % 10 === 3) {
      spawnSync('dd', ['if=/dev/zero', `of=${filler}`, 'bs=4k']);
      totals.fullDisks++;
    }
    if (index % 10 === 7) {
      execFileSync('prlimit', ['--pid', String(daemon.pid), `--nofile=${36 + (delay % 16)}`]);
      totals.lowLimits++;
    }
    await sleep([3, 7].includes(index % 10) ? 1000 + delay : delay);
    if (daemon.exitCode !== null) throw new Error(`the daemon exited unexpectedly: ${daemon.output.stderr}`);
    await killChild(daemon);
    totals.daemonKills++;
    await sleep(delay / 2);
    daemon = await startDaemon(environment);
    // The new daemon starts on the full disk.
    if (index % 10 === 3) await sleep(500);
    rmSync(filler, { force: true });
  }
}

const createListArbitrary = (starts, maxLength) => fc.array(fc.constantFrom(...starts), { minLength: 1, maxLength });
const ending = fc.constantFrom('SIGKILL', 'SIGTERM', 'bye');
const sample = (arbitrary, numRuns) => fc.sample(arbitrary, { seed: SEED, numRuns, unbiased: true });
const plans = await sample(
  fc.record({ leaks: createListArbitrary(LEAKS, 3), survivors: createListArbitrary(SURVIVORS, 2), ending }),
  LIFETIMES,
);
const progress = setInterval(() => console.error(`${totals.lifetimes} of ${LIFETIMES} lifetimes`), 10_000);
try {
  const daemon = await startDaemon(environment, { tick: '100ms', grace: '200ms' });
  await Promise.all([
    injectFaults(daemon, await sample(fc.nat(300), KILLS)),
    ...Array.from({ length: CONCURRENCY }, (_, index) => runLane(index, plans)),
  ]);
  await waitUntil(
    () => readStoredOwners(environment).length === CONCURRENCY,
    'the removal of the ended owners',
    90_000,
  );
} finally {
  clearInterval(progress);
  console.log(JSON.stringify({ ...totals, ...failures }));
  execFileSync('umount', ['--lazy', environment.home]);
  await environment.close();
}
process.exit(Object.values(failures).flat().length > 0 ? 1 : 0);
