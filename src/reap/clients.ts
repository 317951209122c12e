// Names the live owner at the other end of each connection that a candidate accepted.
import { forEachYielding } from '../common/async.ts';
import { createConnectionFinder } from '../policy/connections.ts';
import type { OwnerFacts, ProcessFacts } from '../policy/facts.ts';
import { valueOrUndefined } from '../policy/tree.ts';
import type { ProcessSnapshot } from './snapshot.ts';

/** By socket id. Reads beyond `candidates` only for a connection that one of them accepted from outside. */
export async function findClients(
  snapshot: ProcessSnapshot,
  candidates: readonly ProcessFacts[],
  scopeOwner?: OwnerFacts,
): Promise<Map<number, OwnerFacts>> {
  const clients = new Map<number, OwnerFacts>();
  const peers = new Set<number>();
  await snapshot.readFacts(candidates, 'sockets');
  const listConnections = createConnectionFinder(snapshot);
  await forEachYielding(candidates, (process) => listConnections(process).map(({ peer }) => peers.add(peer)));
  if (peers.size > 0)
    await forEachYielding(candidates, ({ sockets }) => valueOrUndefined(sockets)?.map(({ id }) => peers.delete(id)));
  if (peers.size === 0) return clients;

  const { registry, tracker } = snapshot.engine;
  const owners = registry.liveOwners.filter((owner) => owner !== scopeOwner);
  await tracker.discoverMembers(owners);
  await tracker.tick();
  const processes = await snapshot.loadIdentities(
    [...owners.flatMap((owner) => [owner, ...owner.members]), scopeOwner ?? []].flat(),
  );
  await snapshot.readFacts(processes, 'sockets');
  await forEachYielding(processes, (process) => {
    const owner = registry.getOwnerAt(process) ?? registry.getTrackedProcess(process)?.owner ?? scopeOwner;
    for (const { id } of valueOrUndefined(process.sockets) ?? []) if (owner && peers.has(id)) clients.set(id, owner);
  });
  return clients;
}
