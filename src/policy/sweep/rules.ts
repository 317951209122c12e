// Combines the sweep's rules into one rule for the shared planner.
import type { ProcessFacts } from '../facts.ts';
import { getParent, getProcessKey, isOrphan } from '../tree.ts';
import {
  createKeepVerdict,
  createReapVerdict,
  type Origin,
  type SweepFacts,
  type SweepPolicy,
  type SweepVerdict,
} from './facts.ts';
import { createOriginRules } from './origin-rules.ts';
import { evaluateTask, getTaskId, listTaskWorktrees } from './tasks.ts';
import { createTreeContext } from './tree-context.ts';

const TERMINAL_REASON = 'it has a terminal, or is in a live pane';
const AGENT_REASON = 'it is an agent, or runs one';

function getNotOrphanReason({ job }: ProcessFacts): string {
  if (job?.fault) return "cannot see whether it is a service manager's job";
  return job?.isJob ? "it is a service manager's job" : 'its parent still runs';
}

/** Records each result in `verdicts` by process key, where later scans read it. */
export function createSweepRule(sweep: SweepFacts, policy: SweepPolicy, verdicts: Map<string, SweepVerdict>) {
  const { ownership, tasks, clock } = sweep;
  const treeContext = createTreeContext(sweep);
  const originRules = createOriginRules(sweep, policy, treeContext);

  function evaluateTasks(process: ProcessFacts, names: string[], isDetached: boolean): SweepVerdict | undefined {
    const taskVerdicts = names.map((name) => evaluateTask(name, treeContext.hostsAgent(process), tasks, policy, clock));
    // Its cwd and its command line may name two tasks.
    const verdict = taskVerdicts.find((entry) => !entry.reap) ?? taskVerdicts[0];
    if (!verdict) return undefined;
    if (treeContext.hasTerminalAncestor(process))
      return createKeepVerdict(verdict.origin, 'live-pane', TERMINAL_REASON);
    return isDetached || !verdict.reap
      ? verdict
      : createKeepVerdict(verdict.origin, 'not-detached', getNotOrphanReason(process));
  }

  /** A target's descendant is reaped too, unless the target's rule, `via`, would spare it. */
  function evaluateChild(process: ProcessFacts, origin: Origin, via: string): SweepVerdict {
    if (treeContext.hasTerminalAncestor(process)) return createKeepVerdict(origin, 'live-pane', TERMINAL_REASON);
    const child = { ...createReapVerdict(origin, 'child', 'below a process that is being ended'), via };
    if (via === 'task-done' || via === 'explicit-teardown') return child;
    if (treeContext.hostsAgent(process)) return createKeepVerdict(origin, 'agent-spared', AGENT_REASON);
    return (
      originRules.getLiveSessionVerdict(process) ??
      (via === 'scratchpad' ? originRules.evaluateExemption(process, origin) : undefined) ??
      child
    );
  }

  function evaluateByOrigin(process: ProcessFacts): SweepVerdict | undefined {
    const verdict = originRules.evaluateOrigin(process);
    if (!verdict) return undefined;
    const { origin } = verdict;
    const isDevServer = origin.kind === 'dev-server';
    if (treeContext.hasTerminalAncestor(process))
      return createKeepVerdict(origin, isDevServer ? 'not-detached' : 'live-pane', TERMINAL_REASON);
    if (!isOrphan(ownership, process))
      return createKeepVerdict(origin, isDevServer ? 'not-detached' : 'not-orphan', getNotOrphanReason(process));
    return treeContext.hostsAgent(process) && (verdict.reap || verdict.needs)
      ? createKeepVerdict(origin, 'agent-spared', AGENT_REASON)
      : verdict;
  }

  function evaluateProcess(process: ProcessFacts, belowTarget: boolean): SweepVerdict | undefined {
    const names = listTaskWorktrees(process);
    const isRequested = policy.taskIds.length === 0 || names.some((name) => policy.taskIds.includes(getTaskId(name)));
    if (!isRequested && !belowTarget) return undefined;
    if (names.length > 0) return evaluateTasks(process, names, belowTarget || isOrphan(ownership, process));
    if (!belowTarget) return evaluateByOrigin(process);
    // If `parent` has exited, use the earlier verdict on `process`. A new successor has neither.
    const parent = getParent(ownership, process);
    const source = [parent, process]
      .map((entry) => entry && verdicts.get(getProcessKey(entry)))
      .find((entry) => entry?.reap);
    const origin = source?.origin ?? originRules.evaluateOrigin(process)?.origin ?? { kind: 'unknown', name: '' };
    return evaluateChild(process, origin, source?.via ?? source?.rule ?? 'child');
  }

  return (process: ProcessFacts, belowTarget: boolean): SweepVerdict | undefined => {
    const verdict = evaluateProcess(process, belowTarget);
    if (verdict) verdicts.set(getProcessKey(process), verdict);
    return verdict;
  };
}
