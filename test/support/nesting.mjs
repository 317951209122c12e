// Helpers for nested owners, and for sessions that move between processes.
import { basename } from 'node:path';
import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import { createAgentDriver, readStoredOwners, sendRequest } from './daemon.mjs';
import { waitUntil } from './environment.mjs';
import { CLI_PATH, getFixtureBinary } from './fixtures.mjs';

export const RUN_PREFIX = `${shellQuote(process.execPath)} ${shellQuote(CLI_PATH)} run --`;
export const NO_TICK = { tick: '1h' };

/** Makes `agent` start a detached `gleaner run` whose command leaks a process. */
export async function startNestedRun(scenario, agent, { registers = true } = {}) {
  const [command, leak] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  await agent.sh(
    `setsid -f ${RUN_PREFIX} sh -c ${shellQuote(`setsid -f ${leak.line}; exec ${command.line}`)} >/dev/null 2>&1`,
  );
  await Promise.all([command.waitUntilReady(), leak.waitUntilReady()]);
  // Read the store, because a request to the daemon would trigger a tick.
  if (registers) await waitUntil(() => readStoredOwners(scenario.environment).some(({ pid }) => pid === command.pid));
  return { command, leak };
}

export async function sendHello(environment, id, { pid }, role, aliases) {
  expect(await sendRequest(environment, { cmd: 'procs-hello', id, pid, role, aliases })).toMatchObject({ ok: true });
}

export const getSessionId = (environment) => `session-${basename(environment.root)}`;

/** As in Claude Code, the session id is in the environment of the agent's commands, not in its own. */
export async function startSession(environment, env) {
  const agent = createAgentDriver(environment.spawn(getFixtureBinary('agent'), [], { detached: true, env }));
  const id = `claude-${agent.pid}`;
  const session = getSessionId(environment);
  await sendHello(environment, id, agent, 'session', [session]);
  const withSessionId = (run) => (line) => run(`export CLAUDE_CODE_SESSION_ID=${session}; ${line}`);
  return { ...agent, id, sh: withSessionId(agent.sh), leak: withSessionId(agent.leak) };
}
