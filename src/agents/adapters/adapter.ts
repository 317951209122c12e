// What Gleaner needs to know about one coding agent. Every layer imports this directory, including policy/ and the
// hook's fast path, so its modules are data and pure functions: no I/O and no packages.
import type { ProgramMatcher } from './program-patterns.ts';
import type { TranscriptFormat } from './transcript.ts';

/** A tool call that the guard may have to evaluate: a shell command line, or a tool that removes a worktree. */
export type ToolCall = { kind: 'line'; line: string } | { kind: 'target'; target: string } | { kind: 'exit' };

/** The JSON object that an agent writes to a hook's stdin. */
export type HookPayload = Partial<
  Record<'hook_event_name' | 'session_id' | 'transcript_path' | 'cwd' | 'source' | 'tool_name' | 'tool_input', unknown>
>;

/** The meaning of a hook event that registers or updates a session. */
export interface SessionEvent {
  /** Tool calls may follow, so the hook starts a daemon if none is running. */
  startsDaemon: boolean;
  /** Undefined if the event does not determine it. */
  activity?: 'working' | 'idle';
}

interface IntegrationSettings {
  /** The config directory is the value of `variable`, or else `defaultPath` below the home directory. */
  configDirectory: { variable: string; defaultPath: string };
  /** The JSON file in the config directory that setup edits. */
  settingsFile: string;
  /** A top-level key of `settingsFile` that disables the integration when true. Doctor reports it. */
  disableKey?: string;
  /** Printed after installation. */
  nextStep: string;
}

/** How setup installs the integration and doctor verifies it. setup/agent-targets.ts implements each `kind`. */
export type Integration = IntegrationSettings &
  (
    | {
        /** The agent runs `gleaner hook NAME` for each event in `matchers`. An empty matcher matches everything. */
        kind: 'hooks';
        matchers: Record<string, string>;
      }
    | { kind: 'pi-extension' }
  );

export interface AgentAdapter<Name extends string = string> {
  /** The executable's name, the argument of `gleaner setup` and `gleaner hook`, and the label of its processes. */
  name: Name;
  displayName: string;
  /** Matchers for the agent's own process. */
  programs: ProgramMatcher[];
  /** Daemons that the agent shares between sessions. They are protected as shared services. */
  sharedServices?: (ProgramMatcher & { label: string })[];
  /**
   * The variables that the agent exports to its children: its session id, its pid, and one that is set only in tool
   * calls. They are parsed into the `Environment` fields `<name>Session`, `<name>Pid` and `isToolCall`.
   */
  environmentKeys: { sessionId: string; pid?: string; toolCall?: string };
  /** Sweep reads this agent's session files. Without them, it keeps every process of an unregistered session. */
  hasSessionFiles?: boolean;
  integration: Integration;
  /** Returns undefined for an event that does not concern the session. Omitted if an extension registers the agent. */
  parseSessionEvent?(payload: HookPayload): SessionEvent | undefined;
  /** Returns undefined for a tool that cannot remove a worktree. */
  parseToolCall(toolName: unknown, input: Record<string, unknown>): ToolCall | undefined;
  /** Omitted if the watch cannot parse the agent's transcript. */
  transcript?: TranscriptFormat;
}
