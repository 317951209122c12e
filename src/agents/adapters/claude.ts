import type { AgentAdapter, SessionEvent } from './adapter.ts';
import { createScriptPattern, INTERPRETERS } from './program-patterns.ts';
import { type JsonObject, listBlockValues, type TranscriptMessage, toObject, toText } from './transcript.ts';

const SESSION_EVENTS = new Map<unknown, SessionEvent>([
  ['SessionStart', { startsDaemon: true, activity: 'idle' }],
  ['UserPromptSubmit', { startsDaemon: true, activity: 'working' }],
  ['Stop', { startsDaemon: false, activity: 'idle' }],
  ['Notification', { startsDaemon: false, activity: 'idle' }],
]);

/** Claude Code records interrupts and local command output as user messages, but the model does not reply to them. */
const TURN_END_PATTERN = /^(\[Request interrupted|<(local-command|bash)-std)/;

function parseRecord(record: JsonObject): TranscriptMessage | undefined {
  const { id, content } = toObject(record.message);
  if (record.type === 'assistant') {
    return { kind: 'reply', calls: listBlockValues(content, 'tool_use', 'id'), messageId: toText(id) };
  }
  if (record.type !== 'user') return undefined;
  const answered = listBlockValues(content, 'tool_result', 'tool_use_id');
  if (answered.length > 0) return { kind: 'result', answered };
  if (record.isMeta) return { kind: 'aside' };
  const text = toText(content) || (listBlockValues(content, 'text', 'text')[0] ?? '');
  return TURN_END_PATTERN.test(text) || record.isCompactSummary ? { kind: 'reply', calls: [] } : { kind: 'prompt' };
}

export const claudeAdapter: AgentAdapter<'claude'> = {
  name: 'claude',
  displayName: 'Claude Code',
  programs: [
    { programs: 'claude' },
    { commandLine: '^([^ ]*/)?claude( |$)' },
    { path: /\/claude\/versions\/[^/]+$/ },
    { programs: INTERPRETERS, commandLine: createScriptPattern('claude|claude-code/cli') },
  ],
  sharedServices: [
    {
      label: "Claude Code's background supervisor",
      commandLine: '(^|[ /])(claude(\\.exe)?|claude/versions/[0-9.]+|claude-code/cli\\.js) daemon( |$)',
    },
  ],
  environmentKeys: { sessionId: 'CLAUDE_CODE_SESSION_ID', pid: 'CLAUDE_PID', toolCall: 'CLAUDE_CODE_CHILD_SESSION' },
  hasSessionFiles: true,
  integration: {
    kind: 'hooks',
    configDirectory: { variable: 'CLAUDE_CONFIG_DIR', defaultPath: '.claude' },
    settingsFile: 'settings.json',
    disableKey: 'disableAllHooks',
    matchers: {
      SessionStart: '',
      PreToolUse: 'Bash|ExitWorktree',
      UserPromptSubmit: '',
      Stop: '',
      Notification: 'permission_prompt|idle_prompt|elicitation_dialog',
    },
    nextStep: 'Claude Code sessions are covered from their next start.',
  },
  parseSessionEvent({ hook_event_name: eventName, source }) {
    const event = SESSION_EVENTS.get(eventName);
    // Compaction raises SessionStart, possibly in the middle of a turn.
    return event && source === 'compact' ? { startsDaemon: event.startsDaemon } : event;
  },
  parseToolCall(toolName, { command, action }) {
    if (toolName === 'Bash' && typeof command === 'string') return { kind: 'line', line: command };
    return toolName === 'ExitWorktree' && action === 'remove' ? { kind: 'exit' } : undefined;
  },
  transcript: { linePrefixes: ['{"parentUuid"', '{"type":"assistant"', '{"type":"user"'], parseRecord },
};
