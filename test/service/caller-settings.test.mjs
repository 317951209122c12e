import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { spawnOrphan } from '../features/guard/support.mjs';
import { createAgentDriver, readLog, sendRequest, startAgent, startDaemon, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitUntil } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { test } from '../support/test.mjs';

const OBSERVE = { GLEANER_MODE: 'observe' };

test("a daemon applies its caller's mode, kill guard and protect", async ({ environment }) => {
  await startDaemon(environment);
  const path = environment.createWorktree('wt');
  const pid = await spawnOrphan(environment, path);
  await Promise.all([
    environment.runGleaner(['reap', String(pid)], { env: OBSERVE }),
    environment.runGleaner(['remove', path], { env: OBSERVE }),
    environment.runGleaner(['reap', String(pid)], { env: { SB_TEST_ROOT: environment.createDirectory('elsewhere') } }),
  ]);
  expect(isAlive(pid)).toBe(true);
  // The daemon has not yet polled the file.
  writeFileSync(join(environment.home, 'config.json'), '{"protect": {"programs": ["sleep"]}}');
  const agent = await startAgent(environment, { registers: false });
  const leak = await agent.leak('tail -f /dev/null');
  await agent.kill();
  await environment.runGleaner(['reap', String(pid), String(leak)]);
  expect([isAlive(pid), isAlive(leak)]).toEqual([true, false]);
});

test("an agent's mode and grace period apply to the reap after its exit", async ({ environment }) => {
  await startDaemon(environment, { grace: '1h' });
  const observed = await startAgent(environment, { env: OBSERVE });
  const worker = await startAgent(environment, { env: { GLEANER_GRACE: '50ms' } });
  const [observedLeak, leak] = [await observed.leak('sleep 600'), await worker.leak("trap '' TERM; sleep 600")];
  await Promise.all([observed.kill(), worker.kill()]);
  await waitForReap(environment, worker.id);
  await waitUntil(() => readLog(environment, 'procs-observed').length > 0);
  expect([isAlive(observedLeak), isAlive(leak)]).toEqual([true, false]);
});

test.for(['main', 'session', 'worker'])(
  'an owner registered as %s is reaped if a wrapper registers it afterwards',
  async (role, { environment }) => {
    await startDaemon(environment);
    // The test process is the parent of `agent`, so it may send a wrapper's hello.
    const agent = createAgentDriver(
      environment.spawn(getFixtureBinary('agent'), [], { detached: true, env: { STRAW_BOSS_OWNER: 'run-1' } }),
    );
    await sendRequest(environment, { cmd: 'procs-hello', id: 'agent', pid: agent.pid, role });
    const leak = await agent.leak('sleep 600');
    const hello = { cmd: 'procs-hello', id: 'run-1', pid: agent.pid, run: { adopts: false } };
    expect(await sendRequest(environment, hello)).toMatchObject({ ok: true });
    await agent.kill();
    await waitForReap(environment, 'agent');
    expect(isAlive(leak)).toBe(false);
  },
);
