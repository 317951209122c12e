import type { ProcessFacts } from '../facts.ts';
import { valueOrUndefined } from '../tree.ts';
import {
  type Clock,
  createKeepVerdict,
  createReapVerdict,
  type Origin,
  type SweepPolicy,
  type SweepVerdict,
} from './facts.ts';
import type { Tasks } from './sources.ts';

const TASK_WORKTREE = /\/\.task-worktrees\/(\d+-[^/]*)/g;
const ACTIVE_STATUSES = ['queued', 'processing'];
const FINISHED_STATUSES = ['done', 'archived', 'trashed'];

/** The names of the task worktrees that its cwd or its command line is in. */
export function listTaskWorktrees(process: ProcessFacts): string[] {
  const cwd = valueOrUndefined(process.cwd)?.path ?? '';
  const names = cwd.includes('/.task-worktrees/') ? [...cwd.matchAll(TASK_WORKTREE)].map(([, name = '']) => name) : [];
  const named = valueOrUndefined(process.classification)?.taskWorktree;
  return named ? [...names, named] : names;
}

export const getTaskId = (worktreeName: string): string => worktreeName.replace(/^0*(\d+)-.*/s, '$1');

/** The first matching condition decides. */
export function evaluateTask(
  name: string,
  isAgent: boolean,
  tasks: Tasks,
  policy: SweepPolicy,
  clock: Clock,
): SweepVerdict {
  const origin: Origin = { kind: 'task', name };
  const id = getTaskId(name);
  const task = tasks.byId.get(id);
  if (!task) return createKeepVerdict(origin, 'not-our-task', tasks.readError ?? `task ${id} is not known here`);
  if (task.worktreeName && task.worktreeName !== name) {
    return createKeepVerdict(origin, 'not-our-task', `the task ${id} known here works in ${task.worktreeName}`);
  }
  if (policy.explicit && policy.taskIds.includes(id))
    return createReapVerdict(origin, 'explicit-teardown', `task ${id} was named`);

  const status = `task ${id} is ${task.status}`;
  if (ACTIVE_STATUSES.includes(task.status)) return createKeepVerdict(origin, 'task-active', status);
  const isFinished = FINISHED_STATUSES.includes(task.status);
  if (!isFinished && isAgent) return createKeepVerdict(origin, 'agent-spared', `${status}, and this is its agent`);

  const [limit, expiredRule, graceRule] = isFinished
    ? [policy.doneGrace, 'task-done', 'within-done-grace']
    : [policy.blockedIdle, 'stale-idle', 'within-idle-grace'];
  if (task.lastActivity === undefined)
    return createKeepVerdict(origin, graceRule, `${status}, and its last activity is not known`);
  const idleMs = clock.now - task.lastActivity;
  const idle = `${status} and idle for ${clock.formatDuration(Math.max(0, idleMs))}`;
  if (!Number.isFinite(limit)) return createKeepVerdict(origin, graceRule, `${idle}; that threshold is disabled`);
  if (idleMs < limit) return createKeepVerdict(origin, graceRule, `${idle}, less than ${clock.formatDuration(limit)}`);
  if (!isFinished && tasks.omitsViews)
    return createKeepVerdict(origin, expiredRule, `${idle}, but ty's CLI omits when it was last viewed`);
  return createReapVerdict(origin, expiredRule, idle);
}
