// Persists the registry. New members are appended to a journal, so that a tick does not rewrite the whole file.
import { copyFile, type FileHandle, open, readdir, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { forEachYielding } from '../common/async.ts';
import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { replaceFile } from '../common/json-file.ts';
import type { Log } from '../common/log.ts';
import { getKernelTime } from '../process/system.ts';
import { getBootScope } from './boot-scope.ts';
import { DiskReserve } from './disk-reserve.ts';
import type { TrackedProcess } from './owner.ts';
import type { Registry } from './registry.ts';
import { type JournalLine, loadOwners, resolveStorePaths } from './store-reader.ts';
import { appendRow, toStoredRecord, VERSION } from './stored-format.ts';

const SAVE_DELAY_MS = 20;
const RETRY_MS = 1000;
/** The journal is compacted after this long without an append, or when it exceeds both the file and `SMALL_JOURNAL_BYTES`. */
const COMPACTION_IDLE_MS = 3000;
const SMALL_JOURNAL_BYTES = 2 ** 16;
const MAX_DAMAGED_COPIES = 5;

/** Only the holder of the state directory's lock may create one. */
export class OwnerStore {
  readonly #path: string;
  readonly #journalPath: string;
  readonly #bootScope = getBootScope();
  readonly #reserve: DiskReserve;
  #lastWrite: Promise<unknown> = Promise.resolve();
  #nextWrite?: Promise<void>;
  #timer?: NodeJS.Timeout;
  #compactionTimer?: NodeJS.Timeout;
  #failure?: string;
  /** Undefined when a change cannot be journaled, so the whole file must be written. */
  #journal?: { edition: string; remainingBytes: number; file?: FileHandle };
  /** Undefined when no write is pending. */
  #pendingMembers?: TrackedProcess[];
  private readonly stateDir: string;
  private readonly registry: Registry;
  private readonly log: Log;

  constructor(stateDir: string, registry: Registry, log: Log) {
    this.stateDir = stateDir;
    this.registry = registry;
    this.log = log;
    const { ownersPath, journalPath } = resolveStorePaths(stateDir);
    this.#path = ownersPath;
    this.#journalPath = journalPath;
    this.#reserve = new DiskReserve(join(dirname(this.#path), 'reserve'));
  }

  /** Resolves with a report when the file was damaged. */
  async open(): Promise<string | undefined> {
    const damage = await loadOwners(this.stateDir, this.registry);
    const copy = `${this.#path}.damaged-${Date.now()}`;
    if (damage) await copyFile(this.#path, copy);
    await this.#removeStaleFiles();
    this.registry.on('changed', this.#onChange).on('seen', this.#onSeen);
    this.#onChange();
    return damage && `${damage}. It was set aside as ${copy}; live agents register again at their next beat.`;
  }

  /** Resolves once the whole registry, as it is now, is in the file. */
  save(): Promise<void> {
    this.#onChange();
    return this.flush();
  }

  /** Writes pending changes without waiting for `SAVE_DELAY_MS`. Overlapping calls share a write. */
  flush(): Promise<void> {
    if (!this.#nextWrite) {
      this.#nextWrite = this.#lastWrite.then(() => this.#write());
      this.#lastWrite = this.#nextWrite.catch(() => {});
    }
    return this.#nextWrite;
  }

  async close(): Promise<void> {
    this.registry.off('changed', this.#onChange).off('seen', this.#onSeen);
    await this.save().catch(() => {});
    clearTimeout(this.#timer);
    clearTimeout(this.#compactionTimer);
  }

  readonly #onSeen = (member?: TrackedProcess): void => {
    this.#pendingMembers ??= [];
    if (member && this.#journal) this.#pendingMembers.push(member);
    this.#flushIn(SAVE_DELAY_MS);
  };

  readonly #onChange = (): void => {
    this.#dropJournal();
    this.#onSeen();
  };

  #flushIn(ms: number): void {
    this.#timer ??= setTimeout(() => this.flush().catch(() => {}), ms);
  }

  #dropJournal(): void {
    const journal = this.#journal;
    this.#journal = undefined;
    if (journal) this.#lastWrite = this.#lastWrite.then(() => journal.file?.close()).catch(() => {});
  }

  async #write(): Promise<void> {
    const pendingMembers = this.#pendingMembers;
    clearTimeout(this.#timer);
    this.#timer = this.#nextWrite = this.#pendingMembers = undefined;
    if (!pendingMembers) return;
    try {
      if (!(await this.#append(pendingMembers).catch(() => false))) await this.#writeAll();
      this.#failure = undefined;
    } catch (error) {
      const failure = getErrorMessage(error).split(',')[0];
      if (failure !== this.#failure) this.log.error({ path: this.#path, error: failure }, 'procs-store-failed');
      this.#failure = failure;
      this.#flushIn(RETRY_MS);
      this.#onChange();
      throw new GleanerError('unknown', `cannot write ${this.#path}: ${failure}`);
    }
  }

  /** False when the whole file has to be written instead. */
  async #append(pendingMembers: readonly TrackedProcess[]): Promise<boolean> {
    const journal = this.#journal;
    if (!journal || journal.remainingBytes < 0) return false;
    const line: JournalLine = { edition: journal.edition, savedAt: getKernelTime(), members: {} };
    for (const member of pendingMembers) {
      const rows = line.members[member.owner.key] ?? [];
      appendRow(rows, member);
      line.members[member.owner.key] = rows;
    }
    const text = `${JSON.stringify(line)}\n`;
    journal.remainingBytes -= text.length;
    journal.file ??= await open(this.#journalPath, 'w', 0o600);
    this.#compactionTimer = this.#compactionTimer?.refresh() ?? setTimeout(this.#onChange, COMPACTION_IDLE_MS);
    return (await journal.file.write(text)).bytesWritten === text.length;
  }

  async #writeAll(): Promise<void> {
    this.#dropJournal();
    clearTimeout(this.#compactionTimer);
    this.#compactionTimer = undefined;
    const edition = Math.random().toString(36).slice(2);
    // Members added from here on go to the journal of this `edition`.
    const journal = { edition, remainingBytes: 0 };
    this.#journal = journal;
    const head = JSON.stringify({ v: VERSION, domain: this.#bootScope, edition, savedAt: getKernelTime() });
    const records: string[] = [];
    await forEachYielding(this.registry.owners, (owner) => records.push(JSON.stringify(toStoredRecord(owner))));
    const text = `${head.slice(0, -1)},"owners":[${records.join(',')}]}\n`;
    journal.remainingBytes = Math.max(text.length, SMALL_JOURNAL_BYTES);
    await this.#reserve.writeWithReserve(text.length, () => replaceFile(this.#path, text));
  }

  /** Removes the temporary files that a killed daemon left, and all but the latest damaged copies. */
  async #removeStaleFiles(): Promise<void> {
    const directory = dirname(this.#path);
    const names = (await readdir(directory).catch(() => [])).filter((name) =>
      name.startsWith(`${basename(this.#path)}.`),
    );
    const old = names
      .filter((name) => name.startsWith(`${basename(this.#path)}.damaged-`))
      .sort()
      .slice(0, -MAX_DAMAGED_COPIES);
    await Promise.all(
      [...old, ...names.filter((name) => name.endsWith('.tmp'))].map((name) => rm(join(directory, name))),
    );
  }
}
