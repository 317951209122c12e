import type { AgentAdapter } from './adapter.ts';
import { createScriptPattern, INTERPRETERS } from './program-patterns.ts';
import { type JsonObject, listBlockValues, type TranscriptMessage, toObject, toText } from './transcript.ts';

function parseRecord(record: JsonObject): TranscriptMessage | undefined {
  if (record.type === 'session') return { kind: 'header' };
  if (record.type !== 'message') return undefined;
  const { role, toolCallId, stopReason, content } = toObject(record.message);
  if (role === 'user') return { kind: 'prompt' };
  if (role === 'toolResult') return { kind: 'result', answered: [toText(toolCallId)] };
  if (role !== 'assistant') return { kind: 'aside' };
  const wasInterrupted = stopReason === 'aborted' || stopReason === 'error';
  return { kind: 'reply', calls: wasInterrupted ? [] : listBlockValues(content, 'toolCall', 'id') };
}

/** There is no `parseSessionEvent`: the extension in ../pi.ts registers the session from inside pi. */
export const piAdapter: AgentAdapter<'pi'> = {
  name: 'pi',
  displayName: 'pi',
  programs: [
    { programs: 'pi' },
    { programs: INTERPRETERS, commandLine: createScriptPattern('pi|pi-rpc|pi-coding-agent/[^ ]*cli') },
  ],
  environmentKeys: { sessionId: 'PI_SESSION_ID' },
  integration: {
    kind: 'pi-extension',
    configDirectory: { variable: 'PI_CODING_AGENT_DIR', defaultPath: '.pi/agent' },
    settingsFile: 'settings.json',
    nextStep: 'Type /reload in each running pi, or start it again.',
  },
  parseToolCall(toolName, { command, target }) {
    if (toolName === 'bash' && typeof command === 'string') return { kind: 'line', line: command };
    // Several pi extensions define `worktree_remove`. Only the variant with a `target` argument is recognised.
    return toolName === 'worktree_remove' && typeof target === 'string' ? { kind: 'target', target } : undefined;
  },
  transcript: { linePrefixes: ['{"type":"message"'], parseRecord },
};
