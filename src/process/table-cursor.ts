import { getAddon, type Handle, valueOrThrow } from './addon.ts';
import { decodeIdentities, decodeIdentityAt } from './identity-encoding.ts';
import { getSystemInfo } from './system.ts';
import { decodeRows } from './table.ts';
import type { Identity, Process } from './types.ts';

export interface ProcessStart {
  process: Process;
  /** Pid 0 when it is unknown. */
  parent: Identity;
}

export interface TableChanges {
  born: readonly ProcessStart[];
  gone: readonly Identity[];
}

const NO_CHANGES: TableChanges = { born: [], gone: [] };

/** Reads the process table incrementally. The table stays in the addon. Calls must not overlap. */
export class ProcessTableCursor {
  readonly handle: Handle<'tableCursor'>;

  constructor() {
    getSystemInfo();
    this.handle = valueOrThrow(getAddon().openTableCursor(), 'open the process table');
  }

  /** The processes that started or exited since the last call. An exit may be reported many calls later. */
  async readChanges(): Promise<TableChanges> {
    const changes = valueOrThrow(await getAddon().readTableChanges(this.handle), 'read the process table');
    if (!changes) return NO_CHANGES;
    const rows = await decodeRows(changes.born);
    return {
      born: rows.map((process, index) => ({ process, parent: decodeIdentityAt(changes.parents, index) })),
      gone: decodeIdentities(changes.gone),
    };
  }

  /** The pids of the processes that started at or after `start`. Some may have exited. */
  async listStartedSince(start: number): Promise<Int32Array> {
    const pairs = valueOrThrow(await getAddon().listStartedSince(this.handle, start), 'read the process table');
    const pids = new Int32Array(pairs.length / 2);
    for (let index = 0; index < pids.length; index++) pids[index] = pairs[index * 2] ?? 0;
    return pids;
  }

  close(): void {
    getAddon().closeTableCursor(this.handle);
  }
}
