// The service's side of `service.spawn`.
import { getErrorMessage } from '../../../common/errors.ts';
import { findWorktree } from '../../../integrations/worktree.ts';
import { readAncestorIdentities } from '../../../owners/metadata.ts';
import type { Owner } from '../../../owners/owner.ts';
import type { Environment } from '../../../policy/facts.ts';
import { getProcessKey } from '../../../policy/tree.ts';
import type { Process } from '../../../process/types.ts';
import type { ReapReport } from '../../../reap/report.ts';
import { moveIntoCgroup } from '../../components/containment.ts';
import { requireFreeId, superviseNewOwner } from '../../components/registration.ts';
import type { ServiceContext } from '../../context.ts';

/** What the embedder read immediately after the spawn. `grace` is in milliseconds. */
export interface SpawnedWorker {
  row: Process;
  id: string;
  cwd: string;
  grace?: number;
  environment: Environment;
}

/** If a hello claimed `id` during the spawn, the marker belongs to that owner, and the worker gets a new id. */
function resolveMarkerFields(
  context: ServiceContext,
  { row, id, environment }: SpawnedWorker,
): Pick<Owner, 'ids' | 'environment'> {
  try {
    requireFreeId(context, id, getProcessKey(row));
    return { ids: [id], environment };
  } catch (error) {
    context.log.warn({ pid: row.pid, why: getErrorMessage(error) }, 'procs-id-taken');
    return { ids: [`spawn-${row.pid}-${process.pid}`] };
  }
}

function registerWorker(
  context: ServiceContext,
  spawned: SpawnedWorker,
  track: (work: Promise<unknown>) => unknown,
): Owner {
  const { row, cwd, grace } = spawned;
  const markerFields = resolveMarkerFields(context, spawned);
  const { registry } = context.engine;
  // The worker's own hello may have registered it already.
  const earlierRole = registry.getOwner(getProcessKey(row))?.role;
  const owner = registry.registerOwner(row, {
    ...markerFields,
    source: 'spawn',
    role: 'worker',
    cwd,
    grace,
    ancestors: readAncestorIdentities(row),
  });
  if (earlierRole) {
    if (earlierRole !== 'worker') track(moveIntoCgroup(context, owner));
    return owner;
  }
  const worktreeResolved = findWorktree(cwd).then(
    (worktree) => Object.assign(owner, { worktree }),
    () => {},
  );
  track(superviseNewOwner(context, owner, worktreeResolved));
  return owner;
}

/** Registers the worker synchronously, and resolves after its reap. `stopGraceMs` is set if a stop was requested. */
export async function superviseWorker(
  context: ServiceContext,
  spawned: SpawnedWorker,
  track: (work: Promise<unknown>) => unknown,
): Promise<{ report: ReapReport; stopGraceMs?: number }> {
  const owner = registerWorker(context, spawned, track);
  const report = await context.supervisor.waitForReport(owner);
  return {
    report,
    stopGraceMs: owner.ended?.includeOwner ? (owner.grace ?? context.engine.settings.grace) : undefined,
  };
}

export function stopWorker({ engine, supervisor }: ServiceContext, key: string): void {
  const owner = engine.registry.getOwner(key);
  if (owner) supervisor.endOwner(owner, 'stopped', true);
}
