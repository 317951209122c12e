// <config>/sessions/<pid>.json: Claude Code keeps one for each running session.

import { readFile, stat } from 'node:fs/promises';
import * as v from 'valibot';
import { splitIntoChunks } from '../../common/async.ts';
import { formatReadError, getErrorMessage, isMissing } from '../../common/errors.ts';
import { readJsonFile } from '../../common/json-file.ts';
import { pidSchema } from '../../common/schema.ts';
import type { ClaudeSessionFile } from '../../policy/sweep/sources.ts';
import { readEntries } from './directory-entries.ts';

const MAX_SESSION_FILE_BYTES = 2 ** 20;
const MAX_CONCURRENT_READS = 16;
// The directory also contains key files, which must never be opened.
const SESSION_FILE_NAME = /^\d+\.json$/;

const sessionFileSchema = v.object({
  sessionId: v.pipe(v.string(), v.nonEmpty()),
  pid: v.fallback(v.optional(pidSchema), undefined),
  procStart: v.fallback(v.optional(v.union([v.string(), v.number()])), undefined),
  startedAt: v.fallback(v.optional(v.number()), undefined),
  cwd: v.fallback(v.optional(v.pipe(v.string(), v.nonEmpty())), undefined),
  pidDomain: v.nullish(v.string()),
});

export interface ProcessChecker {
  /** As in /proc/self/ns/pid, or only its number; empty where there are none. */
  pidNamespace: string;
  /** Reads the process again: a session may have started since the table was read. */
  check(pid: number, procStart: string | undefined): { state: 'running' | 'unverified' | 'ended'; startedAt?: number };
}

export interface SessionDirectory {
  exists: boolean;
  sessionFiles: ClaudeSessionFile[];
  readError?: string;
}

/** The initial pid namespace has the same number on every machine, so the machine id is compared too. */
async function isLocal(domain: string, pidNamespace: string): Promise<boolean> {
  if (process.platform === 'darwin') return domain === 'darwin';
  const [, machine, namespace] = /^linux:(.*):pid:\[(\d+)\]$/.exec(domain) ?? [];
  if (namespace !== pidNamespace.replace(/\D/g, '')) return false;
  const localMachineId = (await readFile('/etc/machine-id', 'utf8').catch(() => '')).trim();
  return localMachineId === '' || machine === localMachineId;
}

/** Undefined if the session's process has exited. */
async function readSessionFile(file: string, checker: ProcessChecker): Promise<ClaudeSessionFile | undefined> {
  const content = (await stat(file)).isFile() ? await readJsonFile(file, MAX_SESSION_FILE_BYTES) : undefined;
  const parsed = v.safeParse(sessionFileSchema, content);
  if (!parsed.success) throw new Error(`${file}: is no session marker`);
  const { sessionId, pid, procStart, startedAt, cwd, pidDomain } = parsed.output;
  const sessionFile = { file, sessionId, pid, startedAt, cwd };
  if (pid === undefined) return { ...sessionFile, state: 'unverified' };
  const found = checker.check(pid, procStart?.toString());
  if (found.state === 'running') return { ...sessionFile, state: 'running', startedAt: found.startedAt };
  if (pidDomain && !(await isLocal(pidDomain, checker.pidNamespace))) return { ...sessionFile, state: 'foreign' };
  if (found.state === 'unverified') return { ...sessionFile, state: 'unverified' };
  return procStart === undefined ? { ...sessionFile, state: 'incomplete' } : undefined;
}

export async function readSessionFiles(configDir: string, checker: ProcessChecker): Promise<SessionDirectory> {
  const directory = `${configDir}/sessions`;
  const result: SessionDirectory = { exists: false, sessionFiles: [] };
  const entries = await readEntries(directory).catch((error: unknown) => {
    result.readError = formatReadError(directory, error);
  });
  if (!entries) return result;
  const read = async (name: string) => {
    try {
      const sessionFile = await readSessionFile(`${directory}/${name}`, checker);
      if (sessionFile) result.sessionFiles.push(sessionFile);
    } catch (error) {
      if (!isMissing(error)) result.readError ??= getErrorMessage(error);
    }
  };
  const names = entries.map(({ name }) => name).filter((name) => SESSION_FILE_NAME.test(name));
  for (const batch of splitIntoChunks(names, MAX_CONCURRENT_READS)) await Promise.all(batch.map(read));
  return { ...result, exists: true };
}
