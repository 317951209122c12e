// A fake Claude Code or Codex that sends the documented hook payloads and sets the documented variables.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { CLI_PATH, getFixturePath } from './fixtures.mjs';

/** A command line that leaks a process in a new session, and prints its pid. */
export const LEAK_COMMAND = `node -e 'const c = child_process.spawn("sleep", ["600"], { detached: true, stdio: "ignore" }); c.unref(); console.log(c.pid)'`;

export const listOwnersViaCli = async (environment) =>
  JSON.parse((await environment.runGleaner(['procs', '--json'])).stdout).owners;

/** Listens on the daemon's socket and records messages. If `createReply` returns undefined, no reply is sent. */
export async function startRecordingDaemon(environment, createReply = () => ({ known: true })) {
  const messages = [];
  const server = createServer((socket) => {
    createInterface({ input: socket })
      .on('error', () => {})
      .on('line', (line) => {
        const message = JSON.parse(line);
        const reply = createReply(message);
        if (message.cmd !== 'version') messages.push(message);
        if (reply) socket.write(`${JSON.stringify({ ok: true, ...reply })}\n`);
      });
  });
  await once(server.listen(join(environment.home, 'control.sock')), 'listening');
  environment.onClose(() => void server.close());
  return messages;
}

export function startHookedAgent(
  environment,
  host,
  { cwd = environment.root, env, sessionId = randomUUID(), exportsPid = true } = {},
) {
  const agent = environment.spawn(process.execPath, [getFixturePath('hooked-agent.mjs')], {
    cwd,
    env,
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
  const getExportedVariables = () =>
    host === 'codex'
      ? { CODEX_THREAD_ID: agent.sessionId }
      : { CLAUDECODE: '1', CLAUDE_CODE_SESSION_ID: agent.sessionId, ...(exportsPid && { CLAUDE_PID: agent.pid }) };

  async function start(command, args, options) {
    agent.send({ command, args, env: getExportedVariables(), ...options });
    return (await once(agent, 'message'))[0];
  }

  /** `line` is the hook's shell command. The second command keeps the shell between the agent and the hook. */
  function hook(event, fields, line = `node '${CLI_PATH}' hook ${host}; exit $?`) {
    const transcript = join(environment.root, `${agent.sessionId}.jsonl`);
    const payload = {
      session_id: agent.sessionId,
      transcript_path: transcript,
      cwd,
      hook_event_name: event,
      ...fields,
    };
    return start('sh', ['-c', line], { input: JSON.stringify(payload) });
  }

  return Object.assign(agent, {
    sessionId,
    hook,
    startSession: (source = 'startup') => hook('SessionStart', { source }),
    bash: async (line) => (await start('bash', ['-c', line])).stdout,
    leak: async () => Number(await agent.bash(LEAK_COMMAND)),
    /** The server's stdin is a pipe from the agent, and it does not exit at EOF. */
    startMcpServer: async () => (await start('sleep', ['600'], { isLongRunning: true })).pid,
    /** Resolves with undefined if the hook prints nothing. */
    async getDenialReason(tool, input) {
      const { status, stdout, stderr } = await hook('PreToolUse', { tool_name: tool, tool_input: input });
      if (status !== 0) throw new Error(`the hook failed: ${stderr}`);
      return stdout ? JSON.parse(stdout).hookSpecificOutput.permissionDecisionReason : undefined;
    },
  });
}
