// cgroup v2 on Linux: one group per worker, nested in its original group so that existing limits still apply.
import { mkdir, readdir, readFile, rmdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { getErrorCode } from '../common/errors.ts';
import { isWithin } from '../policy/tree.ts';
import { readDetails } from '../process/details.ts';
import { getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import type { Owner } from './owner.ts';

const GROUP_NAME = /^gleaner-(\d+)-(\d+)$/;
const MAX_MOVE_ROUNDS = 8;

let mount: Promise<{ root: string; point: string } | undefined> | undefined;

/** The directory of a group, given its `path` as in /proc/<pid>/cgroup. */
export async function getGroupDirectory(path: string): Promise<string | undefined> {
  mount ??= readFile('/proc/self/mountinfo', 'utf8').then((text) => {
    const [, root, point] = [...text.matchAll(/^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup2 /gm)].at(-1) ?? [];
    return root && point ? { root, point } : undefined;
  });
  const found = await mount.catch(() => (mount = undefined));
  return found && isWithin(path, found.root) ? join(found.point, path.slice(found.root.length)) : undefined;
}

const readGroupPids = async (directory: string): Promise<number[]> =>
  (await readFile(join(directory, 'cgroup.procs'), 'utf8')).split('\n').map(Number).filter(Boolean);

const moveProcess = (directory: string, pid: number): Promise<void> =>
  writeFile(join(directory, 'cgroup.procs'), String(pid), { flag: 'r+' });

export async function readGroupMembers({ controlGroup }: Owner): Promise<number[]> {
  const directory = controlGroup && (await getGroupDirectory(controlGroup.path));
  return directory
    ? readGroupPids(directory).catch((error) => (getErrorCode(error) === 'ENOENT' ? [] : Promise.reject(error)))
    : [];
}

/** The CPU time of all that has ever run in its group. */
export async function readGroupCpuSeconds({ controlGroup }: Pick<Owner, 'controlGroup'>): Promise<number | undefined> {
  const directory = controlGroup && (await getGroupDirectory(controlGroup.path));
  const text = directory && (await readFile(join(directory, 'cpu.stat'), 'utf8').catch(() => ''));
  const microseconds = /^usage_usec (\d+)$/m.exec(text ?? '')?.[1];
  return microseconds ? Number(microseconds) / 1e6 : undefined;
}

/** Removes the empty groups of exited workers, which a crash can leave. */
async function removeStaleGroups(parent: string): Promise<void> {
  for (const name of await readdir(parent)) {
    const [, pid, start] = GROUP_NAME.exec(name) ?? [];
    if (pid && !mayBeRunning({ pid: Number(pid), start: Number(start) }))
      await rmdir(join(parent, name)).catch(() => {});
  }
}

/**
 * Moves `owner` and its members into a new group below `within`. `updateParentage` refreshes the members,
 * and `store` is awaited before anything moves. Rejects with the reason when the group cannot be made or entered.
 */
export async function enterGroup(
  owner: Owner,
  within: string,
  { updateParentage, store }: { updateParentage(): Promise<unknown>; store(): Promise<unknown> },
): Promise<void> {
  const [current] = await readDetails('controlGroup', [owner]);
  const parent = current && !current.fault && current.path && (await getGroupDirectory(current.path));
  if (!current || current.fault || !parent) throw new Error('no cgroup v2 is mounted');
  if (!isWithin(parent, within)) throw new Error(`its group is outside ${within}`);
  const name = `gleaner-${owner.pid}-${owner.start}`;
  const directory = join(parent, name);
  const path = join(current.path, name);
  await mkdir(directory);
  try {
    // `since` stays at the maximum until all members have moved, because they can still fork outside the group.
    owner.controlGroup = { path, since: Number.MAX_SAFE_INTEGER };
    await store();
    if (!mayBeRunning(owner)) throw new Error('it has exited');
    await moveProcess(directory, owner.pid);
  } catch (error) {
    owner.controlGroup = undefined;
    await rmdir(directory);
    throw error;
  }
  // A move affects one process only. Its existing children stay in the old group and may fork, so repeat.
  for (let round = 0; round < MAX_MOVE_ROUNDS; round++) {
    await updateParentage();
    const members = [...owner.members];
    const groups = await readDetails('controlGroup', members);
    const unmoved = members.filter(
      (_, index) => groups[index]?.fault === undefined && groups[index]?.path === current.path,
    );
    if (unmoved.length === 0) {
      owner.controlGroup.since = getKernelTime();
      break;
    }
    await moveProcesses(unmoved, directory);
  }
  await removeStaleGroups(parent);
}

async function moveProcesses(processes: readonly Identity[], directory: string): Promise<void> {
  for (const process of processes) if (mayBeRunning(process)) await moveProcess(directory, process.pid).catch(() => {});
}

/** Moves whatever is still in the owner's group back to where the owner came from, and removes the group. */
export async function leaveGroup({ controlGroup }: Owner): Promise<void> {
  const directory = controlGroup && (await getGroupDirectory(controlGroup.path));
  if (!directory) return;
  for (const pid of await readGroupPids(directory).catch(() => []))
    await moveProcess(dirname(directory), pid).catch(() => {});
  // A nested worker's group blocks `rmdir`, so the last one to leave also removes the ancestor groups of exited workers.
  for (let empty = directory; GROUP_NAME.test(empty.slice(dirname(empty).length + 1)); empty = dirname(empty)) {
    await removeStaleGroups(empty).catch(() => {});
    const [, pid, start] = GROUP_NAME.exec(empty.slice(dirname(empty).length + 1)) ?? [];
    if (empty !== directory && mayBeRunning({ pid: Number(pid), start: Number(start) })) return;
    await rmdir(empty).catch(() => {});
  }
}
