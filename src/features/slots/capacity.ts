// Reads the system's capacity for slots.

import { availableParallelism, cpus, freemem, loadavg, totalmem } from 'node:os';
import { listOwnControlGroups, readKernelFile } from '../../process/limits.ts';
import type { Capacity } from './policy.ts';

export interface SlotSettings {
  cap?: number;
  maxLoad?: number;
  minFreeMemoryMb?: number;
}

/** Infinity where no cgroup has a quota. */
export function readCgroupCores(root = '/'): number {
  const quotas = listOwnControlGroups('cpu', root).map((group) => {
    const limit =
      readKernelFile(group, 'cpu.max') ||
      `${readKernelFile(group, 'cpu.cfs_quota_us')} ${readKernelFile(group, 'cpu.cfs_period_us')}`;
    const [quota = 0, period = 0] = limit.split(' ').map(Number);
    return quota / period;
  });
  return Math.min(...quotas.filter((cores) => cores > 0));
}

/** The free bytes under each cgroup's limit. Inactive page cache is reclaimable, so it counts as free. */
export function readCgroupMemory(root = '/'): { total: number; free: number }[] {
  return listOwnControlGroups('memory', root).flatMap((group) => {
    const total = Number(readKernelFile(group, 'memory.max') || readKernelFile(group, 'memory.limit_in_bytes'));
    if (!(total > 0 && total < totalmem())) return [];
    const used = Number(readKernelFile(group, 'memory.current') || readKernelFile(group, 'memory.usage_in_bytes'));
    const cache = [...readKernelFile(group, 'memory.stat').matchAll(/^(?:total_)?inactive_file (\d+)$/gm)].at(-1)?.[1];
    return [{ total, free: total - used + Number(cache ?? 0) }];
  });
}

function isMemoryLow(minFreeMb: number | undefined): boolean {
  // On macOS, `freemem` excludes caches and is near zero even on a healthy system.
  if (process.platform !== 'linux') return false;
  return [{ total: totalmem(), free: freemem() }, ...readCgroupMemory()].some(
    ({ total, free }) => free < (minFreeMb === undefined ? Math.min(2 ** 30, total / 10) : minFreeMb * 2 ** 20),
  );
}

let hostCores: number | undefined;

export function readCapacity({ cap, maxLoad, minFreeMemoryMb }: SlotSettings): Capacity {
  // The load average is system-wide, even in a container that is limited to a few cores.
  hostCores ??= Math.max(cpus().length, availableParallelism());
  const [load = 0] = loadavg();
  return {
    cap: cap ?? Math.max(1, Math.floor(Math.min(availableParallelism(), readCgroupCores()) / 4)),
    pressure: load > (maxLoad ?? 2 * hostCores) ? 'load' : isMemoryLow(minFreeMemoryMb) ? 'memory' : undefined,
  };
}
