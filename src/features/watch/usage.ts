// One sample's facts about the processes that are watched.
import { forEachYielding } from '../../common/async.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { getParent, memoizeOverAncestors, type ProcessTable, valueOrUndefined } from '../../policy/tree.ts';
import { readDetails } from '../../process/details.ts';
import { readProcesses } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';

/** The running processes among `pids`, each with its `usage`. */
export async function readWithUsage(pids: Iterable<number>): Promise<ProcessTable> {
  const rows: ProcessFacts[] = await readProcesses([...pids]);
  const running = rows.filter(({ state }) => state !== 'dead');
  const usages = await readDetails('usage', running);
  const processes = new Map<number, ProcessFacts>();
  await forEachYielding(running.entries(), ([index, process]) => {
    process.usage = usages[index];
    processes.set(process.pid, process);
  });
  return { processes };
}

export const getCpuSeconds = (process: ProcessFacts): number | undefined => valueOrUndefined(process.usage)?.cpuSeconds;
export const getResidentBytes = (process: ProcessFacts): number => valueOrUndefined(process.usage)?.residentBytes ?? 0;

/** Returns a predicate that is true if `pid` is no longer an ancestor of the process. */
export function createDetachedPredicate(table: ProcessTable, { pid }: Identity): (process: ProcessFacts) => boolean {
  return memoizeOverAncestors<boolean>(
    (process) => (process.ppid === pid ? [] : [getParent(table, process)]),
    (process, [parentIsDetached = true]) => (process.ppid === pid ? !table.processes.has(pid) : parentIsDetached),
  );
}
