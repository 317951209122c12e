// For each scope, which processes it concerns and which of them are targets before the protections apply.
import { type Attribution, attributeProcess, getOwnerGraph, listProvenAttributions } from './attribution.ts';
import { createCwdDelay, getOrphanUncertainty, mayBeCwdLeftover, worksInWorktree } from './cwd-rule.ts';
import type { Facts, OwnerFacts, OwnerScope, ProcessFacts, Scope, Verdict } from './facts.ts';
import { getMarkerPid } from './markers.ts';
import {
  getEnvironment,
  getOwnerId,
  getParent,
  getProcessKey,
  hasCategory,
  hasCwdWithin,
  isAdopted,
  isOrphan,
  isSameProcess,
  memoizeOverAncestors,
  valueOrUndefined,
} from './tree.ts';
import { defer, reap, spare } from './verdict.ts';

/** Undefined if the scope does not concern `process`. */
export type SelectionRule = (process: ProcessFacts, isBelowTarget: boolean) => Verdict | undefined;

type IsEnding = (owner: OwnerFacts) => boolean;

const BELOW_TARGET = reap('child', 'below a process that is being ended');

const selectChild = (isBelowTarget: boolean) => (isBelowTarget ? BELOW_TARGET : undefined);

function selectAttributed({ owner, evidence }: Pick<Attribution, 'owner' | 'evidence'>): Verdict {
  const rule = evidence === 'self' ? 'snapshot' : evidence;
  const reasons = {
    snapshot: 'was seen below',
    marker: 'carries the marker of',
    contained: owner.wrapper ? 'was adopted by the wrapper of' : 'is in the cgroup of',
    cwd: 'was orphaned in the worktree of',
    child: 'is below a process of',
  };
  return reap(rule, `${reasons[rule]} ${getOwnerId(owner)}`);
}

/** Unreadable sockets count as a listener. */
const mayListen = ({ sockets }: ProcessFacts): boolean =>
  valueOrUndefined(sockets)?.some(({ listening }) => listening) ?? true;

/** The processes from which an unbroken chain of `isOnChain` processes leads down to a listener. */
function findAboveListeners(facts: Facts, isOnChain: (process: ProcessFacts) => boolean): Set<ProcessFacts> {
  const found = new Set<ProcessFacts>();
  for (const listener of facts.candidates.filter(mayListen)) {
    let above = getParent(facts, listener);
    for (; above && isOnChain(above) && !found.has(above); above = getParent(facts, above)) found.add(above);
  }
  return found;
}

/** The end of a session reaps only what can serve nobody. */
function createSessionRule(facts: Facts, owner: OwnerFacts): SelectionRule {
  const aboveListener = findAboveListeners(facts, () => true);
  const launchesListener = findAboveListeners(
    facts,
    (process) => hasCategory(process, 'launcher') || hasCategory(process, 'shell'),
  );
  const worktree = facts.worktrees?.get(owner.key);
  return (process, isBelowTarget) => {
    const channel = valueOrUndefined(process.input)?.channel;
    const readsFromOwner = process.member?.direct && channel && channel !== owner.input;
    const isServer =
      mayListen(process) ||
      launchesListener.has(process) ||
      (hasCategory(process, 'shell') && aboveListener.has(process));
    // A hidden environment may be a tool call's.
    if (readsFromOwner && !isServer && getEnvironment(process)?.isToolCall === false) {
      return reap('snapshot', `a stdio helper of ${getOwnerId(owner)}`);
    }
    if (worktree?.isRemoved && worksInWorktree(owner, worktree, process)) {
      return reap('cwd', `left by ${getOwnerId(owner)}, and working in its removed worktree`);
    }
    return selectChild(isBelowTarget);
  };
}

/** True for an agent that the owner's parent has just started under the same id, and for its descendants. */
function createSuccessorTest(facts: Facts, { owner, successorSince }: OwnerScope): (process: ProcessFacts) => boolean {
  const isIdUnique = owner.ids.every((id) => getMarkerPid(id) === (owner.wrapper ?? owner).pid);
  if (successorSince === undefined || isIdUnique) return () => false;
  const runsSameProgram = ({ executable }: ProcessFacts) =>
    owner.executable && valueOrUndefined(executable)?.stamp === owner.executable;
  const isSuccessor = (process: ProcessFacts) =>
    process.start >= (runsSameProgram(process) ? successorSince.sameProgram : successorSince.anyProgram) &&
    !isSameProcess(process, owner) &&
    owner.ancestors.some((ancestor) => isSameProcess(ancestor, getParent(facts, process))) &&
    // Not if `ppid` is also a target's parent, or if the fork-loop scan sent it SIGSTOP: both mean it was reparented.
    !facts.history.targetParents.has(process.ppid) &&
    process.state !== 'stopped' &&
    !isAdopted(facts, process);
  return memoizeOverAncestors<boolean>(
    (process) => [getParent(facts, process)],
    (process, [isBelowSuccessor]) => isBelowSuccessor || isSuccessor(process),
  );
}

/** Selects what is attributed to the owner, or to a nested owner that ends with it, whatever the owner's role. */
function createEvidenceRule(facts: Facts, { owner, includeOwner }: OwnerScope, isEnding: IsEnding): SelectionRule {
  const graph = getOwnerGraph(facts);
  const getCwdDelay = createCwdDelay(facts, owner, isEnding);
  return (process, isBelowTarget) => {
    if (isSameProcess(process, owner.wrapper)) return undefined;
    if (isSameProcess(process, owner))
      return includeOwner ? reap('snapshot', `is ${getOwnerId(owner)} itself`) : undefined;
    const proven = listProvenAttributions(facts, process);
    const own = proven.find((attribution) => isEnding(attribution.owner));
    if (own) return own.evidence === 'child' && !process.member ? selectChild(isBelowTarget) : selectAttributed(own);
    // Proof for another owner decides, unless that owner started this one.
    if (proven.some((attribution) => !graph.isNested(owner, attribution.owner))) return undefined;
    const self = graph.getOwnerAt(process);
    if (self) return graph.isNested(self, owner) ? selectAttributed({ owner, evidence: 'snapshot' }) : undefined;
    if (process.start < owner.start) return undefined;

    if (
      attributeProcess(facts, process).some(
        (attribution) => attribution.owner === owner && attribution.evidence === 'cwd',
      )
    ) {
      const reason = `an orphan started in the lifetime of ${getOwnerId(owner)}, working in its worktree`;
      return getCwdDelay(process) ?? reap('cwd', reason);
    }
    const { cwd, environment } = process;
    if (cwd?.fault === 'failed' && mayBeCwdLeftover(owner, process, facts.history) && isAdopted(facts, process)) {
      return defer(`cannot read its cwd: ${cwd.code}`);
    }
    if (isBelowTarget) return BELOW_TARGET;
    return environment?.fault === 'failed' ? defer(`cannot read its environment: ${environment.code}`) : undefined;
  };
}

function createOwnerRule(facts: Facts, scope: OwnerScope, isEnding: IsEnding): SelectionRule {
  const { owner } = scope;
  const selectByEvidence = createEvidenceRule(facts, scope, isEnding);
  const selectForSession = owner.role === 'session' && !scope.explicit ? createSessionRule(facts, owner) : undefined;
  const mayBeSuccessor = createSuccessorTest(facts, scope);
  const isAttached = memoizeOverAncestors<boolean>(
    (process) => [getParent(facts, process)],
    (process, [isParentAttached]) => isParentAttached || isSameProcess(owner, getParent(facts, process)),
  );
  return (process, isBelowTarget) => {
    const verdict = selectByEvidence(process, isBelowTarget);
    if (!verdict?.reap) return verdict;
    if (mayBeSuccessor(process))
      return spare('live-owner', `may be a new ${getOwnerId(owner)} that has yet to say hello`);
    if (scope.shuttingDown && isAttached(process))
      return spare('shutting-down', `${getOwnerId(owner)} is still shutting down`);
    if (owner.role === 'worker' || scope.explicit) return verdict;
    return (
      selectForSession?.(process, isBelowTarget) ?? spare(owner.role, `the end of a ${owner.role} leaves it running`)
    );
  };
}

function createWorktreeRule(facts: Facts, path: string): SelectionRule {
  return (process, isBelowTarget) => {
    if (!hasCwdWithin(process, path)) return selectChild(isBelowTarget);
    const self = getOwnerGraph(facts).getOwnerAt(process);
    if (self) return spare('live-owner', `the ${self.role} ${getOwnerId(self)}, which still runs`);
    const leftover = listProvenAttributions(facts, process).find(({ owner, isAttached }) => owner.ended && !isAttached);
    if (leftover) return selectAttributed(leftover);
    if (isBelowTarget) return BELOW_TARGET;
    if (!isOrphan(facts, process)) return getOrphanUncertainty(process) ?? spare('not-orphan', 'its parent still runs');
    if (process.terminal !== 0) return spare('terminal', 'it has a terminal');
    return reap('cwd', 'an orphan that works in the checkout');
  };
}

export function createSelectionRule(facts: Facts, scope: Scope, isEnding: IsEnding): SelectionRule {
  switch (scope.kind) {
    case 'owner':
      return createOwnerRule(facts, scope, isEnding);
    case 'checkout':
      return createWorktreeRule(facts, scope.path);
    case 'processes': {
      const namedKeys = new Set(scope.named.map(getProcessKey));
      return (process, isBelowTarget) =>
        namedKeys.has(getProcessKey(process)) ? reap('named', 'named by its pid') : selectChild(isBelowTarget);
    }
    case 'detached':
      return (process) => {
        const own = listProvenAttributions(facts, process).find(({ owner }) => owner === scope.owner);
        return own && !own.isAttached ? selectAttributed(own) : undefined;
      };
    case 'rules':
      return (process, isBelowTarget) => scope.select(process, isBelowTarget) ?? selectChild(isBelowTarget);
  }
}
