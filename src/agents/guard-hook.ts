import type { Call } from '../features/guard/guard.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import type { HookPayload } from './adapters/adapter.ts';
import type { SupportedAgent } from './adapters/table.ts';
import { findAgent } from './agent-process.ts';
import { toNonEmptyString } from './tool-call.ts';

/** Returns the guard's refusal message, or undefined if `removal` may proceed. */
export async function evaluateRemoval(
  adapter: SupportedAgent,
  removal: Call,
  payload: HookPayload,
): Promise<string | undefined> {
  const agent = await findAgent(adapter, toNonEmptyString(payload.session_id));
  const verdict = await executeCommand('guard', {
    call: removal,
    cwd: toNonEmptyString(payload.cwd) ?? process.cwd(),
    agentPid: agent?.pid,
  });
  return verdict.outcome === 'pass' ? undefined : verdict.message;
}
