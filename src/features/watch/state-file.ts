// procs/stallwatch.json: the state that prevents lost or duplicate notices after a restart.

import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import { SerialQueue } from '../../common/async.ts';
import { GleanerError, getErrorMessage } from '../../common/errors.ts';
import { DamagedFileError, readJsonFile, refuseNewerFormat, writeJsonFile } from '../../common/json-file.ts';
import type { Log } from '../../common/log.ts';
import { fromStoredKeys, type KeyPairs, toStoredKeys } from '../../common/rename-keys.ts';
import { getBootScope, getNamespaceSuffix } from '../../owners/boot-scope.ts';
import { mayBeRunning } from '../../process/table.ts';
import type { Signal } from './conditions.ts';
import type { State } from './state-schema.ts';

const VERSION = 1;
const MAX_BYTES = 16 * 2 ** 20;
const STORED_KEYS: KeyPairs = [
  ['pendingNotices', 'untold'],
  ['paneAddress', 'seat'],
  ['notifiedAt', 'toldAt'],
  ['clearSampleCount', 'goneFor'],
];

function resolveStatePath(stateDir: string): string {
  const path = join(stateDir, 'procs', 'stallwatch.json');
  return path + getNamespaceSuffix(path);
}

const createEmptyState = (): State => ({ sessions: [], incidents: [], pendingNotices: [] });

/** Rejects a file that is damaged, unreadable or of a newer format. */
async function readState(path: string): Promise<State> {
  if (!existsSync(path)) return createEmptyState();
  const file: Record<string, unknown> = Object(await readJsonFile(path, MAX_BYTES));
  refuseNewerFormat(path, file, VERSION);
  const [{ validate }, { stateSchema }] = await Promise.all([
    import('../../common/schema.ts'),
    import('./state-schema.ts'),
  ]);
  const state = validate(
    stateSchema,
    fromStoredKeys(file, STORED_KEYS),
    () => new DamagedFileError(path, 'is not a list of sessions and incidents'),
  );
  return file.domain === getBootScope() ? state : createEmptyState();
}

/** A notified stall or runaway that has not ended. The texts are from its last notice, and printable. */
export interface OpenIncident {
  kind: string;
  pid: number;
  /** The kernel's raw start time. */
  start: number;
  program: string;
  owner?: string;
  pane?: string;
  signals: Signal[];
  /** ISO 8601. */
  openedAt: string;
  title: string;
  text: string;
  /** What to do next: the last line of `text`. */
  steps: string;
}

/** The stored incidents whose process still runs, oldest first. Needs no daemon. Rejects a file it cannot read. */
export async function readIncidents(stateDir: string): Promise<OpenIncident[]> {
  const { incidents } = await readState(resolveStatePath(stateDir));
  return incidents
    .filter(mayBeRunning)
    .sort((left, right) => left.openedAt - right.openedAt)
    .map(({ kind, pid, start, program, owner, pane, signals, openedAt, title, text, steps }) => ({
      ...{ kind, pid, start, program, owner, pane, signals },
      ...{ openedAt: new Date(openedAt).toISOString(), title, text, steps },
    }));
}

/** Only the holder of the state directory's lock may create one. */
export class StateFile {
  state = createEmptyState();
  readonly #path: string;
  #written = JSON.stringify(this.state);
  readonly #writes = new SerialQueue();
  #failure?: string;
  private readonly log: Log;

  constructor(stateDir: string, log: Log) {
    this.log = log;
    this.#path = resolveStatePath(stateDir);
  }

  /** Resolves with a report when the file was damaged. */
  async open(): Promise<string | undefined> {
    try {
      this.state = await readState(this.#path);
      this.#written = JSON.stringify(this.state);
      return undefined;
    } catch (error) {
      if (error instanceof GleanerError && error.kind === 'refused') throw error;
      const copy = `${this.#path}.damaged`;
      const outcome = await rename(this.#path, copy).then(
        () => `It was set aside as ${copy}`,
        () => 'It cannot be moved',
      );
      return `${getErrorMessage(error)}. ${outcome}; a stall that is still there will be told again.`;
    }
  }

  /** Skips the write if nothing changed. Never rejects: after a failure, the next call retries. */
  update(change: Partial<State>): Promise<void> {
    this.state = { ...this.state, ...change };
    return this.#writes.enqueue(() => this.#write());
  }

  async #write(): Promise<void> {
    const text = JSON.stringify(this.state);
    if (text === this.#written) return;
    try {
      await writeJsonFile(this.#path, {
        v: VERSION,
        domain: getBootScope(),
        ...toStoredKeys(JSON.parse(text), STORED_KEYS),
      });
      this.#written = text;
      this.#failure = undefined;
    } catch (error) {
      const failure = getErrorMessage(error).split(',')[0];
      if (failure !== this.#failure) this.log.error({ path: this.#path, error: failure }, 'stall-error');
      this.#failure = failure;
    }
  }
}
