import type { Call } from '../features/guard/guard.ts';
import { mayRemoveWorktree } from '../features/guard/prefilter.ts';
import { AGENT_ADAPTERS } from './adapters/table.ts';

export const toNonEmptyString = (value: unknown): string | undefined =>
  typeof value === 'string' && value ? value : undefined;

/** Returns undefined unless the call may remove a worktree. Tries every adapter, since agents copy each other's tools. */
export function parseRemovalCall(toolName: unknown, input: unknown): Call | undefined {
  for (const adapter of AGENT_ADAPTERS) {
    const call = adapter.parseToolCall(toolName, Object(input));
    if (call) return call.kind !== 'line' || mayRemoveWorktree(call.line) ? call : undefined;
  }
  return undefined;
}

export const formatUncheckedRefusal = (cause: string): string =>
  `Gleaner refused this call: it may remove a worktree, and could not be checked (${cause}). ` +
  'Try it again; if that fails too, run `gleaner doctor`.';
