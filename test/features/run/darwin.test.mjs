// End-to-end tests of the macOS backend on the fake kernel, which has no subreaper and hides some environments.
import { once } from 'node:events';
import { beforeEach, expect } from 'vitest';
import { readLog, startAgent, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { getFixtureBinary } from '../../support/fixtures.mjs';
import { startHookedAgent } from '../../support/hooked-agent.mjs';
import { startRun } from '../../support/run.mjs';
import { runJsonCommand } from '../../support/scenario-test.mjs';
import { test } from '../../support/xnu/test.mjs';

beforeEach(({ environment, addonDirectory }) => {
  environment.env.PROC_GLEANER_PREBUILD = addonDirectory;
});

test('run on macOS finds an orphan by its marker and preserves the exit status', async ({ environment }) => {
  const unrelatedProcess = environment.spawn('tail', ['-f', '/dev/null']);
  const commandLine =
    'mkfifo up; setsid node -e "console.log(); setTimeout(() => {}, 1e5)" >up 2>&1 & read line <up; exit 7';
  const result = await environment.runGleaner(['run', '--', 'sh', '-c', commandLine]);
  expect(result).toMatchObject({ status: 7, stderr: expect.stringMatching(/stopped 1 process: node/) });
  expect(environment.listPids()).toEqual([unrelatedProcess.pid]);
});

test("run on macOS finds an Apple platform binary by its original parent's id", async ({
  environment,
  setKernelState,
}) => {
  const run = startRun(environment, [
    'sh',
    '-c',
    `sleep 120 >/dev/null 2>&1 & echo $!; exec ${getFixtureBinary('signal-log')}`,
  ]);
  const pid = Number((await run.waitForOutput(/\d+/))[0]);
  const [command] = await run.waitUntilReady();
  setKernelState(pid, { forker: command });
  run.type('\n');
  expect((await run.done).stderr).toBe(`gleaner: stopped 1 process: sleep (${pid})\n`);
});

test('an orphan that may be a launchd job is spared with a reason and can be reaped by pid', async ({
  environment,
  setKernelState,
}) => {
  setKernelState({ release: 14 });
  await startDaemon(environment);
  const agent = await startAgent(environment, { cwd: environment.createWorktree('wt') });
  // The processes are not descendants of `agent`, so only the cwd rule applies.
  const [orphan, unverified] = [0, 1].map((execs) => {
    const { pid } = environment.spawn('sleep', ['120'], { cwd: agent.cwd, detached: true });
    setKernelState(pid, { forker: 4_500_000, execs });
    return pid;
  });
  await agent.kill();
  expect(await waitForReap(environment, agent.id)).toMatchObject({ termed: 1, protected: 1 });
  expect([orphan, unverified].map(isAlive)).toEqual([false, true]);
  expect(await runJsonCommand(environment, ['reap', '--checkout', agent.cwd])).toMatchObject({
    stderr: '',
    decisions: [{ pid: unverified, reap: false, reason: expect.stringContaining(`gleaner reap ${unverified}`) }],
  });
  await environment.runGleaner(['reap', String(unverified)]);
  await waitForExit(unverified);
  await waitUntil(() => readLog(environment, 'procs-signal').length === 2);
});

/** Starts a session with a stdio helper and a background task whose shell also reads from the session. */
async function startSessionWithTask(environment, cwd) {
  const agent = startHookedAgent(environment, 'claude', { cwd });
  const startChild = async (command, args, env) => {
    agent.send({ command, args, env, isLongRunning: true });
    return (await once(agent, 'message'))[0].pid;
  };
  const helper = await startChild('node', ['-e', 'setInterval(() => {}, 1e3)']);
  const task = await startChild('/bin/bash', ['-c', 'sleep 120; exit'], { CLAUDE_CODE_CHILD_SESSION: '1' });
  return { agent, helper, task };
}

test("a session's end spares a background task whose environment is hidden, and stops its helper", async ({
  environment,
}) => {
  await startDaemon(environment, { grace: '500ms' });
  const { agent, helper, task } = await startSessionWithTask(environment, environment.root);
  await agent.startSession();
  agent.kill('SIGKILL');
  await waitForReap(environment, `claude-${agent.pid}`);
  expect([helper, task].map(isAlive)).toEqual([false, true]);
});

test('ExitWorktree is denied for a background task whose environment is hidden, not for a helper', async ({
  environment,
}) => {
  const { agent, helper, task } = await startSessionWithTask(environment, environment.createWorktree('wt'));
  const denial = await agent.getDenialReason('ExitWorktree', { action: 'remove' });
  expect(denial).toMatch(new RegExp(`\\b${task}\\b`));
  expect(denial).not.toMatch(new RegExp(`\\b${helper}\\b`));
});
