// Compares the targets' counters from scan to scan: who is draining a pipeline, and who is still saving.

import { listListeners } from '../policy/connections.ts';
import type { ProcessFacts } from '../policy/facts.ts';
import { getProcessKey, hasCategory, valueOrUndefined } from '../policy/tree.ts';
import { readDetails } from '../process/details.ts';
import { readSelf } from '../process/table.ts';
import type { Stream } from '../process/types.ts';
import type { ScanResult } from './collect-facts.ts';
import type { TargetGraph } from './target-graph.ts';
import { type DrainState, getDrainDeadline, SETTLE_TIMEOUT_MS } from './timeouts.ts';

/** A pipe holds 64 kB in pages that need not be full. */
const FULL_PIPE_BYTES = 32 * 1024;

/** libuv writes 8 bytes to an eventfd for each asynchronous call, which is no output. */
const isOutput = (byteCount: number): boolean => byteCount > 0 && (byteCount % 8 !== 0 || byteCount >= 4096);

const hasConnection = ({ sockets }: ProcessFacts): boolean =>
  valueOrUndefined(sockets)?.some(({ protocol, peer }) => protocol === 'tcp' && peer) ?? false;

interface Sample {
  cpuSeconds: number;
  readBytes: number;
  writtenBytes: number;
  unreadBytes: number;
}

const countUnreadBytes = (streams: readonly Stream[]): number =>
  streams.reduce((sum, { unreadBytes }) => sum + unreadBytes, 0);

const hasFullOutput = ({ streams }: ProcessFacts): boolean =>
  valueOrUndefined(streams)?.some(({ readChannel, unreadBytes }) => !readChannel && unreadBytes >= FULL_PIPE_BYTES) ??
  false;

/** Those of `candidates` that may be a stage of a pipeline, with their inputs. */
export async function findConsumers(
  { snapshot, facts }: ScanResult,
  graph: TargetGraph,
  candidates: readonly ProcessFacts[],
) {
  const readers = candidates.filter((process) => graph.listInputs(process).length > 0);
  const consumers = new Map<ProcessFacts, Stream[]>();
  if (readers.length === 0) return consumers;
  // An agent's own standard input is inherited by all that it starts, and is no pipeline.
  const [ownInput] = await readDetails('input', [readSelf()]);
  const inheritedChannels = new Set([valueOrUndefined(ownInput)?.channel, ...facts.owners.map(({ input }) => input)]);
  for (const process of readers) {
    const inputs = graph
      .listInputs(process)
      .filter(({ readChannel, unreadBytes }) => unreadBytes > 0 || !inheritedChannels.has(readChannel));
    if (inputs.length > 0) consumers.set(process, inputs);
  }
  // A server, or a script that runs one, does not exit at the end of its input.
  const listeners = graph.targets.filter((process) => listListeners(process).length > 0);
  for (const process of graph.includeAncestors(listeners)) consumers.delete(process);
  if (consumers.size > 0) await snapshot.readFacts([...graph.includeDescendants(consumers.keys())], 'usage');
  return consumers;
}

export class ActivityTracker {
  #samples = new Map<string, Sample>();
  readonly #drains = new Map<string, DrainState>();
  readonly #settlings = new Map<string, Pick<DrainState, 'startedAt' | 'activeAt'>>();
  /** By the last `sample`: the targets that wrote, that consumed input, and that did anything. */
  writing = new Set<ProcessFacts>();
  #consuming = new Set<ProcessFacts>();
  #active = new Set<ProcessFacts>();

  sample(graph: TargetGraph): void {
    const previousSamples = this.#samples;
    this.#samples = new Map();
    this.writing = new Set();
    this.#consuming = new Set();
    this.#active = new Set();
    for (const process of graph.targets) {
      const previous = previousSamples.get(getProcessKey(process));
      const { readBytes = 0, writtenBytes = 0 } = valueOrUndefined(process.io) ?? previous ?? {};
      const cpuSeconds = valueOrUndefined(process.usage)?.cpuSeconds ?? process.cpuSeconds;
      const unreadBytes = countUnreadBytes(graph.listInputs(process));
      this.#samples.set(getProcessKey(process), { cpuSeconds, readBytes, writtenBytes, unreadBytes });
      if (previous && isOutput(writtenBytes - previous.writtenBytes)) this.writing.add(process);
      if (previous && unreadBytes < previous.unreadBytes) this.#consuming.add(process);
      const hasAdvanced = previous && (cpuSeconds > previous.cpuSeconds || readBytes > previous.readBytes);
      // macOS reports every live process as running, and has no CPU time in its table.
      const isRunnable = !Number.isNaN(process.cpuSeconds) && ['running', 'blocked'].includes(process.state);
      // A shell loop leaves its input in the pipe while it waits for a command.
      const isWaiting = (unreadBytes > 0 && hasCategory(process, 'shell')) || hasFullOutput(process);
      if (hasAdvanced || isRunnable || isWaiting) this.#active.add(process);
    }
  }

  /** The consumers that no target writes to and that have not finished draining. Call after `sample`. */
  findDraining(graph: TargetGraph, consumers: ReadonlyMap<ProcessFacts, Stream[]>, time: number, graceMs: number) {
    // A stage waits for its children, and for the stage that reads its output.
    const includeWaiting = (processes: Iterable<ProcessFacts>) => {
      const result = new Set(processes);
      for (const process of result) {
        result.add(graph.getParent(process) ?? process);
        for (const writer of graph.listWriters(consumers.get(process) ?? [])) result.add(writer);
      }
      return result;
    };
    const [writing, consuming] = [includeWaiting(this.writing), includeWaiting(this.#consuming)];
    const active = includeWaiting(this.#active);
    // A stage that has read its input may wait for a command, or for the reply of a server.
    const blocked = includeWaiting(
      graph.targets.flatMap((process) =>
        [graph.getParent(process) ?? [], hasConnection(process) ? process : []].flat(),
      ),
    );
    const draining = new Set<ProcessFacts>();
    for (const [process, inputs] of consumers) {
      if (graph.listWriters(inputs).length > 0) continue;
      const state = this.#drains.getOrInsertComputed(getProcessKey(process), () => ({
        startedAt: time,
        activeAt: time,
        progressAt: Number.NEGATIVE_INFINITY,
        isPipelineStage: false,
      }));
      state.isPipelineStage ||= inputs.some(({ isSocket, unreadBytes }) => !isSocket || unreadBytes > 0);
      const { isPipelineStage } = state;
      if (active.has(process) || writing.has(process) || (isPipelineStage && blocked.has(process)))
        state.activeAt = time;
      if (consuming.has(process) || (isPipelineStage && writing.has(process))) state.progressAt = time;
      if (time < getDrainDeadline(state, graceMs)) draining.add(process);
    }
    return draining;
  }

  /** Whether `shell` is still working through its input, for at most `graceMs`. Call after `sample`. */
  isSettling(graph: TargetGraph, shell: ProcessFacts, time: number, graceMs: number): boolean {
    const state = this.#settlings.getOrInsertComputed(getProcessKey(shell), () => ({
      startedAt: time,
      activeAt: time,
    }));
    if (countUnreadBytes(graph.listInputs(shell)) > 0) state.activeAt = time;
    return time < Math.min(state.activeAt + SETTLE_TIMEOUT_MS, state.startedAt + graceMs);
  }

  /** Undefined for a process that never drained. */
  getDrainStart(process: ProcessFacts): number | undefined {
    return this.#drains.get(getProcessKey(process))?.startedAt;
  }
}
