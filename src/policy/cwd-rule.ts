// The weakest evidence: an orphan that works in an owner's linked worktree.
import type { Facts, OwnerFacts, OwnershipFacts, ProcessFacts, ReapHistory, Verdict, WorktreeFacts } from './facts.ts';
import type { OwnerGraph } from './owner-graph.ts';
import { isFromAnotherPane, isFromAnotherTerminal, isSharedService } from './shared-services.ts';
import {
  findProcess,
  getEnvironment,
  getOwnerId,
  getProcessKey,
  hasCategory,
  hasCwdWithin,
  isChildOfEntrypoint,
  isEnvironmentHidden,
  isInForkWindow,
  isOlder,
  isOrphan,
  isWithin,
  mayBeServiceJob,
  valueOrUndefined,
} from './tree.ts';
import { defer, spare } from './verdict.ts';

/** Someone else who works in the worktree, from the start time `since` on. */
interface WorktreeUser {
  since: number;
  name: string;
}

/** The conditions that need only the row of `process`. The rule is off where containment is exact. */
export function mayBeCwdLeftover(owner: OwnerFacts, process: ProcessFacts, history?: ReapHistory): boolean {
  const { start } = process;
  if (!owner.worktree || owner.wrapper?.isSubreaper || start > (owner.controlGroup?.since ?? start)) return false;
  // A process in the session that the owner leads comes from the owner, whenever it started.
  const isInLifetime =
    start <= (owner.ended?.at ?? start) || process.sid === owner.pid || (history && isInForkWindow(history, process));
  return process.terminal === 0 && isOlder(owner, process) && Boolean(isInLifetime);
}

/** After a removal, a directory at the same path is another worktree. */
export const worksInWorktree = (
  { worktree }: OwnerFacts,
  { isRemoved }: WorktreeFacts,
  process: ProcessFacts,
): boolean =>
  worktree !== undefined &&
  hasCwdWithin(process, worktree.path) &&
  (!isRemoved || valueOrUndefined(process.cwd)?.removed === true);

/** Spares a process that would be reaped as an orphan, if it could be a service manager's job instead. */
export function getOrphanUncertainty(process: ProcessFacts): Verdict | undefined {
  if (process.job?.fault === 'failed') return defer(`cannot tell whether it is a service: ${process.job.code}`);
  const advice = `if it is not, stop it with \`gleaner reap ${process.pid}\``;
  return mayBeServiceJob(process) ? spare('protected', `may be a service manager's job; ${advice}`) : undefined;
}

/** Whether the environment of `process` names another agent, instance or pane than that of `owner`. */
function hasForeignEnvironment(process: ProcessFacts, owner: OwnerFacts): boolean {
  const environment = getEnvironment(process);
  if (!environment) return false;
  if (environment.markers.some((id) => !owner.environment?.markers.includes(id))) return true;
  if (environment.marker && environment.instance !== owner.environment?.instance) return true;
  const keys = ['pane', 'multiplexer'] as const;
  return keys.some((key) => environment[key] && environment[key] !== owner.environment?.[key]);
}

/** A session is inherited, never joined: if it is not one that the owner began in or created, `process` is not the owner's. */
function isInForeignSession(facts: OwnershipFacts, owner: OwnerFacts, process: ProcessFacts): boolean {
  const { pid, sid } = process;
  if (sid === owner.sid) return false;
  // Pids ascend, so such a session is older than the owner.
  if ((sid < owner.pid && owner.pid < pid) || owner.foreignSessions?.includes(sid)) return true;
  const leader = facts.processes.get(sid);
  if (!leader || leader === process || leader.pid === owner.pid || leader.member?.owner === owner) return false;
  return isOlder(leader, owner) || !isOrphan(facts, leader);
}

/** Who shares the worktree of `owner`. `otherOwners` leaves out those that end with it. */
function describeWorktree(facts: OwnershipFacts, owner: OwnerFacts, otherOwners: readonly OwnerFacts[]) {
  const worktree = facts.worktrees?.get(owner.key) ?? { isRemoved: false };
  const path = owner.worktree?.path ?? '';
  const liveOwners = otherOwners.filter((other) => !other.ended);
  const otherPaths = liveOwners.flatMap(({ worktree: other }) =>
    other && other.stamp !== owner.worktree?.stamp && isWithin(other.path, path) ? other.path : [],
  );
  // A live owner's worktree can be inside this one, or can have had this path before.
  const isInOtherWorktree = (process: ProcessFacts) =>
    otherPaths.some((other) =>
      other === path ? !worktree.isRemoved && valueOrUndefined(process.cwd)?.removed : hasCwdWithin(process, other),
    );
  const contains = (process?: ProcessFacts) =>
    process !== undefined && worksInWorktree(owner, worktree, process) && !isInOtherWorktree(process);
  const occupants = (worktree.occupants ?? []).filter(
    (process) => process.member?.owner !== owner && worksInWorktree(owner, worktree, process),
  );
  const getStart = (pid = 0) => facts.processes.get(pid)?.start ?? 0;
  const users: WorktreeUser[] = [
    ...liveOwners
      .filter((other) => other.worktree?.stamp === owner.worktree?.stamp || contains(findProcess(facts, other)))
      // A wrapper that is a subreaper has all of its own processes below it.
      .map((other) => ({
        since: other.wrapper?.isSubreaper ? Number.POSITIVE_INFINITY : other.start,
        name: getOwnerId(other),
      })),
    ...occupants
      .filter(({ terminal, sid }) => terminal !== 0 && sid !== owner.sid)
      .map(({ pid, sid }) => ({ since: getStart(sid), name: `a terminal session (${pid})` })),
    ...(facts.panes ?? [])
      .filter((pane) => !worktree.isRemoved && isWithin(pane.cwd ?? '', path))
      // A live pane with the id of a closed one is another session's, or came after a restart.
      .filter(
        (pane) =>
          owner.source === 'closed-pane' || (pane.digest !== owner.environment?.pane && pane.shellPid !== owner.sid),
      )
      .map((pane) => ({ since: getStart(pane.shellPid), name: `the pane ${pane.paneId}` })),
  ];
  return { contains, occupants, users };
}

function createLeftoverTest(facts: OwnershipFacts, graph: OwnerGraph, owner: OwnerFacts) {
  const isBehindService = (nested: OwnerFacts) =>
    isFromAnotherPane(nested.environment, owner) ||
    nested.ancestors.some((identity) => {
      const ancestor = findProcess(facts, identity);
      return ancestor && isOlder(owner, ancestor) && isSharedService(ancestor);
    });
  const ending = graph.listEndingWith(owner, isBehindService);
  const otherOwners = facts.owners.filter((other) => !ending.has(other));
  const { contains, occupants, users } = describeWorktree(facts, owner, otherOwners);
  const editors = occupants.filter(({ terminal }) => terminal === 0);
  const firstParents = new Map(owner.foreignProcesses?.map((process) => [getProcessKey(process), process.ppid]));
  // An entrypoint that left the owner to an orchestrator does not know its worktree.
  const isStartedByPidOne = owner.ancestors.every((identity) => {
    const ancestor = findProcess(facts, identity);
    return !ancestor || ancestor.pid === 1 || hasCategory(ancestor, 'shell') || hasCategory(ancestor, 'launcher');
  });

  /** A process that cleared its environment is what this rule exists for. Any other could be anyone's. */
  function mayBeStartedByOthers(process: ProcessFacts): boolean {
    if (users.some(({ since }) => since <= process.start)) return true;
    if (isFromAnotherTerminal(getEnvironment(process), owner)) return true;
    const isHidden = isEnvironmentHidden(process);
    if (!isHidden && valueOrUndefined(process.inheritance)?.isCleared) return false;
    if (isStartedByPidOne && isChildOfEntrypoint(facts, process)) return true;
    if ((isHidden ? occupants : editors).some((other) => isOlder(other, process))) return true;
    // The end of another worker would have reaped it too.
    const wasLive = ({ role, ended }: OwnerFacts) => !ended || (role !== 'worker' && ended.at >= process.start);
    return (
      isHidden && otherOwners.some((other) => isOlder(other, process) && wasLive(other) && !other.wrapper?.isSubreaper)
    );
  }

  return (process: ProcessFacts): boolean => {
    if (!mayBeCwdLeftover(owner, process, facts.history) || !(isOrphan(facts, process) || mayBeServiceJob(process)))
      return false;
    if (!contains(process) || hasForeignEnvironment(process, owner)) return false;
    const wasSeenBelowOthers = (firstParents.get(getProcessKey(process)) ?? process.ppid) !== process.ppid;
    if (wasSeenBelowOthers || isInForeignSession(facts, owner, process)) return false;
    const environment = getEnvironment(process);
    const isFromClosedPane =
      owner.source === 'closed-pane' && environment?.pane && environment.multiplexer === owner.environment?.multiplexer;
    return Boolean(isFromClosedPane) || !mayBeStartedByOthers(process);
  };
}

/** Lists the owners that the rule gives a process to. It is on for the owners in `facts.worktrees`. */
export function createCwdEvidence(facts: OwnershipFacts, graph: OwnerGraph): (process: ProcessFacts) => OwnerFacts[] {
  const owners = facts.owners.filter(({ key }) => facts.worktrees?.get(key)?.occupants);
  const rules = new Map(owners.map((owner) => [owner, createLeftoverTest(facts, graph, owner)]));
  return (process) => owners.filter((owner) => rules.get(owner)?.(process));
}

/** Returns a function that gives the reason not to act on this evidence yet. A process that is older than another user waits for its exit. */
export function createCwdDelay(facts: Facts, owner: OwnerFacts, isEnding: (owner: OwnerFacts) => boolean) {
  const [user] = describeWorktree(
    facts,
    owner,
    facts.owners.filter((other) => !isEnding(other)),
  ).users;
  return (process: ProcessFacts): Verdict | undefined => {
    if (user) return spare('live-owner', `${user.name} works in the same worktree`);
    return facts.readErrors.panes ? defer(facts.readErrors.panes) : getOrphanUncertainty(process);
  };
}
