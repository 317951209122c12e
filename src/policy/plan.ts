import { spareDependencies } from './dependencies.ts';
import type { Decision, Facts, ProcessFacts, Scope } from './facts.ts';
import { createProtections, type Ruling } from './protection-pass.ts';
import { createSelectionRule } from './selection.ts';
import { getParent, getProcessKey, getProgram, isAdopted, isInForkWindow, memoizeOverAncestors } from './tree.ts';
import { isDeferred } from './verdict.ts';

function wasBelowTarget(facts: Facts, process: ProcessFacts): boolean {
  const { history } = facts;
  if (history.belowTargetKeys.has(getProcessKey(process))) return true;
  // An exiting target may have forked it. If the leader of `pgid` still runs, the process may be that leader's.
  const isInTargetsGroup = history.targetGroups.has(process.pgid) && !facts.processes.has(process.pgid);
  if (!isInTargetsGroup || !isInForkWindow(history, process) || !isAdopted(facts, process)) return false;
  // Ignore `pgid` if an owner is in that group but is not its leader: the group may contain unrelated processes.
  return !facts.owners.some(({ pid, pgid }) => pgid === process.pgid && pgid !== pid);
}

/** `plan` in small steps, for a caller that must not block. A step that decides nothing yields undefined. */
export function* planInSteps(givenFacts: Facts, scope: Scope): Generator<Decision | undefined> {
  // Attributions are cached for each facts object, and the caller may change its own between two plans.
  const facts = { ...givenFacts };
  const protections = createProtections(facts, scope);
  const select = createSelectionRule(facts, scope, protections.context.isEnding);
  const candidates = new Set(facts.candidates.filter(({ state }) => state !== 'dead'));

  const decide = memoizeOverAncestors<Ruling | undefined>(
    (process) => [getParent(facts, process)].filter((parent) => parent && candidates.has(parent)),
    (process, [parent]) => {
      const verdict = select(process, parent?.reap || wasBelowTarget(facts, process));
      if (!verdict) return undefined;
      const protection = protections.evaluate(process);
      // A process that is spared anyway need not wait for a protection to be read.
      return protection && (verdict.reap || !isDeferred(protection)) ? protection : verdict;
    },
  );

  const rulings = new Map<ProcessFacts, Ruling | undefined>();
  for (const process of candidates) yield void rulings.set(process, decide(process));
  yield* spareDependencies(protections.context, rulings);
  for (const [process, ruling] of rulings) {
    const { pid, start } = process;
    yield ruling && {
      pid,
      start,
      program: getProgram(process),
      reap: ruling.reap,
      rule: ruling.rule,
      reason: ruling.reason,
    };
  }
}

/** A verdict, a rule and a reason for every process that the scope concerns. Does no I/O. */
export const plan = (facts: Facts, scope: Scope): Decision[] =>
  [...planInSteps(facts, scope)].filter((decision) => decision !== undefined);
