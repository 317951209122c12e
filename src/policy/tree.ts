// Predicates and accessors for processes, owners and paths, shared by the rules.
import type { Identity, Result } from '../process/types.ts';
import type { Environment, OwnerFacts, OwnershipFacts, ProcessFacts, ProgramCategory, ReapHistory } from './facts.ts';

export type ProcessTable = Pick<OwnershipFacts, 'processes'>;

export const getProcessKey = ({ pid, start }: Identity): string => `${pid}:${start}`;

export const isSameProcess = (left: Identity | undefined, right: Identity | undefined): boolean =>
  left !== undefined && left.pid === right?.pid && left.start === right.start;

/** More pids than one clock tick allocates, and fewer than a wrap skips at the smallest usual `pid_max`. */
const PID_WRAP_GAP = 16_384;

/** For equal start times, the pids give the order. */
export function isOlder(left: Identity, right: Identity): boolean {
  const gap = right.pid - left.pid;
  return left.start === right.start ? (Math.abs(gap) > PID_WRAP_GAP ? -gap : gap) > 0 : left.start < right.start;
}

/** Undefined if the read failed or was not made. */
export const valueOrUndefined = <T>(result: Result<T> | undefined): T | undefined =>
  result?.fault ? undefined : result;

export const hasCategory = (process: ProcessFacts | undefined, category: ProgramCategory): boolean =>
  valueOrUndefined(process?.classification)?.categories.includes(category) ?? false;

export const getProgram = (process: ProcessFacts): string => valueOrUndefined(process.executable)?.program ?? '?';

export const getEnvironment = (process: Pick<ProcessFacts, 'environment'>): Environment | undefined =>
  valueOrUndefined(process.environment);

/** The environment exists but can never be read: the system hides it, or the process has overwritten it. */
export const isEnvironmentHidden = ({ environment }: Pick<ProcessFacts, 'environment'>): boolean =>
  environment?.fault === 'hidden' || environment?.fault === 'stuck';

/** Groups `items` under each of their keys. Undefined keys are skipped. */
export function indexBy<Item, Key>(
  items: Iterable<Item>,
  listKeys: (item: Item) => readonly (Key | undefined)[],
): Map<Key, Item[]> {
  const index = new Map<Key, Item[]>();
  for (const item of items) {
    for (const key of listKeys(item)) if (key !== undefined) index.getOrInsertComputed(key, () => []).push(item);
  }
  return index;
}

export const getOwnerId = (owner: OwnerFacts): string => owner.ids[0] ?? 'a closed pane';

export const listOwnerIds = (owner: OwnerFacts): string[] => [...owner.ids, ...owner.aliases];

export const hasOwnerId = ({ ids, aliases }: OwnerFacts, name: string): boolean =>
  ids.includes(name) || aliases.includes(name);

/** Of two owners that share an id, the older is the predecessor of the other, not its parent. */
export const sharesOwnerId = (left: OwnerFacts, right: OwnerFacts): boolean =>
  listOwnerIds(left).some((name) => hasOwnerId(right, name));

/** Compares whole path components. `path` and `directory` are real paths. */
export const isWithin = (path: string, directory: string): boolean =>
  path.startsWith(directory) &&
  (path.length === directory.length || directory.endsWith('/') || path[directory.length] === '/');

export const hasCwdWithin = (process: ProcessFacts, directory: string): boolean =>
  isWithin(valueOrUndefined(process.cwd)?.path ?? '', directory);

export function findProcess({ processes }: ProcessTable, identity: Identity | undefined): ProcessFacts | undefined {
  const process = identity && processes.get(identity.pid);
  return isSameProcess(process, identity) ? process : undefined;
}

/** Undefined if the process at `ppid` is younger than `child`: that pid was reused between two reads. */
export function getParent({ processes }: ProcessTable, child: ProcessFacts): ProcessFacts | undefined {
  const parent = processes.get(child.ppid);
  return parent && parent !== child && parent.start <= child.start ? parent : undefined;
}

/** `timeout` passes a signal on to its whole process group. */
export function getGroupLauncher({ processes }: ProcessTable, { pid, pgid }: ProcessFacts): ProcessFacts | undefined {
  const leader = pgid === pid ? undefined : processes.get(pgid);
  return hasCategory(leader, 'launcher') ? leader : undefined;
}

/**
 * Memoizes a value that depends on the values of `listSources(process)`, which `resolve` receives; in a cycle they are
 * undefined. Uses no recursion, since a chain can be as long as the table.
 */
export function memoizeOverAncestors<T>(
  listSources: (process: ProcessFacts) => (ProcessFacts | undefined)[],
  resolve: (process: ProcessFacts, values: (T | undefined)[]) => T,
): (process: ProcessFacts) => T {
  const values = new Map<ProcessFacts | undefined, T | undefined>([[undefined, undefined]]);
  return (requested) => {
    const stack = values.has(requested) ? [] : [requested];
    for (let process = stack.at(-1); process; process = stack.at(-1)) {
      values.set(process, undefined);
      const sources = listSources(process);
      const next = sources.find((source) => !values.has(source));
      if (next) {
        stack.push(next);
      } else {
        values.set(
          process,
          resolve(
            process,
            sources.map((source) => values.get(source)),
          ),
        );
        stack.pop();
      }
    }
    return values.get(requested) as T;
  };
}

export const isSubreaper = (facts: Pick<OwnershipFacts, 'subreapers'>, process: ProcessFacts): boolean =>
  process.pid === 1 || hasCategory(process, 'init') || facts.subreapers.has(getProcessKey(process));

/** Whether its parent adopts orphans and it is no service. Needs the parent's `classification`, and the process's `job`. */
export function isAdopted(facts: ProcessTable & Pick<OwnershipFacts, 'subreapers'>, process: ProcessFacts): boolean {
  if (process.job && (process.job.fault || process.job.isJob)) return false;
  if (process.ppid === 1) return true;
  const parent = getParent(facts, process);
  if (!parent) return false;
  // A session is inherited or created, never joined. So `parent` did not fork a child in a third session,
  const isInThirdSession = process.sid !== parent.sid && process.sid !== process.pid;
  // unless it called setsid after the fork. It did not if that session is younger than `parent`.
  const wasAdopted = isInThirdSession && (parent.sid !== parent.pid || process.sid > parent.pid);
  return wasAdopted || isSubreaper(facts, parent);
}

/**
 * Whether pid 1 may have forked it. A container's entrypoint adopts orphans like an init, but starts jobs of its own
 * too. A child in a session that neither of them leads was forked by another process.
 */
export function isChildOfEntrypoint(table: ProcessTable, process: ProcessFacts): boolean {
  const parent = process.ppid === 1 ? getParent(table, process) : undefined;
  return (
    parent !== undefined && !hasCategory(parent, 'init') && (process.sid === parent.sid || process.sid === process.pid)
  );
}

/** Whether its parent is gone. In the entrypoint's own session, only a record or an agent's marker shows that. */
export function isOrphan(facts: ProcessTable & Pick<OwnershipFacts, 'subreapers'>, process: ProcessFacts): boolean {
  const mayBeEntrypointJob = isChildOfEntrypoint(facts, process) && process.sid !== process.pid;
  if (mayBeEntrypointJob && !process.member && !getEnvironment(process)?.markers.length) return false;
  return isAdopted(facts, process);
}

/** Its parent is a service manager, and whether it is that manager's job or an orphan could not be read. */
export const mayBeServiceJob = ({ job }: ProcessFacts): boolean => job?.fault !== undefined && job.fault !== 'gone';

export const isInForkWindow = ({ forkWindows }: ReapHistory, { start }: Identity): boolean =>
  forkWindows.some(([from, to]) => from <= start && start <= to);
