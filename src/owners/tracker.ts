// Tracks owners' descendants across ticks. Only forks add descendants, so only new processes are examined.

import { forEachYielding, SerialQueue } from '../common/async.ts';
import { OwnerGraph } from '../policy/owner-graph.ts';
import { readDetails } from '../process/details.ts';
import { getOwnUid } from '../process/system.ts';
import { readProcesses, readSubtrees } from '../process/table.ts';
import type { ProcessStart, ProcessTableCursor } from '../process/table-cursor.ts';
import type { Identity, Process } from '../process/types.ts';
import type { EnvironmentReader } from './environment.ts';
import { ForeignProcessRecorder } from './foreign-processes.ts';
import type { Owner } from './owner.ts';
import type { Registry } from './registry.ts';

const SEARCH_BATCH_SIZE = 256;
const NO_PARENT: Identity = { pid: 0, start: 0 };

export class Tracker {
  readonly #cursor: ProcessTableCursor;
  readonly #discovered = new WeakSet<Owner>();
  readonly #foreignProcesses: ForeignProcessRecorder;
  readonly #queue = new SerialQueue();
  /** New processes whose parent has no owner, and whose markers have yet to be read. */
  readonly #unread = new Map<number, ProcessStart>();
  /** Processes read between fork and exec, when they still had the parent's environment. They are read once more. */
  #readEarly: ProcessStart[] = [];
  /** The markers of the processes from this start time on may name an owner that has registered since. */
  #unsearchedSince?: number;
  private readonly registry: Registry;
  private readonly environments: () => EnvironmentReader;

  constructor(registry: Registry, cursor: ProcessTableCursor, environments: () => EnvironmentReader) {
    this.registry = registry;
    this.environments = environments;
    this.#cursor = cursor;
    this.#foreignProcesses = new ForeignProcessRecorder(registry);
  }

  /** One tick. Resolves with the number of new processes. */
  async tick(): Promise<number> {
    const created = await this.updateParentage();
    if (this.#unread.size > 0 || this.#readEarly.length > 0) await this.#readMarkers();
    const since = this.#unsearchedSince;
    if (since === undefined) return created;
    this.#unsearchedSince = undefined;
    await this.#searchMarkers(since).catch((error) => {
      this.#unsearchedSince = Math.min(since, this.#unsearchedSince ?? since);
      throw error;
    });
    return created;
  }

  /** The part of a tick that cannot block, because it reads no environment. */
  updateParentage(): Promise<number> {
    return this.#queue.enqueue(async () => {
      const { born: created, gone: exited } = await this.#cursor.readChanges();
      if (created.length > 0) await this.#attribute(created);
      // Remove `exited` last, so that a child is still attributed through a parent that has exited.
      if (exited.length > 0) await forEachYielding(exited, (process) => this.#remove(process));
      return created.length;
    });
  }

  /** The pids of the processes not older than `start`, as of the last tick. */
  listStartedSince(start: number): Promise<Int32Array> {
    return this.#queue.enqueue(() => this.#cursor.listStartedSince(start));
  }

  /** Finds the processes that `owners` started before they were tracked. Markers are read at the next tick. */
  async discoverMembers(owners: readonly Owner[]): Promise<void> {
    const fresh = owners.filter((owner) => !this.#discovered.has(owner));
    if (fresh.length === 0) return;
    await this.updateParentage();
    const since = Math.min(...fresh.map((owner) => (owner.wrapper ?? owner).start));
    await this.#attributeDescendants(
      fresh.flatMap((owner) => [owner, owner.wrapper ?? owner, ...owner.members]),
      since,
    );
    this.#unsearchedSince = Math.min(since, this.#unsearchedSince ?? since);
    for (const owner of fresh) this.#discovered.add(owner);
  }

  /** Whether every process below `owner` or its members is a member too, as of the last tick. */
  isDiscovered(owner: Owner): boolean {
    return this.#discovered.has(owner);
  }

  async close(): Promise<void> {
    await this.#queue.enqueue(async () => this.#cursor.close());
  }

  #remove(process: Identity): void {
    this.registry.removeProcess(process);
    this.#foreignProcesses.remove(process.pid);
  }

  async #attributeDescendants(roots: readonly Identity[], since: number): Promise<void> {
    // A root's pid may have been reused, but `assignToParentOwner` checks each parent's identity.
    const subtrees = await readSubtrees(await this.listStartedSince(since), new Set(roots.map(({ pid }) => pid)));
    const byPid = new Map<number, Process>();
    await forEachYielding(subtrees, (process) => byPid.set(process.pid, process));
    await forEachYielding(subtrees, (process) => {
      const parent = byPid.get(process.ppid);
      if (parent && parent.start <= process.start && process.state !== 'dead')
        this.registry.assignToParentOwner(process, parent);
    });
  }

  /** Searches, in batches, for markers in processes that started before their owner registered. */
  async #searchMarkers(since: number): Promise<void> {
    const marked: ProcessStart[] = [];
    const uid = getOwnUid();
    const pids = await this.listStartedSince(since);
    for (let first = 0; first < pids.length; first += SEARCH_BATCH_SIZE) {
      const rows = await readProcesses(pids.subarray(first, first + SEARCH_BATCH_SIZE));
      const untracked = rows.filter((row) => row.uid === uid && !row.isKernel && !this.registry.getTrackedProcess(row));
      await this.#foreignProcesses.record(untracked);
      marked.push(...(await this.#filterMarked(untracked.map((process) => ({ process, parent: NO_PARENT })))));
    }
    if (marked.length === 0) return;
    await this.#assignMarked(marked);
    const assigned = marked.map(({ process }) => process).filter((process) => this.registry.getTrackedProcess(process));
    if (assigned.length > 0) await this.#attributeDescendants(assigned, since);
  }

  async #filterMarked(starts: readonly ProcessStart[]): Promise<ProcessStart[]> {
    const processes = starts.map(({ process }) => process);
    const verdicts = await readDetails('environment', processes, this.environments().markerMatcher);
    return starts.filter((_, index) => verdicts[index]?.fault === undefined && verdicts[index]);
  }

  async #attribute(starts: readonly ProcessStart[]): Promise<void> {
    // After a pid wraparound a child can precede its parent, so it waits here under the parent's pid.
    const waitingFor = new Map<number, ProcessStart[]>();
    await forEachYielding(starts, (processStart) => {
      const worklist = [processStart];
      for (const entry of worklist) {
        if (this.registry.assignToParentOwner(entry.process, entry.parent)) {
          for (const child of waitingFor.get(entry.process.pid) ?? []) worklist.push(child);
          waitingFor.delete(entry.process.pid);
        } else if (!waitingFor.get(entry.parent.pid)?.push(entry)) {
          waitingFor.set(entry.parent.pid, [entry]);
        }
      }
    });
    if (this.registry.liveOwners.length === 0) return;
    const uid = getOwnUid();
    const unattributed: Process[] = [];
    await forEachYielding(starts, (processStart) => {
      const { process } = processStart;
      if (process.uid !== uid || process.isKernel || !waitingFor.has(processStart.parent.pid)) return;
      this.#unread.set(process.pid, processStart);
      unattributed.push(process);
    });
    await this.#foreignProcesses.record(unattributed);
  }

  async #readMarkers(): Promise<void> {
    const fresh = [...this.#unread.values()];
    const starts = [...this.#readEarly, ...fresh];
    this.#unread.clear();
    this.#readEarly = fresh.filter(({ process }) => process.awaitsExec);
    const marked = await this.#filterMarked(starts);
    if (marked.length > 0) await this.#assignMarked(marked);
    // Also assign the children of the processes just assigned, whatever their own markers.
    if (marked.length > 0)
      await forEachYielding(starts, ({ process, parent }) => this.registry.assignToParentOwner(process, parent));
  }

  async #assignMarked(starts: readonly ProcessStart[]): Promise<void> {
    const { registry } = this;
    // Live owners only: a process with an ended owner's id may be a successor that has not sent its hello yet.
    const graph = new OwnerGraph(registry.liveOwners);
    const environments = await this.environments().read(starts.map(({ process }) => process));
    await forEachYielding(starts.entries(), ([index, { process, parent }]) => {
      if (registry.assignToParentOwner(process, parent)) return;
      for (const owner of graph.resolveMarkers({ ...process, environment: environments[index] })) {
        registry.assignProcess(process, owner, 'marker');
      }
    });
  }
}
