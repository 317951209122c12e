// The set of watched agents, and the pane of each.

import type { Owner } from '../../owners/owner.ts';
import type { Registry } from '../../owners/registry.ts';
import { getProcessKey, isSameProcess } from '../../policy/tree.ts';
import { mayBeRunning, readProcess } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import { Agent } from './agent.ts';
import type { Pane, Panes } from './panes.ts';
import type { KnownSession, PaneAddress } from './state-schema.ts';

const toPaneAddress = ({ server, paneId, terminalId }: Pane): PaneAddress => ({ server, paneId, terminalId });

export class WatchedAgents {
  readonly agents = new Map<string, Agent>();
  private readonly registry: Registry;

  constructor(registry: Registry, known: readonly KnownSession[]) {
    this.registry = registry;
    for (const session of known.filter(mayBeRunning)) this.agents.set(getProcessKey(session), new Agent(session));
  }

  /** Adds new owners and pi processes, and updates each agent's pane. Returns the agents whose pane has closed. */
  update(panes: Panes): Agent[] {
    const found = new Map<Agent, Pane>();
    for (const owner of this.registry.liveOwners) this.#getOrAddAgent(owner, owner.tty);
    for (const pane of panes.all) if (pane.pi) found.set(this.#getOrAddAgent(pane.pi), pane);

    const paneClosed: Agent[] = [];
    for (const agent of this.agents.values()) {
      const { known } = agent;
      const owner = this.registry.getOwner(agent.key);
      const registered = { paneId: owner?.pane, terminalId: owner?.terminal };
      const pane =
        found.get(agent) ?? panes.find(panes.getIntercomLocation(known.pid) ?? known.paneAddress ?? registered);
      const hasClosed = !pane && known.paneAddress && panes.hasClosed(known.paneAddress);
      if (hasClosed) paneClosed.push(agent);
      if (pane || hasClosed || panes.getIntercomLocation(known.pid)) known.paneAddress = pane && toPaneAddress(pane);
      agent.owner = owner;
      agent.pane = pane && this.#reportsOn(pane, agent) ? pane : undefined;
    }
    this.#collectDescendants();
    return paneClosed;
  }

  #getOrAddAgent({ pid, start }: Identity, tty?: number): Agent {
    const key = getProcessKey({ pid, start });
    let agent = this.agents.get(key);
    if (!agent) {
      const row = readProcess(pid);
      agent = new Agent({ pid, start, tty: tty ?? (row.fault ? 0 : row.terminal) });
      this.agents.set(key, agent);
    }
    return agent;
  }

  /** A nested agent inherits the pane id, but the pane's status and session describe its ancestor. */
  #reportsOn(pane: Pane, { known, owner }: Agent): boolean {
    if (pane.pi) return isSameProcess(pane.pi, known);
    const isHostedBy = (ancestor?: Owner) => ancestor?.sessionFile !== undefined && ancestor.pane === owner?.pane;
    if (owner?.wrapper && !owner.sessionFile) return false;
    return !owner?.ancestorOwnerKeys.some((key) => isHostedBy(this.registry.getOwner(key)));
  }

  #collectDescendants(): void {
    const descendantsByKey = new Map<string, Identity[]>();
    for (const owner of this.registry.owners) {
      // An owner that registers stays a member of the one that started it.
      for (const key of [owner.key, ...owner.ancestorOwnerKeys]) {
        const descendants = descendantsByKey.getOrInsertComputed(key, () => []);
        for (const member of owner.members) descendants.push(member);
      }
    }
    for (const agent of this.agents.values())
      if (agent.owner) agent.descendants = descendantsByKey.get(agent.key) ?? [];
  }
}
