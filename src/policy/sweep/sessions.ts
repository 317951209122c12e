import type { Clock } from './facts.ts';
import type { ClaudeSessionFile, ClaudeSessions, SessionTrace } from './sources.ts';

/** A session's directory is created shortly after its process starts, and the two times use different clocks. */
const START_SLACK_MS = 120_000;
/** Claude Code cuts a longer project name here and adds a hash. */
const PROJECT_NAME_LIMIT = 200;

export interface SessionState {
  /** `running` and `recent` are alive. `untraced` is unknown too, but nothing suggests that the session lives. */
  state: 'running' | 'recent' | 'gone' | 'unknown' | 'untraced';
  reason: string;
}

/** A process's evidence about the session that started it. */
export interface SessionReference {
  id: string;
  /** From the session's scratchpad, where it has one. */
  directory?: { project: string; createdAt: number };
  /** When the process started. Undefined if the Claude Code that started it is known to have exited. */
  startedAt?: number;
}

const toProjectName = (cwd: string): string => cwd.replace(/[^A-Za-z0-9]/g, '-');
const isSameProject = (left: string, right: string): boolean =>
  left.slice(0, PROJECT_NAME_LIMIT) === right.slice(0, PROJECT_NAME_LIMIT);

/** `/clear` gives a live process a new session id, and leaves no link to the old one. */
function mayHaveCleared(
  sessionFile: ClaudeSessionFile,
  reference: SessionReference,
  trace: SessionTrace,
  sessions: ClaudeSessions,
) {
  if (sessionFile.state === 'incomplete') return false;
  if (sessionFile.state === 'unverified') return true;
  const sessionProjects = [...trace.projects, ...(reference.directory ? [reference.directory.project] : [])];
  const fileProjects = sessionFile.cwd && [
    toProjectName(sessionFile.cwd),
    ...(sessions.traces.get(sessionFile.sessionId)?.projects ?? []),
  ];
  if (fileProjects && !fileProjects.some((left) => sessionProjects.some((right) => isSameProject(left, right))))
    return false;
  const startedAt = sessionFile.startedAt ?? 0;
  if (startedAt <= (reference.directory ?? trace).createdAt + START_SLACK_MS) return true;
  // A later process may have resumed the session, if it started before both the last write and `reference.startedAt`.
  return reference.startedAt !== undefined && startedAt <= Math.min(reference.startedAt, trace.writtenAt);
}

const UNVERIFIED_REASONS = {
  unverified: 'has no pid or start time to check',
  incomplete: 'has no start time to check',
  foreign: 'is from another host or pid namespace',
};

/** Evaluates Claude Code sessions. One that wrote within `quietMs` counts as alive. */
export function createSessionEvaluator(sessions: ClaudeSessions, quietMs: number, clock: Clock) {
  const filesBySessionId = new Map<string, ClaudeSessionFile>();
  for (const sessionFile of sessions.sessionFiles) {
    if (filesBySessionId.get(sessionFile.sessionId)?.state !== 'running')
      filesBySessionId.set(sessionFile.sessionId, sessionFile);
  }
  const unknown = (reason: string): SessionState => ({ state: 'unknown', reason });

  return (reference: SessionReference): SessionState => {
    const sessionFile = filesBySessionId.get(reference.id);
    if (sessionFile?.state === 'running')
      return { state: 'running', reason: `its session runs as pid ${sessionFile.pid}` };
    const trace = sessions.traces.get(reference.id);
    const idleMs = clock.now - (trace?.writtenAt ?? 0);
    const lastWriteText = `last wrote ${clock.formatDuration(Math.max(0, idleMs))} ago`;
    if (trace?.writtenAt && idleMs < quietMs) {
      return { state: 'recent', reason: `its session ${lastWriteText}, which is within the minimum age` };
    }
    if (sessionFile)
      return unknown(`its session's marker ${sessionFile.file} ${UNVERIFIED_REASONS[sessionFile.state]}`);
    const readError = sessions.readError ?? trace?.readError;
    if (readError) return unknown(`cannot tell whether its session runs: ${readError}`);
    if (!trace) return { state: 'untraced', reason: 'its session has no transcript, so nothing shows that it ended' };
    const cleared = sessions.sessionFiles.find((file) => mayHaveCleared(file, reference, trace, sessions));
    if (cleared) return unknown(`the session in ${cleared.file} may be its own after a /clear`);
    return { state: 'gone', reason: `its session has ended, and ${lastWriteText}` };
  };
}
