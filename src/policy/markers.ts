// Owner ids that end in a pid, such as `w1-4242` or `run-4242`.
import type { ProcessFacts, ProgramCategory } from './facts.ts';
import { isSharedService } from './shared-services.ts';
import { getEnvironment, getParent, hasCategory, isEnvironmentHidden, type ProcessTable } from './tree.ts';

/** These export a marker at run time, so their own initial environment lacks it. */
const EXPORTS_MARKER: ProgramCategory[] = ['agent', 'wrapper', 'javascript'];

/** The number at the end of `marker`, or 0. It need not be a pid: see `findMarkerHolder`. */
export const getMarkerPid = (marker = ''): number => Number(/-(\d{1,7})$/.exec(marker)?.[1] ?? 0);

/**
 * The running agent that the marker of `process` names, for a marker that no record knows. The suffix of an id such as
 * `job-1` is no pid, so the process with that number must be able to have exported the marker.
 */
export function findMarkerHolder(table: ProcessTable, process: ProcessFacts): ProcessFacts | undefined {
  const marker = getEnvironment(process)?.marker;
  const holder = table.processes.get(getMarkerPid(marker));
  if (!holder || holder.start > process.start || holder.uid !== process.uid || holder.isKernel) return undefined;
  if (holder.pid === 1 || hasCategory(holder, 'init') || isSharedService(holder)) return undefined;
  const isPlausible =
    getEnvironment(holder)?.marker === marker ||
    isEnvironmentHidden(holder) ||
    EXPORTS_MARKER.some((category) => hasCategory(holder, category)) ||
    holder === getParent(table, process) ||
    holder.pid === process.sid;
  return isPlausible ? holder : undefined;
}
