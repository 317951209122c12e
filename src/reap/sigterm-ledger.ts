// Which processes have been sent SIGTERM, shared through the state directory by all reapers of an instance.
import { mkdir, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { getErrorCode } from '../common/errors.ts';
import { getProcessKey } from '../policy/tree.ts';
import { computeDigest } from '../process/details.ts';
import { getSystemInfo } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';

export interface SigtermRecord {
  /** As a start time. */
  termedAt: number;
  /** Before the signal. */
  writableFileCount?: number;
}

const FOREIGN_RECORD_LIFETIME_MS = 7 * 24 * 3600_000;

const ignoreError = (): undefined => undefined;

/** Where the directory cannot be written, only the reaps of this process share the ledger. */
export class SigtermLedger {
  readonly #claimedKeys: Set<string>;
  readonly #directory?: string;
  readonly #lifetimeMs: number;
  readonly #scope = computeDigest(getSystemInfo().bootId + getSystemInfo().pidNamespace).toString(36);
  #directoryCreation?: Promise<void>;

  /** A record older than `lifetimeMs` is from a reap that nobody resumed, and no longer counts. */
  constructor(claimedKeys: Set<string>, stateDirectory: string | undefined, lifetimeMs: number) {
    this.#claimedKeys = claimedKeys;
    this.#directory = stateDirectory && join(stateDirectory, 'procs', 'sigterm');
    this.#lifetimeMs = lifetimeMs;
  }

  /** Undefined if the caller is to send the signal; otherwise the record of the reap that did. */
  async claim(process: Identity, record: SigtermRecord): Promise<SigtermRecord | undefined> {
    if (this.#claimedKeys.has(getProcessKey(process))) return record;
    this.#claimedKeys.add(getProcessKey(process));
    const path = this.#getPath(process);
    if (!path) return undefined;
    try {
      await this.#createFile(path, JSON.stringify(record));
      return undefined;
    } catch (error) {
      if (getErrorCode(error) !== 'EEXIST') return undefined;
    }
    if (await isOlderThan(path, this.#lifetimeMs))
      return writeFile(path, JSON.stringify(record)).then(ignoreError, ignoreError);
    this.#claimedKeys.delete(getProcessKey(process));
    // A concurrent reaper may not have written the content yet.
    return { ...record, ...(await readFile(path, 'utf8').then(JSON.parse).catch(ignoreError)) };
  }

  /** `keepsRecord`: the reap was interrupted, and the one that resumes it must not repeat the signal. */
  async release(process: Identity, keepsRecord = false): Promise<void> {
    const path = this.#getPath(process);
    if (path && !keepsRecord) await rm(path).catch(ignoreError);
    this.#claimedKeys.delete(getProcessKey(process));
  }

  /** Removes what interrupted reaps left. Those of another boot or pid namespace can be told only by age. */
  async removeStaleRecords(): Promise<void> {
    // A running reap of this process removes its own records.
    if (!this.#directory || this.#claimedKeys.size > 0) return;
    for (const name of await readdir(this.#directory).catch(() => [])) {
      const [scope, pid, start] = name.split('-');
      const path = join(this.#directory, name);
      const isStale =
        scope === this.#scope
          ? !mayBeRunning({ pid: Number(pid), start: Number(start) })
          : await isOlderThan(path, FOREIGN_RECORD_LIFETIME_MS);
      if (isStale) await rm(path).catch(ignoreError);
    }
  }

  #getPath({ pid, start }: Identity): string | undefined {
    return this.#directory && join(this.#directory, `${this.#scope}-${pid}-${start}`);
  }

  async #createFile(path: string, content: string): Promise<void> {
    const write = () => writeFile(path, content, { flag: 'wx', mode: 0o600 });
    try {
      await write();
    } catch (error) {
      if (getErrorCode(error) !== 'ENOENT') throw error;
      // Not recursive: a state directory that was removed must stay removed.
      const create = (directory: string) => mkdir(directory, { mode: 0o700 }).catch(ignoreError);
      this.#directoryCreation ??= create(dirname(dirname(path))).then(() => create(dirname(path)));
      await this.#directoryCreation;
      await write();
    }
  }
}

const isOlderThan = (path: string, ageMs: number): Promise<boolean> =>
  stat(path).then(
    ({ mtimeMs }) => Date.now() - mtimeMs > ageMs,
    () => false,
  );
