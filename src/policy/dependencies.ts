// Spares the targets whose end would take a spared process with it.
import { attributeProcess } from './attribution.ts';
import type { Facts, ProcessFacts } from './facts.ts';
import type { Ruling } from './protection-pass.ts';
import { isScopeOwner, type ProtectionContext } from './protections.ts';
import {
  findProcess,
  getGroupLauncher,
  getOwnerId,
  getParent,
  getProgram,
  hasCategory,
  indexBy,
  isOlder,
  isSameProcess,
  memoizeOverAncestors,
  valueOrUndefined,
} from './tree.ts';
import { isDeferred, spare } from './verdict.ts';

type Rulings = Map<ProcessFacts, Ruling | undefined>;

const ANCESTOR = 'is above';
const OUTPUT_READER = 'reads the output of';

interface Supporters {
  /** The shells that are spared only as ancestors, with their rulings as targets. */
  scripts: Rulings;
  /** The former targets that read the output of a process that is spared for its own work. */
  outputReaders: Set<ProcessFacts>;
}

interface Dependency {
  process: ProcessFacts | undefined;
  /** Completes the reason, before the name of the spared process. */
  relation: string;
  coversDescendants?: boolean;
  /** Its own input matters too, since it is needed for its work and not only left running. */
  isEssential?: boolean;
}

const listChannels = (process: ProcessFacts, end: 'readChannel' | 'writeChannel', fds?: number[]): number[] =>
  valueOrUndefined(process.streams)?.flatMap((stream) =>
    stream[end] && (fds?.includes(stream.fd) ?? true) ? stream[end] : [],
  ) ?? [];

const describeProcess = (process: ProcessFacts): string => `${getProgram(process)} (${process.pid})`;

function createIndexes({ facts, listPeers }: ProtectionContext, targets: readonly ProcessFacts[]) {
  return {
    children: indexBy(facts.candidates, (process) => [getParent(facts, process)]),
    formerChildren: indexBy(targets, (process) => [findProcess(facts, process.member?.origin)]),
    readers: indexBy(targets, (process) => listChannels(process, 'readChannel')),
    writers: indexBy(targets, (process) => listChannels(process, 'writeChannel', [1])),
    servers: indexBy(targets, listPeers),
  };
}

type Indexes = ReturnType<typeof createIndexes>;

/** Removes a key, so that a pipe or socket that many processes share is followed once. */
function takeAll(index: Map<number, ProcessFacts[]>, keys: readonly number[]): ProcessFacts[] {
  return keys.flatMap((key) => {
    const processes = index.get(key) ?? [];
    index.delete(key);
    return processes;
  });
}

function listDependencies(
  { facts, graph }: ProtectionContext,
  indexes: Indexes,
  process: ProcessFacts,
  ruling: Ruling,
  isEssential: boolean,
): Dependency[] {
  const parent = getParent(facts, process);
  // A launcher passes SIGTERM on to its child, and `timeout` to its whole process group.
  const dependencies: Dependency[] = [
    hasCategory(parent, 'launcher') ? parent : undefined,
    getGroupLauncher(facts, process),
  ].map((launcher) => ({ process: launcher, relation: 'launched' }));
  for (const reader of takeAll(indexes.readers, listChannels(process, 'writeChannel', [1, 2]))) {
    dependencies.push({ process: reader, relation: OUTPUT_READER });
  }
  if (!ruling.coversDependencies) return dependencies;

  if (parent && !isSameProcess(graph.getOwnerAt(parent), parent))
    dependencies.push({ process: parent, relation: ANCESTOR });
  // Many servers exit at the end of their input.
  for (const writer of isEssential ? takeAll(indexes.writers, listChannels(process, 'readChannel', [0])) : []) {
    dependencies.push({ process: writer, relation: 'writes the input of', isEssential: true });
  }
  return dependencies;
}

/** Whether the script of `shell` provably runs no further command when the targets among its `jobs` exit. */
function keepsWaiting(shell: ProcessFacts, jobs: readonly ProcessFacts[], isTarget: (job: ProcessFacts) => boolean) {
  if (!jobs.some(isTarget)) return true;
  const script = valueOrUndefined(shell.script);
  if (!script || script.waitsForOneJob) return false;
  // Only the youngest child can be a foreground command.
  const youngest = jobs.reduce((left, right) => (isOlder(left, right) ? right : left));
  if (!isTarget(youngest)) return true;
  // A script makes its background jobs ignore SIGINT. If it ignores SIGINT itself, all its children do.
  const [jobIgnores, shellIgnores] = [youngest, shell].map(
    ({ signals }) => valueOrUndefined(signals)?.ignoresInterrupt,
  );
  return script.endsWithWait && jobIgnores === true && shellIgnores === false;
}

/**
 * Makes targets again of the shells that were spared only as ancestors, but whose script would not wait on after its
 * other children are stopped. It would run its next commands, or an EXIT trap that stops the spared process. A shell
 * that is a target is stopped before its children, and with SIGKILL if it has such a trap.
 *
 * If the script's end would close the output or the terminal of a spared process, its jobs are spared instead.
 */
function resolveInterruptedScripts(
  facts: Facts,
  { scripts, outputReaders }: Supporters,
  rulings: Rulings,
  { children }: Indexes,
): void {
  const isTarget = (process: ProcessFacts) => rulings.get(process)?.reap === true;
  const mustKeepRunning = memoizeOverAncestors<boolean>(
    (process) => [getParent(facts, process)].filter((parent) => parent && rulings.has(parent)),
    (process, [isParentNeeded]) =>
      isParentNeeded || outputReaders.has(process) || (process.terminal !== 0 && process.pid === process.sid),
  );
  /** The restored shells, and the programs above them that exit with them, such as `make`. */
  const exiting = new Set<ProcessFacts>();
  // The youngest first, since the end of a script interrupts the script above it.
  for (const shell of [...scripts.keys()].sort((left, right) => (isOlder(left, right) ? 1 : -1))) {
    const jobs = children.get(shell) ?? [];
    if (!jobs.some((job) => exiting.has(job)) && keepsWaiting(shell, jobs, isTarget)) continue;
    const ruling = rulings.get(shell);
    if (ruling && mustKeepRunning(shell)) {
      // An interactive shell has no script. It gives each job a process group, and survives the job's end.
      const isScriptJob = (job: ProcessFacts) =>
        valueOrUndefined(shell.script) || job.pgid === shell.pgid || hasCategory(job, 'launcher');
      const subtree = new Set(jobs.filter((job) => isTarget(job) && isScriptJob(job)));
      for (const process of subtree) {
        rulings.set(process, { ...ruling, reason: `is awaited by ${describeProcess(shell)}, which ${ruling.reason}` });
        for (const child of children.get(process) ?? []) if (isTarget(child)) subtree.add(child);
      }
      continue;
    }
    rulings.set(shell, scripts.get(shell));
    let process: ProcessFacts | undefined = shell;
    do {
      exiting.add(process);
      process = getParent(facts, process);
    } while (process && !exiting.has(process) && !hasCategory(process, 'shell') && rulings.has(process));
  }
}

/**
 * Turns targets in `rulings` into spared processes until no spared process depends on a target. Yields after each
 * step, for a caller that must not block.
 */
export function* spareDependencies(context: ProtectionContext, rulings: Rulings): Generator<undefined> {
  const isTarget = (process: ProcessFacts) => rulings.get(process)?.reap === true;
  const [targets, others] = [
    [...rulings.keys()].filter(isTarget),
    [...rulings.keys()].filter((process) => !isTarget(process)),
  ];
  if (targets.length === 0 || others.length === 0) return;
  const indexes = createIndexes(context, targets);
  /** `cause` is the reason of the protected process at the start of the chain, so that reasons do not grow along it. */
  const queue = others.map((process) => ({ process, cause: rulings.get(process)?.reason, isEssential: true }));

  const scripts: Rulings = new Map();
  const outputReaders = new Set<ProcessFacts>();

  function spareTarget(
    { process, coversDescendants, isEssential = false }: Dependency,
    ruling: Ruling,
    cause?: string,
  ) {
    if (!process || !isTarget(process)) return;
    // While a decision is open, a script must not see its commands end before it is signalled itself.
    const coversSubtree = coversDescendants || isDeferred(ruling);
    const subtree = new Set([process]);
    for (const member of subtree) {
      const reason = member === process ? ruling.reason : `below ${describeProcess(process)}: ${ruling.reason}`;
      rulings.set(member, { ...ruling, reason });
      queue.push({ process: member, cause, isEssential });
      if (!coversSubtree) break;
      const below = [...(indexes.children.get(member) ?? []), ...(indexes.formerChildren.get(member) ?? [])];
      for (const child of below) if (isTarget(child)) subtree.add(child);
    }
  }

  for (const { process, cause, isEssential } of queue) {
    const ruling = rulings.get(process);
    const owner = attributeProcess(context.facts, process).find(({ isProven }) => isProven)?.owner;
    if (ruling || !isScopeOwner(context, owner)) {
      const client =
        owner && !owner.ended && !isScopeOwner(context, owner) ? getOwnerId(owner) : describeProcess(process);
      const reason = `${client} is connected to it`;
      const inUse = { ...spare(isDeferred(ruling) ? 'deferred' : 'in-use', reason), coversDependencies: true };
      for (const server of takeAll(indexes.servers, valueOrUndefined(process.sockets)?.map(({ id }) => id) ?? [])) {
        spareTarget({ process: server, relation: 'serves', coversDescendants: true, isEssential: true }, inUse, reason);
      }
    }
    yield;
    if (!ruling) continue;
    for (const dependency of listDependencies(context, indexes, process, ruling, isEssential)) {
      const reason = `${dependency.relation} ${describeProcess(process)}: ${cause}`;
      const { process: shell, relation } = dependency;
      if (shell && relation !== ANCESTOR) scripts.delete(shell);
      else if (shell && isTarget(shell) && hasCategory(shell, 'shell')) scripts.set(shell, rulings.get(shell));
      if (dependency.process && relation === OUTPUT_READER && isEssential) outputReaders.add(dependency.process);
      spareTarget(dependency, { ...ruling, reason }, cause);
    }
  }
  resolveInterruptedScripts(context.facts, { scripts, outputReaders }, rulings, indexes);
}
