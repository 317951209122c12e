// slots.json, through which leases outlive a daemon. The format is in docs/slots.md.

import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import * as v from 'valibot';
import { SerialQueue } from '../../common/async.ts';
import { getErrorMessage } from '../../common/errors.ts';
import { DamagedFileError, readJsonFile, refuseNewerFormat, writeJsonFile } from '../../common/json-file.ts';
import type { Log } from '../../common/log.ts';
import { fromStoredKeys, type KeyPairs, toStoredKeys } from '../../common/rename-keys.ts';
import { getBootScope, getNamespaceSuffix } from '../../owners/boot-scope.ts';
import { type Hold, holdSchema, requestSchema, type SlotRequestRecord } from './request-schema.ts';

const VERSION = 1;
const MAX_BYTES = 16 * 2 ** 20;
const STORED_KEYS: KeyPairs = [
  ['requests', 'tickets'],
  ['requester', 'party'],
  ['requestedAt', 'askedAt'],
  ['rootLeaseId', 'room'],
];

const fileSchema = v.object({
  v: v.literal(VERSION),
  domain: v.string(),
  requests: v.array(requestSchema),
  hold: v.optional(holdSchema),
});

export interface SlotRecords {
  /** The leases, then the waiters in queue order. */
  requests: SlotRequestRecord[];
  hold?: Hold;
}

export class SlotFile {
  readonly #path: string;
  readonly #bootScope = getBootScope();
  readonly #writes = new SerialQueue();
  private readonly log: Log;

  constructor(stateDir: string, log: Log) {
    this.log = log;
    const path = join(stateDir, 'slots.json');
    this.#path = path + getNamespaceSuffix(path);
  }

  /** Resolves when all that was saved so far is in the file, or could not be written. */
  get written(): Promise<unknown> {
    return this.#writes.idle;
  }

  /** Renames a damaged file, and rejects a newer format. */
  async load(): Promise<SlotRecords> {
    const path = this.#path;
    try {
      const file = fromStoredKeys(await readJsonFile(path, MAX_BYTES), STORED_KEYS);
      if (v.is(fileSchema, file) && file.domain === this.#bootScope) return file;
      refuseNewerFormat(path, file, VERSION);
      if (file !== undefined && !v.is(fileSchema, file)) throw new DamagedFileError(path, 'is not a list of slots');
    } catch (error) {
      if (!(error instanceof DamagedFileError)) throw error;
      await rename(path, `${path}.damaged`);
      this.log.error({ why: error.message, copy: `${path}.damaged` }, 'slot-store-damaged');
    }
    return { requests: [] };
  }

  /** Overlapping calls share a write. A failure is only logged: the slots keep working from memory. */
  save(read: () => SlotRecords): void {
    this.#writes
      .enqueueCoalesced(() =>
        writeJsonFile(this.#path, { v: VERSION, domain: this.#bootScope, ...toStoredKeys(read(), STORED_KEYS) }),
      )
      .catch((error) => this.log.error({ path: this.#path, error: getErrorMessage(error) }, 'slot-store-failed'));
  }
}
