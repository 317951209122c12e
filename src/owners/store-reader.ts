// Reading procs/owners.json and its journal. The format is in docs/files.md.

import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { forEachYielding } from '../common/async.ts';
import { formatReadError, GleanerError, getErrorCode } from '../common/errors.ts';
import { DamagedFileError, parseJson, readTextFile, refuseNewerFormat } from '../common/json-file.ts';
import { getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import { getBootScope, getNamespaceSuffix } from './boot-scope.ts';
import type { Owner, TrackedProcess } from './owner.ts';
import type { Registry } from './registry.ts';
import { salvageOwnersFile } from './salvage.ts';
import { fromStoredRecord, isMemberRows, MEMBER_KINDS, VERSION } from './stored-format.ts';

const MAX_BYTES = 64 * 2 ** 20;

export function resolveStorePaths(stateDir: string): { ownersPath: string; journalPath: string } {
  const path = join(stateDir, 'procs', 'owners.json');
  const suffix = getNamespaceSuffix(path);
  return { ownersPath: path + suffix, journalPath: join(stateDir, 'procs', `members.jsonl${suffix}`) };
}

/** Members added since owners.json was written. `edition` is the random id of that write. */
export interface JournalLine {
  edition: string;
  savedAt: number;
  /** By the owner's key. */
  members: Record<string, number[]>;
}

async function readJournal(path: string): Promise<Partial<JournalLine>[]> {
  const text = await readFile(path, 'utf8').catch((error) => {
    if (getErrorCode(error) === 'ENOENT') return '';
    throw new GleanerError('unknown', formatReadError(path, error));
  });
  return text.split('\n').flatMap((line) => {
    try {
      return line ? Object(JSON.parse(line)) : [];
    } catch {
      // It is being written, or was cut off by a crash or a full disk.
      return [];
    }
  });
}

function* restoreMembers(registry: Registry, owner: Owner, rows: readonly number[]) {
  const byPid = new Map<number, TrackedProcess | undefined>();
  for (let at = 0; at < rows.length; at += 4) {
    const [pid = 0, start = 0, kind = 0, origin = 0] = rows.slice(at, at + 4);
    const name = MEMBER_KINDS[kind] ?? 'snapshot';
    const direct = name === 'direct';
    registry.assignProcess({ pid, start }, owner, direct ? 'snapshot' : name, { direct, parent: byPid.get(origin) });
    byPid.set(pid, registry.getTrackedProcess({ pid, start }));
    yield;
  }
}

/** Resolves with the number of damaged records. */
async function restoreOwners(
  registry: Registry,
  records: unknown[],
  lastSaved: number,
  journal: Partial<JournalLine>[],
) {
  const { parseRecord } = await import('./record-schema.ts');
  const savedAt = journal.reduce((latest, line) => Math.max(latest, Number(line.savedAt) || 0), lastSaved);
  let damaged = 0;
  function* steps() {
    for (const input of records) {
      const record = parseRecord(input);
      if (!record) damaged++;
      if (!record || registry.getOwner(record.key)) continue;
      // Assume `hadPseudoTerminal`: a multiplexer may have started and exited while no daemon ran.
      const owner: Owner = { ...fromStoredRecord(record), members: new Set(), hadPseudoTerminal: true };
      const isRunning = mayBeRunning(owner);
      if (!owner.ended && !(isRunning && mayBeRunning(owner.wrapper ?? owner))) {
        owner.ended = { reason: 'ended while no daemon ran', at: savedAt, includeOwner: isRunning };
      }
      registry.restoreOwner(owner);
      const journalRows = journal.map(({ members }) => members?.[owner.key]).filter(isMemberRows);
      yield* restoreMembers(registry, owner, record.members.concat(...journalRows));
      yield;
    }
  }
  await forEachYielding(steps(), () => {});
  return damaged;
}

/**
 * Adds the stored owners to the registry, and marks those that are gone as ended. Resolves with what is wrong with a
 * damaged file, of which every whole record is kept. Rejects a newer format.
 */
export async function loadOwners(stateDir: string, registry: Registry): Promise<string | undefined> {
  const { ownersPath: path, journalPath } = resolveStorePaths(stateDir);
  if (!existsSync(path)) return undefined;
  // Read the journal first: if a daemon rewrites owners.json between the reads, that includes all of the journal.
  const journal = await readJournal(journalPath);
  let text = '';
  let file: Record<string, unknown>;
  let damage: string | undefined;
  try {
    text = (await readTextFile(path, MAX_BYTES)) ?? '';
    file = Object(parseJson(text, path));
    const hasValidHeader = file.v === VERSION && typeof file.domain === 'string' && typeof file.savedAt === 'number';
    refuseNewerFormat(path, file, VERSION);
    if (!hasValidHeader || !Array.isArray(file.owners)) throw new DamagedFileError(path, 'is not a list of owners');
  } catch (error) {
    if (!(error instanceof DamagedFileError)) throw error;
    damage = error.message;
    file = salvageOwnersFile(text);
    refuseNewerFormat(path, file, VERSION);
  }
  const { domain, savedAt, edition } = file;
  const owners = file.owners as unknown[];
  const hasHeader = domain === getBootScope() && typeof savedAt === 'number';
  if (!hasHeader && (!damage || (typeof domain === 'string' && domain !== getBootScope()))) return damage;
  const damagedCount = await restoreOwners(
    registry,
    // With no header, an ended owner may be from another boot, so its members' identities would mean nothing.
    hasHeader ? owners : owners.filter(isLiveRecord),
    hasHeader ? savedAt : getKernelTime(),
    journal.filter((line) => line.edition === edition),
  );
  return damage ?? (damagedCount > 0 ? `${path}: ${damagedCount} of ${owners.length} records are damaged` : undefined);
}

function isLiveRecord(record: unknown): boolean {
  const { ended, wrapper = record } = Object(record);
  const isRunning = ({ pid, start }: Identity) => Number.isInteger(pid) && pid > 0 && mayBeRunning({ pid, start });
  return !ended && isRunning(Object(record)) && isRunning(Object(wrapper));
}

/** Appends the fix to the `damage` message from `loadOwners`. */
export const formatCorruptionError = (damage: string): string => `${damage}. \`gleaner daemon start\` sets it aside`;
