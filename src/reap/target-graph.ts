// How the targets of one scan depend on each other, by parentage and by pipes. Pure.

import type { ProcessFacts } from '../policy/facts.ts';
import { getParent, memoizeOverAncestors, type ProcessTable, valueOrUndefined } from '../policy/tree.ts';
import type { Stream } from '../process/types.ts';

const getStreams = (process: ProcessFacts): Stream[] => valueOrUndefined(process.streams) ?? [];

export class TargetGraph {
  /** Parents before their children. */
  readonly targets: ProcessFacts[];
  readonly getDepth: (process: ProcessFacts) => number;
  readonly #table: ProcessTable;
  readonly #targetSet: ReadonlySet<ProcessFacts>;
  readonly #writersByChannel = new Map<number, ProcessFacts[]>();

  constructor(table: ProcessTable, targets: readonly ProcessFacts[]) {
    this.#table = table;
    this.#targetSet = new Set(targets);
    this.getDepth = memoizeOverAncestors<number>(
      (process) => [this.getParent(process)],
      (_, [parentDepth]) => (parentDepth ?? -1) + 1,
    );
    this.targets = targets.toSorted((left, right) => this.getDepth(left) - this.getDepth(right));
    for (const process of targets) {
      for (const { writeChannel } of getStreams(process)) {
        if (writeChannel) this.#writersByChannel.getOrInsertComputed(writeChannel, () => []).push(process);
      }
    }
  }

  isTarget(process: ProcessFacts): boolean {
    return this.#targetSet.has(process);
  }

  /** Undefined unless the parent is a target too. */
  getParent(process: ProcessFacts): ProcessFacts | undefined {
    const parent = getParent(this.#table, process);
    return parent && this.#targetSet.has(parent) ? parent : undefined;
  }

  /** The targets that can write to any of `streams`. */
  listWriters(streams: readonly Stream[]): ProcessFacts[] {
    return streams.flatMap(({ readChannel }) => this.#writersByChannel.get(readChannel) ?? []);
  }

  /** The streams through which `process` may be a stage of a pipeline. */
  listInputs(process: ProcessFacts): Stream[] {
    return getStreams(process).filter((stream) => {
      if (!stream.readChannel) return false;
      const writers = this.#writersByChannel.get(stream.readChannel);
      if (stream.fd === 0) return !writers?.includes(process);
      // On other descriptors, a supervisor reads its descendants' output: it must be stopped before them.
      return !stream.isSocket && !writers?.some((writer) => this.includeAncestors([writer]).has(process));
    });
  }

  /** The targets whose exit may make `process` clean up: its parent, and writers to its pipes that are not deeper. */
  listKillPredecessors(process: ProcessFacts): ProcessFacts[] {
    const pipes = getStreams(process).filter(({ isSocket }) => !isSocket);
    const writers = this.listWriters(pipes);
    const parent = this.getParent(process);
    const others = writers.includes(process) ? [] : writers;
    return [...(parent ? [parent] : []), ...others.filter((writer) => this.getDepth(writer) <= this.getDepth(process))];
  }

  /**
   * The targets that must wait for the pipelines of `consumers`: each consumer that is draining or has a writer
   * that is being stopped, and its descendants, except those that feed it.
   */
  findDrainingTargets(consumers: ReadonlyMap<ProcessFacts, Stream[]>, draining: ReadonlySet<ProcessFacts>) {
    const upstream = new Map<ProcessFacts, Set<ProcessFacts>>();
    for (const [consumer, inputs] of consumers) {
      const writers = new Set(this.listWriters(inputs));
      for (const writer of writers) for (const next of this.listWriters(consumers.get(writer) ?? [])) writers.add(next);
      // In a cycle nobody would be stopped first.
      if (draining.has(consumer) || (writers.size > 0 && !writers.has(consumer))) upstream.set(consumer, writers);
    }
    const coveringConsumers = new Map<ProcessFacts | undefined, ProcessFacts>();
    for (const process of this.targets) {
      const consumer = upstream.has(process) ? process : coveringConsumers.get(this.getParent(process));
      if (consumer && !upstream.get(consumer)?.has(process)) coveringConsumers.set(process, consumer);
    }
    return new Set(this.targets.filter((process) => coveringConsumers.has(process)));
  }

  /** `processes` and the targets that write to them, directly or not. */
  includeUpstream(processes: Iterable<ProcessFacts>): Set<ProcessFacts> {
    const result = new Set(processes);
    for (const process of result) for (const writer of this.listWriters(this.listInputs(process))) result.add(writer);
    return result;
  }

  /** `processes` and the targets above them. */
  includeAncestors(processes: Iterable<ProcessFacts>): Set<ProcessFacts> {
    const result = new Set(processes);
    for (const process of result) result.add(this.getParent(process) ?? process);
    return result;
  }

  /** `processes` and the targets below them. */
  includeDescendants(processes: Iterable<ProcessFacts>): Set<ProcessFacts> {
    const result = new Set(processes);
    for (const process of this.targets) if (result.has(this.getParent(process) ?? process)) result.add(process);
    return result;
  }
}
