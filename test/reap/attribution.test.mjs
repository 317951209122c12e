// Every command names the same owner for a process, on random trees of real processes.
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { readLog, sendRequest, waitForReap } from '../support/daemon.mjs';
import { isAlive } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { runJsonCommand, test } from '../support/scenario-test.mjs';

const shapeArbitrary = fc.record({
  starter: fc.constantFrom('outer', 'neighbour', 'nested', 'person'),
  cwd: fc.constantFrom('outer', 'neighbour', 'nested', 'person'),
  variables: fc.constantFrom('', '-i', '-u STRAW_BOSS_OWNER'),
  isAttached: fc.boolean(),
});

async function startStarters(scenario) {
  const outer = await scenario.startWorker({ id: 'outer' });
  const neighbour = await scenario.startWorker({ id: 'neighbour' });
  const cwd = scenario.environment.createWorktree('nested');
  const requests = `${scenario.environment.root}/requests`;
  await outer.sh(`mkfifo ${requests}`);
  const pid = await outer.attach(`env -C ${cwd} STRAW_BOSS_OWNER=nested ${getFixtureBinary('agent')} 0<>${requests}`);
  const person = scenario.startUnownedShell();
  const send = (line) => person.sh(`printf '%s\\0' "${line}" >${requests}`);
  const nested = {
    id: 'nested',
    pid,
    cwd,
    attach: (line) => send(`&exec ${line}`),
    leak: (line) => send(`${line} & exit`),
  };
  // Its first child shows that it has finished its exec.
  await scenario.startProcess(nested, 'idle', { attached: true });
  await sendRequest(scenario.environment, { cmd: 'procs-hello', id: 'nested', pid, cwd });
  return { nested, outer, neighbour, person: { ...person, cwd: scenario.environment.root } };
}

test.for([1, 2, 3])(
  'why, status, the guard and a reap name the same owner (seed %i)',
  async (seed, { scenario, environment }) => {
    await scenario.open({ tick: '1h' });
    const starters = await startStarters(scenario);
    const pids = [];
    for (const { starter, cwd, variables, isAttached } of await fc.sample(shapeArbitrary, { seed, numRuns: 14 })) {
      const via = `env -C ${starters[cwd].cwd} ${variables} setsid`;
      pids.push((await scenario.startProcess(starters[starter], 'idle', { via, attached: isAttached })).pid);
    }
    await sendRequest(environment, { cmd: 'procs-list' });
    const mapPids = (getOwnerId) => Object.fromEntries(pids.map((pid) => [pid, getOwnerId(pid)]));

    const explanations = [];
    for (const pid of pids) explanations.push(...(await runJsonCommand(environment, ['why', String(pid)])).processes);
    const expected = mapPids((pid) => explanations.find((entry) => entry.pid === pid).owner?.id);
    expect(new Set(Object.values(expected)).size).toBeGreaterThan(2);

    const { agents } = await runJsonCommand(environment, ['status']);
    const hasPid = (pid) => (entry) => entry.pid === pid;
    expect(mapPids((pid) => agents.find(({ processes }) => processes.some(hasPid(pid)))?.owner)).toEqual(expected);

    const { holders } = await runJsonCommand(environment, ['holders', environment.root]);
    expect(mapPids((pid) => holders.find(hasPid(pid)).owner)).toEqual(expected);

    const reapedBy = new Map();
    for (const { id, pid } of [starters.nested, starters.outer, starters.neighbour]) {
      process.kill(pid, 'SIGKILL');
      await waitForReap(environment, id);
      for (const entry of readLog(environment, 'procs-signal')) reapedBy.getOrInsert(entry.pid, id);
    }
    expect(mapPids((pid) => reapedBy.get(pid))).toEqual(expected);
    expect(pids.filter(isAlive)).toEqual(pids.filter((pid) => !expected[pid]));
  },
);
