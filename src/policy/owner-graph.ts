// How owners relate: which one started which, and which one an id means after it was reused.
import type { Identity } from '../process/types.ts';
import type { OwnerFacts, ProcessFacts } from './facts.ts';
import { getEnvironment, hasOwnerId, indexBy, isOlder, isSameProcess, listOwnerIds, sharesOwnerId } from './tree.ts';

type MarkedProcess = Identity & Pick<ProcessFacts, 'environment'>;

/** `parent` started `child`, directly or not. */
export interface Nesting<Owner extends OwnerFacts = OwnerFacts> {
  child: Owner;
  parent: Owner;
}

/** Whether `later` took over an id of `earlier` after its end. Then `earlier` did not start it. */
export const isPredecessor = (earlier: OwnerFacts, later: OwnerFacts): boolean =>
  earlier.ended !== undefined && isOlder(earlier, later) && sharesOwnerId(earlier, later);

/** Immutable, and does no I/O. Each index is built on first use. */
export class OwnerGraph<Owner extends OwnerFacts = OwnerFacts> {
  readonly owners: readonly Owner[];
  /** The ancestors' keys of the owners that `nestings` changed. The others have theirs in `ancestorOwnerKeys`. */
  readonly #ancestorKeys = new Map<OwnerFacts, readonly string[]>();
  #byId?: Map<string, Owner[]>;
  #byPid?: Map<number, Owner[]>;
  #byControlGroup?: Map<string, Owner[]>;

  /** `nestings` adds to what the records say. One that would close a cycle is ignored. */
  constructor(owners: readonly Owner[], nestings: readonly Nesting<Owner>[] = []) {
    this.owners = owners;
    for (const { child, parent } of nestings) {
      if (this.isNested(child, parent) || this.isNested(parent, child)) continue;
      const added = [...this.listAncestorKeys(parent), parent.key];
      for (const owner of [child, ...this.listNested(child)]) {
        this.#ancestorKeys.set(owner, [...new Set([...this.listAncestorKeys(owner), ...added])]);
      }
    }
  }

  /** The keys of the owners that started `owner`, directly or not. Some may have no record any more. */
  listAncestorKeys(owner: OwnerFacts): readonly string[] {
    return this.#ancestorKeys.get(owner) ?? owner.ancestorOwnerKeys;
  }

  isNested(child: OwnerFacts, parent: OwnerFacts): boolean {
    return this.listAncestorKeys(child).includes(parent.key);
  }

  /** As `isNested`, but an owner that a session started stays inside it when a younger process resumes the session. */
  isInside(child: OwnerFacts, parent: OwnerFacts): boolean {
    if (this.isNested(parent, child)) return false;
    if (this.isNested(child, parent)) return true;
    const hasSessionId = child.environment?.markers.some((id) => parent.aliases.includes(id)) ?? false;
    return hasSessionId && isOlder(child, parent) && !sharesOwnerId(child, parent);
  }

  listNested(parent: OwnerFacts): Owner[] {
    return this.owners.filter((owner) => this.isNested(owner, parent));
  }

  /** The owner that `process` is, or is the wrapper of. */
  getOwnerAt(process: Identity): Owner | undefined {
    this.#byPid ??= indexBy(this.owners, (owner) => [owner.pid, owner.wrapper?.pid]);
    return this.#byPid
      .get(process.pid)
      ?.find((owner) => isSameProcess(owner, process) || isSameProcess(owner.wrapper, process));
  }

  listInControlGroup(path: string | undefined): readonly Owner[] {
    this.#byControlGroup ??= indexBy(this.owners, (owner) => [owner.controlGroup?.path]);
    return this.#byControlGroup.get(path ?? '') ?? [];
  }

  /** The owners that the markers in the environment of `process` mean. */
  resolveMarkers(process: MarkedProcess): Owner[] {
    return getEnvironment(process)?.markers.flatMap((id) => this.#resolveMarker(process, id)) ?? [];
  }

  /**
   * `root`, and the nested owners that end with it. A registered worker does not, nor does an owner for which
   * `isProtected` is true, nor anything below one of those.
   */
  listEndingWith(root: Owner, isProtected: (owner: Owner, ending: ReadonlySet<Owner>) => boolean): Set<Owner> {
    const ending = new Set([root]);
    const nested = this.listNested(root);
    // `other` is an intermediate owner that is not ending, or a live owner that reused the id or session id of `root`.
    const blocksCascade = (other: Owner) =>
      !ending.has(other) && (nested.includes(other) || (!other.ended && !this.isInside(root, other)));
    const getDepth = (owner: Owner) => this.listAncestorKeys(owner).length;
    for (const owner of nested.sort((left, right) => getDepth(left) - getDepth(right))) {
      const isRegisteredWorker = owner.role === 'worker' && !owner.wrapper;
      const isBlocked = this.owners.some((other) => this.isInside(owner, other) && blocksCascade(other));
      if (!isRegisteredWorker && !isBlocked && !isProtected(owner, ending)) ending.add(owner);
    }
    return ending;
  }

  /** The nestings between `owner` and the others that their records show. `getMemberOwner` is the tracked lineage. */
  inferNestings(owner: Owner, getMemberOwner: (process: Identity) => Owner | undefined): Nesting<Owner>[] {
    const isAbove = (parent: Owner, child: Owner) =>
      !isPredecessor(parent, child) &&
      [child, ...child.ancestors].some(
        (process) =>
          isSameProcess(process, parent) ||
          isSameProcess(process, parent.wrapper) ||
          getMemberOwner(process) === parent,
      );
    const isMarking = (parent: Owner, child: Owner) =>
      child.environment?.markers.some((id) => hasOwnerId(parent, id)) &&
      !sharesOwnerId(parent, child) &&
      this.resolveMarkers(child).includes(parent);
    const hasStarted = (parent: Owner, child: Owner) =>
      parent.start <= child.start && (isAbove(parent, child) || isMarking(parent, child));
    return this.owners.flatMap((other) => {
      if (other === owner) return [];
      if (hasStarted(other, owner)) return { child: owner, parent: other };
      return hasStarted(owner, other) ? { child: other, parent: owner } : [];
    });
  }

  #resolveMarker(process: MarkedProcess, id: string): Owner[] {
    this.#byId ??= indexBy(this.owners, listOwnerIds);
    const holders = this.#byId.get(id) ?? [];
    // From the start of a successor on, the id is the successor's alone.
    const hasSuccessor = (owner: Owner) =>
      owner.ended && holders.some((later) => isOlder(owner, later) && !isOlder(process, later));
    // A session can start another under its own id, as `claude --continue` does. The id stays the outer one's.
    const isBorrowed = (owner: Owner) => holders.some((other) => !other.ended && this.isNested(owner, other));
    return holders.filter((owner) => canHaveMarked(owner, process, id) && !hasSuccessor(owner) && !isBorrowed(owner));
  }
}

/** False if the same `id` on `process` must come from an earlier owner or from another instance. */
function canHaveMarked(owner: OwnerFacts, process: MarkedProcess, id: string): boolean {
  const isSessionId = owner.aliases.includes(id);
  const instance = getEnvironment(process)?.instance;
  const isFromAnotherInstance = instance && owner.environment && instance !== owner.environment.instance;
  // A worker's own test may run with another GLEANER_HOME, but an id that ends in the owner's pid is unique anyway.
  if (isFromAnotherInstance && !isSessionId && !id.endsWith(`-${(owner.wrapper ?? owner).pid}`)) return false;
  // A live session keeps what has its session id, also from before it was transferred to this process.
  return !isOlder(process, owner) || (!owner.ended && isSessionId);
}
