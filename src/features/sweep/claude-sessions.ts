// Transcripts are <config>/projects/<project>/<session>.jsonl. Only their times are read.

import { readdirSync, statSync } from 'node:fs';
import { forEachYielding } from '../../common/async.ts';
import { formatReadError, isMissing } from '../../common/errors.ts';
import type { ClaudeSessions, SessionTrace } from '../../policy/sweep/sources.ts';
import { getCreationTime, readEntries } from './directory-entries.ts';
import { type ProcessChecker, readSessionFiles } from './session-files.ts';

const SUFFIX = '.jsonl';

/** Subagents can write their transcripts while the main transcript is unchanged. */
function getLastSubagentWrite(directory: string): number {
  try {
    return readdirSync(directory, { recursive: true, encoding: 'utf8' })
      .filter((name) => name.endsWith(SUFFIX))
      .reduce((latest, name) => Math.max(latest, statSync(`${directory}/${name}`).mtimeMs), 0);
  } catch (error) {
    if (isMissing(error)) return 0;
    throw error;
  }
}

function addTranscript(trace: SessionTrace, stem: string, hasDirectory: boolean): void {
  try {
    const stats = statSync(stem + SUFFIX);
    trace.createdAt = Math.min(trace.createdAt, getCreationTime(stats));
    trace.writtenAt = Math.max(
      trace.writtenAt,
      stats.mtimeMs,
      hasDirectory ? getLastSubagentWrite(`${stem}/subagents`) : 0,
    );
  } catch (error) {
    trace.readError = formatReadError(stem + SUFFIX, error);
  }
}

async function addConfigDir(
  configDir: string,
  requestedIds: ReadonlySet<string>,
  checker: ProcessChecker,
  result: ClaudeSessions,
) {
  const listNames = async (directory: string): Promise<Set<string>> => {
    const entries = await readEntries(directory).catch((error: unknown) => {
      result.readError ??= formatReadError(directory, error);
    });
    return new Set(entries?.map(({ name }) => name));
  };
  const { exists, sessionFiles, readError } = await readSessionFiles(configDir, checker);
  result.sessionFiles.push(...sessionFiles);
  result.readError ??= readError;
  const sessionFileIds = new Set(sessionFiles.map(({ sessionId }) => sessionId));
  const searchProject = async (project: string) => {
    const directory = `${configDir}/projects/${project}`;
    const names = await listNames(directory);
    await forEachYielding(names, (name) => {
      const id = name.slice(0, -SUFFIX.length);
      if (!name.endsWith(SUFFIX) || !(requestedIds.has(id) || sessionFileIds.has(id))) return;
      const trace = result.traces.getOrInsertComputed(id, () => ({
        projects: [],
        writtenAt: 0,
        createdAt: Number.POSITIVE_INFINITY,
      }));
      trace.projects.push(project);
      if (!exists) trace.readError = `there is no ${configDir}/sessions to tell what runs`;
      addTranscript(trace, `${directory}/${id}`, names.has(id));
    });
  };
  await Promise.all([...(await listNames(`${configDir}/projects`))].map(searchProject));
}

/** The session files that may be live, and the traces of their sessions and of `requestedIds`. */
export async function readClaudeSessions(
  configDirs: readonly string[],
  requestedIds: ReadonlySet<string>,
  checker: ProcessChecker,
): Promise<ClaudeSessions> {
  const sessions: ClaudeSessions = { sessionFiles: [], traces: new Map() };
  for (const configDir of new Set(configDirs)) await addConfigDir(configDir, requestedIds, checker, sessions);
  return sessions;
}
