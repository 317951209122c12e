import type { AgentAdapter, SessionEvent } from './adapter.ts';
import { createScriptPattern, INTERPRETERS } from './program-patterns.ts';

/** None sets `activity`: Codex has no event for a turn that waits for the user, so `working` could not be cleared. */
const SESSION_EVENTS = new Map<unknown, SessionEvent>([
  ['SessionStart', { startsDaemon: true }],
  ['UserPromptSubmit', { startsDaemon: true }],
  ['Stop', { startsDaemon: false }],
  ['Notification', { startsDaemon: false }],
]);

export const codexAdapter: AgentAdapter<'codex'> = {
  name: 'codex',
  displayName: 'Codex',
  programs: [{ programs: 'codex codex-*' }, { programs: INTERPRETERS, commandLine: createScriptPattern('codex') }],
  sharedServices: [
    // A bare `unix://` is the per-user socket. On stdio or an explicit address, the server has only one client.
    {
      label: "Codex's shared app server",
      programs: 'codex codex-*',
      commandLine:
        '(^|/)codex[^ /]* app-server (daemon pid-update-loop|(-.* )?(--listen[ =]unix://|--managed-daemon))( |$)',
    },
  ],
  environmentKeys: { sessionId: 'CODEX_THREAD_ID' },
  integration: {
    kind: 'hooks',
    configDirectory: { variable: 'CODEX_HOME', defaultPath: '.codex' },
    settingsFile: 'hooks.json',
    matchers: { SessionStart: '', PreToolUse: 'Bash' },
    nextStep: 'Codex skips a hook until you trust it: start Codex, type /hooks, and trust the two of Gleaner.',
  },
  parseSessionEvent: (payload) => SESSION_EVENTS.get(payload.hook_event_name),
  parseToolCall: (toolName, { command }) =>
    toolName === 'Bash' && typeof command === 'string' ? { kind: 'line', line: command } : undefined,
};
