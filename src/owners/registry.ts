import { EventEmitter } from 'node:events';
import type { Evidence, OwnerFacts } from '../policy/facts.ts';
import { isPredecessor, type Nesting, OwnerGraph } from '../policy/owner-graph.ts';
import { getProcessKey, isSameProcess } from '../policy/tree.ts';
import type { Identity } from '../process/types.ts';
import {
  createOwner,
  findOrigin,
  type Owner,
  type OwnerFields,
  type OwnerProcess,
  type TrackedProcess,
} from './owner.ts';

interface Events {
  added: [Owner];
  /** It sent a hello, possibly with a new id or after its bye. */
  named: [Owner];
  ended: [Owner];
  dropped: [Owner];
  /** An owner record changed. */
  changed: [];
  /** A new member. Without an argument: a possible leak started, so the store must advance `savedAt`. */
  seen: [TrackedProcess?];
}

/** The limit per owner, for ids and for aliases separately. */
export const MAX_IDS = 256;

/** Past `MAX_IDS`, the first id stays and the oldest of the others go. */
function mergeIds(ids: readonly string[], newIds: readonly string[] = []): string[] {
  const merged = [...new Set([...ids, ...newIds])];
  return merged.length > MAX_IDS ? merged.toSpliced(1, merged.length - MAX_IDS) : merged;
}

/** The owners and their members. No I/O. */
export class Registry extends EventEmitter<Events> {
  /** Keys of the processes that were seen adopting orphans. */
  readonly subreapers = new Set<string>();
  readonly #owners = new Map<string, Owner>();
  /** By pid: owners' own processes and their wrappers. */
  readonly #ownersByPid = new Map<number, Owner>();
  readonly #members = new Map<number, TrackedProcess>();

  /** Oldest record first. */
  get owners(): Owner[] {
    return [...this.#owners.values()];
  }

  get liveOwners(): Owner[] {
    return this.owners.filter((owner) => !owner.ended);
  }

  getOwner(key: string): Owner | undefined {
    return this.#owners.get(key);
  }

  /** An id can be reused after its owner ends. Returns the live owner, else the latest. */
  findById(id: string): Owner | undefined {
    const owners = this.owners.filter(({ ids }) => ids.includes(id));
    return owners.find((owner) => !owner.ended) ?? owners.at(-1);
  }

  /** The owners that this one started, directly or not. */
  listNestedOwners({ key }: OwnerFacts): Owner[] {
    return this.owners.filter(({ ancestorOwnerKeys }) => ancestorOwnerKeys.includes(key));
  }

  /** The owner that this process is, or is the wrapper of. */
  getOwnerAt(process: Identity): Owner | undefined {
    const owner = this.#ownersByPid.get(process.pid);
    return isSameProcess(owner, process) || isSameProcess(owner?.wrapper, process) ? owner : undefined;
  }

  getTrackedProcess(process: Identity): TrackedProcess | undefined {
    const member = this.#members.get(process.pid);
    return member?.start === process.start ? member : undefined;
  }

  /**
   * Creates the owner for `process`, or updates the one that it has: a command's own hello and the registration by its
   * `gleaner run` or `spawn` can come in either order.
   */
  registerOwner(process: OwnerProcess, fields: OwnerFields): Owner {
    const owner = this.getOwner(getProcessKey(process));
    if (!owner) return this.restoreOwner(createOwner(process, fields));
    const { source, ids, wrapper, grace, settle } = fields;
    if (source === 'hello' || owner.wrapper) {
      owner.ids = mergeIds(owner.ids, ids);
      owner.grace ??= grace;
    } else {
      Object.assign(owner, { source, role: 'worker', allowsSessionTransfer: undefined, wrapper, grace, settle });
      owner.ids = source === 'spawn' ? mergeIds(ids, owner.ids) : mergeIds(owner.ids, ids);
      if (wrapper) this.#ownersByPid.set(wrapper.pid, owner);
    }
    owner.aliases = mergeIds(owner.aliases, fields.aliases);
    for (const key of ['subagentId', 'sessionFile', 'pane', 'terminal'] as const)
      owner[key] = fields[key] || owner[key];
    owner.activity = fields.activity ?? owner.activity;
    owner.mode ??= fields.mode;
    // A hello after a bye resumes the owner. `spawn` reports a start that may be long past.
    if (source !== 'spawn') owner.ended = undefined;
    this.emit('changed');
    return owner;
  }

  /** Adds a complete record, such as a stored one. */
  restoreOwner(owner: Owner): Owner {
    const graph = new OwnerGraph([...this.owners, owner]);
    this.#link(
      graph.owners,
      graph.inferNestings(owner, (process) => this.getTrackedProcess(process)?.owner),
    );
    this.#owners.set(owner.key, owner);
    for (const identity of [owner, owner.wrapper]) if (identity) this.#ownersByPid.set(identity.pid, owner);
    this.emit('added', owner);
    this.emit('changed');
    return owner;
  }

  /** Records that one owner started another, where that did not show when they were added. */
  recordNestings(nestings: readonly Nesting[]): void {
    const registered = nestings.filter(
      ({ child, parent }) => this.getOwner(child.key) === child && parent.source !== 'inferred',
    );
    if (this.#link(this.owners, registered)) this.emit('changed');
  }

  /** Applies a snapshot's observations. Called only by a reap, a hello or a tick, never by a read-only query. */
  recordObservations({ exited, subreapers }: { exited: readonly Identity[]; subreapers: Iterable<string> }): void {
    for (const key of subreapers) this.subreapers.add(key);
    for (const process of exited) this.removeProcess(process);
  }

  /** True if a record has changed. */
  #link(owners: readonly OwnerFacts[], nestings: readonly Nesting[]): boolean {
    if (nestings.length === 0) return false;
    const graph = new OwnerGraph(owners, nestings);
    const changed = owners.filter((owner) => graph.listAncestorKeys(owner) !== owner.ancestorOwnerKeys);
    for (const owner of changed) owner.ancestorOwnerKeys = [...graph.listAncestorKeys(owner)];
    return changed.length > 0;
  }

  endOwner(owner: Owner, ended: NonNullable<Owner['ended']>): void {
    // Keep the first reason, but let `includeOwner` be set later: an owner that sent bye can still be stopped.
    if (owner.ended && (owner.ended.includeOwner || !ended.includeOwner)) return;
    owner.ended = { ...ended, ...owner.ended, ...(ended.includeOwner && { includeOwner: true }) };
    this.emit('ended', owner);
    this.emit('changed');
  }

  removeOwner(owner: Owner): void {
    for (const member of owner.members) this.removeProcess(member);
    for (const identity of [owner, owner.wrapper]) {
      if (identity && this.#ownersByPid.get(identity.pid) === owner) this.#ownersByPid.delete(identity.pid);
    }
    this.#owners.delete(owner.key);
    this.emit('dropped', owner);
    this.emit('changed');
  }

  /** Makes `process` a member of `owner`. An existing member moves only from an ancestor or predecessor of `owner`. */
  assignProcess(
    process: Identity,
    owner: Owner,
    rule: Evidence,
    parentage: { direct?: boolean; parent?: TrackedProcess } = {},
  ): void {
    const currentOwner = this.getTrackedProcess(process)?.owner;
    if (currentOwner && !owner.ancestorOwnerKeys.includes(currentOwner.key) && !isPredecessor(currentOwner, owner))
      return;
    if (this.getOwnerAt(process) === owner || this.#owners.get(owner.key) !== owner) return;
    const stale = this.#members.get(process.pid);
    if (stale) this.removeProcess(stale);
    const { pid, start } = process;
    const member: TrackedProcess = {
      pid,
      start,
      owner,
      rule,
      direct: parentage.direct ?? false,
      parent: parentage.parent,
    };
    findOrigin(member);
    this.#members.set(pid, member);
    owner.members.add(member);
    this.emit('seen', member);
  }

  /** Assigns `process` to the owner of `parent`. False if `parent` has none. */
  assignToParentOwner(process: Identity & { terminal: number }, parent: Identity): boolean {
    const member = this.getTrackedProcess(parent);
    const parentOwner = this.getOwnerAt(parent);
    const owner = parentOwner ?? member?.owner;
    if (!owner) return false;
    const direct = isSameProcess(owner, parent);
    this.assignProcess(process, owner, parentOwner && !direct ? 'contained' : 'snapshot', { direct, parent: member });
    if (process.terminal !== 0 && process.terminal !== owner.tty) owner.hadPseudoTerminal = true;
    return true;
  }

  removeProcess(process: Identity): void {
    if (this.subreapers.size > 0) this.subreapers.delete(getProcessKey(process));
    const member = this.getTrackedProcess(process);
    if (!member) return;
    member.dead = true;
    findOrigin(member);
    member.owner.members.delete(member);
    this.#members.delete(member.pid);
  }
}
