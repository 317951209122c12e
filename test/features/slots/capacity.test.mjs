import { writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { expect } from 'vitest';
import { readCapacity, readCgroupCores, readCgroupMemory } from '../../../src/features/slots/capacity.ts';
import { test } from '../../support/test.mjs';

function writeFiles(environment, files) {
  for (const [path, text] of Object.entries(files)) {
    writeFileSync(join(environment.createDirectory(dirname(path)), basename(path)), `${text}\n`);
  }
}

test('cgroup capacity is unlimited without a cgroup', ({ environment }) => {
  expect([readCgroupCores(environment.root), readCgroupMemory(environment.root)]).toEqual([Infinity, []]);
});

test('cgroup capacity includes the limits of a v2 cgroup and its ancestors', ({ environment }) => {
  writeFiles(environment, {
    'proc/self/cgroup': '0::/a/b',
    'sys/fs/cgroup/a/b/cpu.max': 'max 100000',
    'sys/fs/cgroup/a/b/memory.max': 'max',
    'sys/fs/cgroup/a/cpu.max': '850000 100000',
    'sys/fs/cgroup/a/memory.max': 1000,
    'sys/fs/cgroup/a/memory.current': 990,
    'sys/fs/cgroup/a/memory.stat': 'active_file 5\ninactive_file 600',
  });
  expect([readCgroupCores(environment.root), readCgroupMemory(environment.root)]).toEqual([
    8.5,
    [{ total: 1000, free: 610 }],
  ]);
});

test("cgroup capacity reads v1 limits when a container's cgroup is mounted as the root", ({ environment }) => {
  writeFiles(environment, {
    'proc/self/cgroup': '4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n0::/',
    'sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_quota_us': -1,
    'sys/fs/cgroup/cpu,cpuacct/docker/cpu.cfs_period_us': 100000,
    'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us': 200000,
    'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us': 100000,
    'sys/fs/cgroup/memory/docker/memory.limit_in_bytes': '9223372036854771712',
    'sys/fs/cgroup/memory/memory.limit_in_bytes': 1000,
    'sys/fs/cgroup/memory/memory.usage_in_bytes': 900,
    'sys/fs/cgroup/memory/memory.stat': 'inactive_file 1\ntotal_inactive_file 50',
  });
  expect([readCgroupCores(environment.root), readCgroupMemory(environment.root)]).toEqual([
    2,
    [{ total: 1000, free: 150 }],
  ]);
});

test.runIf(process.platform === 'linux')(
  'readCapacity applies the cap, load and memory settings to this system',
  () => {
    const permissive = { maxLoad: 1e9, minFreeMemoryMb: 0 };
    expect(readCapacity(permissive).cap).toBeGreaterThanOrEqual(1);
    expect(readCapacity({ ...permissive, cap: 7 })).toEqual({ cap: 7 });
    expect(readCapacity({ ...permissive, maxLoad: -1 }).pressure).toBe('load');
    expect(readCapacity({ ...permissive, minFreeMemoryMb: 1e12 }).pressure).toBe('memory');
  },
);
