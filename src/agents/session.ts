import type { HookPayload, SessionEvent } from './adapters/adapter.ts';
import type { SupportedAgent } from './adapters/table.ts';
import { findAgent } from './agent-process.ts';
import { ensureDaemon, isWrappedBy, readAgentSettings, sendHello, toAliases } from './daemon-client.ts';
import { toNonEmptyString } from './tool-call.ts';

/** Registers the agent that runs this hook as an owner, or updates its record. */
export async function registerSession(
  adapter: SupportedAgent,
  event: SessionEvent,
  payload: HookPayload,
): Promise<void> {
  const sessionId = toNonEmptyString(payload.session_id);
  const agent = await findAgent(adapter, sessionId);
  if (!agent) throw new Error('no agent is among the parents of this hook');
  const { markerKey, autostart } = readAgentSettings();
  if (event.startsDaemon && autostart && !isWrappedBy(agent.ppid, markerKey)) await ensureDaemon();
  const cwd = toNonEmptyString(payload.cwd);
  await sendHello({
    cmd: 'procs-hello',
    id: `${adapter.name}-${agent.pid}`,
    role: 'session',
    pid: agent.pid,
    started: agent.start,
    cwd: cwd?.startsWith('/') ? cwd : undefined,
    aliases: toAliases(sessionId),
    sessionFile: toNonEmptyString(payload.transcript_path),
    pane: process.env.HERDR_PANE_ID,
    activity: event.activity,
  });
}
