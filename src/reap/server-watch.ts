// Before an ended owner's server is signalled, watches it for clients that connect only for a moment.
import { sleep } from '../common/async.ts';
import type { TrackedProcess } from '../owners/owner.ts';
import { listListeners } from '../policy/connections.ts';
import type { Facts, OwnerFacts, ProcessFacts, Scope } from '../policy/facts.ts';
import { findProcess, getProcessKey, isSameProcess } from '../policy/tree.ts';
import { readConnections } from '../process/connections.ts';
import { getKernelTime } from '../process/system.ts';
import type { ConnectionTable } from '../process/types.ts';
import type { ScanResult } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { inferRunOwners } from './ownership-facts.ts';
import { recordClients, recordServerUse, scanServerUsage } from './server-usage.ts';

const WINDOW_MS = 1500;
/** For a TCP port that was used in the last minute, as TIME_WAIT shows. */
const EXTENDED_WINDOW_MS = 3000;
/** Until then, a connection may come from a target that has yet to exit. */
const TARGET_EXIT_MS = 300;
/** A native poll cannot be aborted. */
const POLL_TIMEOUT_MS = 100;
/** Where there is no connection table. */
const SCAN_INTERVAL_MS = 10;

const listListenerIds = (server: ProcessFacts): number[] => listListeners(server).map(({ id }) => id);

const isUsedBy = (users: readonly OwnerFacts[], server: ProcessFacts): boolean =>
  users.some(({ usedServers }) => usedServers?.includes(getProcessKey(server)));

const listConnectionIds = (table: ConnectionTable | undefined, server: ProcessFacts): number[] =>
  table?.connections.filter(({ listenerId }) => listListenerIds(server).includes(listenerId)).map(({ id }) => id) ?? [];

/** A closed Unix connection leaves no trace, and neither does any connection to a listener that `table` lacks. */
const mayHaveClients = (table: ConnectionTable | undefined, server: ProcessFacts): boolean =>
  listConnectionIds(table, server).length > 0 ||
  listListeners(server).some(({ protocol, id }) => protocol === 'unix' || !table?.listenerIds.includes(id));

/** For one reap. The watch runs beside the kill sequence, so that other targets are not delayed. */
export class ServerWatch {
  readonly #engine: Engine;
  readonly #abort: AbortSignal;
  readonly #closed = new AbortController();
  readonly #startTime = getKernelTime();
  readonly #reviewedKeys = new Set<string>();
  readonly #watchedKeys = new Set<string>();
  readonly #unregisteredRuns: OwnerFacts[] = [];
  readonly #windows: Promise<void>[] = [];
  #hasDeferred = false;

  constructor(engine: Engine, ...signals: (AbortSignal | undefined)[]) {
    this.#engine = engine;
    this.#abort = AbortSignal.any([this.#closed.signal, ...signals.filter((signal) => signal !== undefined)]);
  }

  /** Starts to watch the servers among the targets. Resolves with the facts for a new plan, if one is needed. */
  async review(scan: ScanResult, scope: Scope): Promise<Facts | undefined> {
    const { facts, decisions } = scan;
    if (scope.kind !== 'owner') return undefined;
    await recordClients(this.#engine.registry, facts);
    const servers = decisions
      .filter((decision) => decision.reap && decision.start <= this.#startTime && !isSameProcess(decision, scope.owner))
      .flatMap((decision) => findProcess(facts, decision) ?? [])
      .filter((target) => listListeners(target).length > 0 && !this.#reviewedKeys.has(getProcessKey(target)));
    if (servers.length > 0) await this.#startWindow(scan, scope.owner, servers);
    for (const server of servers) this.#reviewedKeys.add(getProcessKey(server));
    this.#hasDeferred = this.#watchedKeys.size > 0;
    if (this.#windows.length === 0) return undefined;
    const users = this.#unregisteredRuns.filter(({ usedServers }) => usedServers);
    return { ...facts, owners: [...facts.owners, ...users], watchedServers: new Set(this.#watchedKeys) };
  }

  /** Resolves with true, once the watch is over, if the last review deferred a server. */
  async waitForDeferred(): Promise<boolean> {
    if (this.#hasDeferred) await Promise.all(this.#windows);
    return this.#hasDeferred;
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.all(this.#windows);
  }

  async #startWindow(
    { snapshot, facts, decisions }: ScanResult,
    owner: OwnerFacts,
    servers: ProcessFacts[],
  ): Promise<void> {
    const table = await readConnections(servers.flatMap(listListenerIds));
    const watched = servers.filter((server) => mayHaveClients(table, server));
    if (watched.length === 0) return;
    const targetKeys = new Set(decisions.filter(({ reap }) => reap).map(getProcessKey));
    const isUser = (other: OwnerFacts) => other !== owner && !targetKeys.has(other.key);
    const runs = (await inferRunOwners(snapshot, await snapshot.listStartedSince(0))).filter(isUser);
    const users = [...facts.owners.filter((other) => !other.ended && isUser(other)), ...runs];
    if (users.length === 0) return;
    this.#unregisteredRuns.push(...runs);
    const keys = watched.map(getProcessKey);
    for (const key of keys) this.#watchedKeys.add(key);
    // After a failure the servers count as not yet watched, so that the next review tries again.
    const window = this.#watchServers(watched, users, table).catch(() =>
      keys.map((key) => this.#reviewedKeys.delete(key)),
    );
    this.#windows.push(window.then(() => void keys.map((key) => this.#watchedKeys.delete(key))));
  }

  async #watchServers(servers: ProcessFacts[], users: OwnerFacts[], initialTable?: ConnectionTable): Promise<void> {
    const { registry } = this.#engine;
    const startTime = performance.now();
    const listenerIds = servers.flatMap(listListenerIds);
    const isInTable = listenerIds.every((id) => initialTable?.listenerIds.includes(id));
    const knownIds = new Set(initialTable?.connections.map(({ id }) => id));
    const deadline = startTime + (knownIds.size > 0 ? EXTENDED_WINDOW_MS : WINDOW_MS);
    const withUnknownClient = new Set<ProcessFacts>();
    const withOwnClient = new Set<ProcessFacts>();
    const forkingOwners = new Set<OwnerFacts | undefined>();
    const noteFork = (member?: TrackedProcess) =>
      member && member.start > this.#startTime && forkingOwners.add(member.owner);
    using disposables = new DisposableStack();
    registry.on('seen', noteFork);
    disposables.defer(() => registry.off('seen', noteFork));

    while (
      performance.now() < deadline &&
      !this.#abort.aborted &&
      !servers.every((server) => isUsedBy(users, server))
    ) {
      if (!isInTable) await sleep(SCAN_INTERVAL_MS, this.#abort);
      const table = await readConnections(listenerIds, { knownIds, timeoutMs: isInTable ? POLL_TIMEOUT_MS : 0 });
      if (isInTable && table?.connections.every(({ id }) => knownIds.has(id))) continue;
      const haveTargetsExited = performance.now() - startTime > TARGET_EXIT_MS;
      const { ownersByPeer } = await scanServerUsage(this.#engine);
      for (const server of haveTargetsExited ? servers : []) {
        for (const id of listConnectionIds(table, server).filter((id) => !knownIds.has(id))) {
          const client = ownersByPeer.get(id);
          if (!client) withUnknownClient.add(server);
          else if (!users.includes(client)) withOwnClient.add(server);
        }
      }
      for (const { id } of table?.connections ?? []) knownIds.add(id);
    }

    // A client that closed before it was identified counts for the owners that started processes, or else for all.
    const forkingUsers = users.filter((user) => forkingOwners.has(user));
    for (const server of withUnknownClient.difference(withOwnClient)) {
      if (isUsedBy(users, server)) continue;
      for (const user of forkingUsers.length > 0 ? forkingUsers : users)
        recordServerUse(registry, user, getProcessKey(server));
    }
  }
}
