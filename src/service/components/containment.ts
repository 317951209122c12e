// Moves each worker into a cgroup, and releases the cgroup after the worker's reap.
import { getErrorMessage } from '../../common/errors.ts';
import { enterGroup, leaveGroup } from '../../owners/control-groups.ts';
import type { Owner } from '../../owners/owner.ts';
import { getOwnerId } from '../../policy/tree.ts';
import type { Component, ServiceContext } from '../context.ts';

const warnedServices = new WeakSet<ServiceContext>();

/** The directory below which cgroups may be created. Under SB_TEST_ROOT, the config must name it explicitly. */
function getAllowedCgroupDirectory({ config: { cgroups, mode } }: ServiceContext): string | undefined {
  if (process.platform !== 'linux' || mode === 'observe' || cgroups === false) return undefined;
  if (cgroups === true) return process.env.SB_TEST_ROOT ? undefined : '/';
  return cgroups;
}

/** Never rejects: without a cgroup, the reap relies on the other evidence. */
export async function moveIntoCgroup(context: ServiceContext, owner: Owner): Promise<void> {
  const parentDirectory = getAllowedCgroupDirectory(context);
  if (!parentDirectory || owner.mode === 'observe' || owner.role !== 'worker' || owner.wrapper?.isSubreaper) return;
  try {
    await enterGroup(owner, parentDirectory, {
      updateParentage: () => context.engine.tracker.updateParentage(),
      store: () => context.store.save(),
    });
    if (!context.engine.registry.getOwner(owner.key)) await leaveGroup(owner);
  } catch (error) {
    if (owner.ended || warnedServices.has(context)) return;
    warnedServices.add(context);
    context.log.warn({ owner: getOwnerId(owner), why: getErrorMessage(error) }, 'procs-no-cgroup');
  }
}

export function startContainment({ engine, supervisor }: ServiceContext): Component {
  const pendingReleases = new Set<Promise<unknown>>();
  const releaseCgroup = (owner: Owner) => {
    const release = leaveGroup(owner).finally(() => pendingReleases.delete(release));
    pendingReleases.add(release);
  };
  // Move spared processes out immediately, so that their later children are not attributed to the worker.
  supervisor.on('cleared', releaseCgroup);
  engine.registry.on('dropped', releaseCgroup);
  return { stop: async () => void (await Promise.all(pendingReleases)) };
}
