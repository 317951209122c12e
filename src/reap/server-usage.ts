// Records which servers each live owner is connected to.
import { forEachYielding } from '../common/async.ts';
import type { Registry } from '../owners/registry.ts';
import { createPeerFinder, listListeners } from '../policy/connections.ts';
import type { Facts, OwnerFacts } from '../policy/facts.ts';
import { getProcessKey, valueOrUndefined } from '../policy/tree.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Engine } from './engine.ts';
import { ProcessSnapshot } from './snapshot.ts';

export function recordServerUse(registry: Registry, owner: OwnerFacts, serverKey: string): void {
  if (owner.ended || owner.usedServers?.includes(serverKey)) return;
  owner.usedServers = [...(owner.usedServers ?? []), serverKey];
  registry.emit('changed');
}

export function pruneUsedServers(registry: Registry): void {
  for (const owner of registry.owners) {
    const running = owner.usedServers?.filter((key) => {
      const [pid = 0, start = 0] = key.split(':').map(Number);
      return mayBeRunning({ pid, start });
    });
    if (running?.length === owner.usedServers?.length) continue;
    owner.usedServers = running;
    registry.emit('changed');
  }
}

/** Records each owner in `facts.clients` as a user of the other owners' candidates that it is connected to. */
export async function recordClients(
  registry: Registry,
  facts: Pick<Facts, 'processes' | 'candidates' | 'clients'>,
): Promise<void> {
  if (facts.clients.size === 0) return;
  const listPeers = createPeerFinder(facts);
  await forEachYielding(facts.candidates, (server) => {
    for (const peer of listPeers(server)) {
      const client = facts.clients.get(peer);
      if (client && client !== server.member?.owner) recordServerUse(registry, client, getProcessKey(server));
    }
  });
}

interface UsageScan {
  /** Of the members' listening sockets. */
  listenerIds: Set<number>;
  /** By the id of one end of a connection, the owner that holds the other end. */
  ownersByPeer: Map<number, OwnerFacts>;
}

/** Reads the sockets of all owners and members, and records who is connected to whose server. */
export async function scanServerUsage(engine: Engine): Promise<UsageScan> {
  const { registry, tracker } = engine;
  await tracker.discoverMembers(registry.liveOwners);
  await tracker.tick();
  const snapshot = new ProcessSnapshot(engine);
  const processes = await snapshot.loadIdentities(registry.owners.flatMap((owner) => [owner, ...owner.members]));
  await snapshot.readFacts(processes, 'sockets');
  const clients = new Map<number, OwnerFacts>();
  const scan: UsageScan = { listenerIds: new Set(), ownersByPeer: new Map() };
  await forEachYielding(processes, (process) => {
    const owner = registry.getOwnerAt(process) ?? process.member?.owner;
    if (!owner) return;
    for (const { id, peer } of valueOrUndefined(process.sockets) ?? []) {
      clients.set(id, owner);
      scan.ownersByPeer.set(peer, owner);
    }
    if (process.member) for (const { id } of listListeners(process)) scan.listenerIds.add(id);
  });
  const candidates = processes.filter(({ member }) => member);
  await recordClients(registry, { processes: snapshot.processes, candidates, clients });
  return scan;
}
