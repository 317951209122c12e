// `gleaner keep`: one file a process, so that commands and the daemon need no lock. The format is in docs/files.md.
import { existsSync } from 'node:fs';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { getErrorCode, getErrorMessage } from '../common/errors.ts';
import { readJsonFile, writeJsonFile } from '../common/json-file.ts';
import { getProcessKey } from '../policy/tree.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import { getBootScope } from './boot-scope.ts';
import { listSiblingStateDirs } from './state-directories.ts';

const getKeepDirectory = (stateDir: string): string => join(stateDir, 'procs', 'keep');
const getKeepPath = (stateDir: string, { pid, start }: Identity): string =>
  join(getKeepDirectory(stateDir), `${pid}-${start}.json`);

/** `until` is in epoch milliseconds. */
export async function addKeep(stateDir: string, process: Identity, until?: number): Promise<void> {
  await writeJsonFile(getKeepPath(stateDir, process), { v: 1, domain: getBootScope(), until });
  await pruneKeeps(stateDir);
}

/** False when it was not kept. */
export async function removeKeep(stateDir: string, process: Identity): Promise<boolean> {
  const removeFrom = async (directory: string) => {
    if ((await readKeepRecord(directory, process)).isForeign) return false;
    return rm(getKeepPath(directory, process)).then(
      () => true,
      (error) => (getErrorCode(error) === 'ENOENT' ? false : Promise.reject(error)),
    );
  };
  return (await Promise.all(listSiblingStateDirs(stateDir).map(removeFrom))).includes(true);
}

export interface Keeps {
  /** The expiry in epoch milliseconds, by process key. Infinity for no limit. */
  until: Map<string, number>;
  unreadable?: string;
}

async function listKeptProcesses(stateDir: string): Promise<Identity[]> {
  return (await readdir(getKeepDirectory(stateDir))).flatMap((name) => {
    const [, pid, start] = /^(\d+)-(\d+)\.json$/.exec(name) ?? [];
    return pid ? [{ pid: Number(pid), start: Number(start) }] : [];
  });
}

/** The file name identifies the process, so an unreadable record still keeps it, with no expiry. */
async function readKeepRecord(stateDir: string, process: Identity) {
  const { domain, until } = Object(await readJsonFile(getKeepPath(stateDir, process), 4096).catch(() => {}));
  return {
    domain: typeof domain === 'string' ? domain : undefined,
    isForeign: domain !== undefined && domain !== getBootScope(),
    until: typeof until === 'number' ? until : Number.POSITIVE_INFINITY,
  };
}

/** Reads the unexpired keep records of running processes. */
export async function readKeeps(stateDirs: readonly string[]): Promise<Keeps> {
  const keeps: Keeps = { until: new Map() };
  for (const stateDir of new Set(stateDirs.flatMap(listSiblingStateDirs))) {
    const processes = await listKeptProcesses(stateDir).catch((error) => {
      // An inaccessible home, common in containers, is no error: `gleaner keep` cannot have written there either.
      const isInaccessible = ['ENOTDIR', 'EACCES'].includes(getErrorCode(error) ?? '') && !existsSync(stateDir);
      if (getErrorCode(error) !== 'ENOENT' && !isInaccessible)
        keeps.unreadable = `cannot read the keep records: ${getErrorMessage(error)}`;
      return [];
    });
    for (const process of processes.filter(mayBeRunning)) {
      const { isForeign, until } = await readKeepRecord(stateDir, process);
      if (!isForeign && until > Date.now()) keeps.until.set(getProcessKey(process), until);
    }
  }
  return keeps;
}

/** Removes this pid namespace's records that have expired or whose process has exited. Never rejects. */
export async function pruneKeeps(stateDir: string): Promise<void> {
  for (const process of await listKeptProcesses(stateDir).catch(() => [])) {
    try {
      const { domain, isForeign, until } = await readKeepRecord(stateDir, process);
      // Skip other namespaces. With our namespace number, `isForeign` means an earlier boot or init, so it is stale.
      if (domain?.split(' ')[1] !== getBootScope().split(' ')[1]) continue;
      if (isForeign || until <= Date.now() || !mayBeRunning(process)) await rm(getKeepPath(stateDir, process));
    } catch {
      // A stale record keeps nothing, and the next writer tries again.
    }
  }
}
