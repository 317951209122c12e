// Checks how many more processes the system can run without approaching a resource limit.

import { GleanerError } from '../common/errors.ts';
import { listOwnControlGroups, readKernelFile } from '../process/limits.ts';
import { readTable } from '../process/table.ts';

const MAX_LIMIT_FRACTION = 0.85;
const MAX_MEMORY_FRACTION = 0.5;
/** Memory use of a sleeping `cat`, including page tables and kernel stack. */
const BYTES_PER_PROCESS = 400_000;

/** Returns pairs of limit name and remaining process count. The count is NaN if the system lacks the limit. */
async function readCapacities(): Promise<[string, number][]> {
  // Threads count against each of Linux's limits.
  const taskCount = Number(/\/(\d+)/.exec(readKernelFile('/proc/loadavg'))?.[1] ?? (await readTable()).length);
  const getRemaining = (limit: string, used = taskCount) => Number.parseInt(limit, 10) * MAX_LIMIT_FRACTION - used;
  const { userLimits } = Object(process.report.getReport());
  return [
    ['kernel.pid_max', getRemaining(readKernelFile('/proc/sys/kernel/pid_max'))],
    ['kernel.threads-max', getRemaining(readKernelFile('/proc/sys/kernel/threads-max'))],
    ['`ulimit -u`', getRemaining(userLimits.max_user_processes.soft)],
    ...listOwnControlGroups().map((group): [string, number] => [
      `${group}/pids.max`,
      getRemaining(readKernelFile(`${group}/pids.max`), Number(readKernelFile(`${group}/pids.current`))),
    ]),
    ['the free memory', (process.availableMemory() * MAX_MEMORY_FRACTION) / BYTES_PER_PROCESS],
  ];
}

export async function checkProcessCapacity(requestedCount: number): Promise<void> {
  const [lowestLimit] = (await readCapacities())
    .filter(([, capacity]) => capacity < requestedCount)
    .sort(([, left], [, right]) => left - right);
  if (!lowestLimit) return;
  const [limit, capacity] = lowestLimit;
  throw new GleanerError(
    'usage',
    `${requestedCount} more processes would leave this host too little room under ${limit}. ` +
      `Ask for at most ${Math.max(0, Math.floor(capacity))}, counting --churn and --load`,
  );
}
