import type { OwnerInfo } from '../../../owners/metadata.ts';
import { mayBeRunning } from '../../../process/table.ts';
import type { ReapReport } from '../../../reap/report.ts';
import { executeReap, listOwners, type ReapRequest } from '../../../reap/requests.ts';
import type { CommandContext } from '../dispatcher.ts';

export async function handleList(_: object, { openEngine, service }: CommandContext): Promise<{ owners: OwnerInfo[] }> {
  await using handle = await openEngine();
  const owners = await listOwners(handle.engine);
  // Clients rely on the listed owners being in the store. The store logs its own write errors.
  await service?.store.flush().catch(() => {});
  return { owners };
}

export async function handleReap(request: ReapRequest, context: CommandContext): Promise<ReapReport> {
  const { service, callerPid } = context;
  await using handle = await context.openEngine({ requiresIntactStore: true });
  const { engine } = handle;
  if (service) {
    // The exit watch of an owner that has just exited may not have fired yet.
    for (const owner of engine.registry.liveOwners)
      if (!mayBeRunning(owner)) service.supervisor.endOwner(owner, 'exited');
  }
  const report = await executeReap(engine, request, callerPid, service?.stopping);
  if (service && !request.dryRun) {
    service.supervisor.emit('reaped', report);
    service.supervisor.reevaluate();
  }
  return report;
}

/** Re-evaluates the processes that `service` has spared. Without a service there are none. */
export async function handleReevaluate(_: object, { service }: CommandContext): Promise<object> {
  service?.supervisor.reevaluate();
  return {};
}
