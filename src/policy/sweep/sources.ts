// What a sweep learns from other programs' files. Times are milliseconds since 1970.

/** A file in Claude Code's `sessions/` directory whose process is not known to have exited. */
export interface ClaudeSessionFile {
  file: string;
  sessionId: string;
  pid: number | undefined;
  /**
   * `unverified`: its process may run, but the pid or start time cannot be checked. `incomplete`: it has no start time,
   * and nothing runs with its pid. `foreign`: it is from another host or pid namespace.
   */
  state: 'running' | 'unverified' | 'incomplete' | 'foreign';
  startedAt: number | undefined;
  cwd: string | undefined;
}

/** What a Claude Code session left on disk. */
export interface SessionTrace {
  /** The project directories that contain its transcript. */
  projects: string[];
  /** The last change of its transcript or of a subagent's. */
  writtenAt: number;
  /** An upper bound on the creation time of its first transcript. */
  createdAt: number;
  /** Why these files cannot show that it has ended. */
  readError?: string;
}

export interface ClaudeSessions {
  sessionFiles: ClaudeSessionFile[];
  /** By session id; a session with no transcript has none. */
  traces: Map<string, SessionTrace>;
  /** A read error that may affect any session. */
  readError?: string;
}

export interface Scratchpad {
  /** A real path. */
  root: string;
  project: string;
  sessionId: string;
  /** An upper bound on the creation time of the session's directory. */
  createdAt: number;
}

/** A symlink target or another user's directory found in place of a scratchpad, and why it is rejected. */
export interface InvalidScratchpad {
  root: string;
  problem: string;
}

export interface Task {
  id: string;
  status: string;
  /** Undefined where it cannot be established. */
  lastActivity: number | undefined;
  /** The base name of its worktree; empty if none is recorded. */
  worktreeName: string;
}

export interface Tasks {
  byId: Map<string, Task>;
  /** The source does not know when a task was last viewed. */
  omitsViews?: boolean;
  /** Why the tasks that are missing could not be read. */
  readError?: string;
}
