// Task state from any orchestrator: `--tasks FILE`, or the library's `tasks`.
import { existsSync } from 'node:fs';
import { basename } from 'node:path';
import * as v from 'valibot';
import { GleanerError } from '../../common/errors.ts';
import { readJsonFile } from '../../common/json-file.ts';
import { validate } from '../../common/schema.ts';
import type { Task, Tasks } from '../../policy/sweep/sources.ts';
import { parseTimestamp, TIMESTAMP_FORMS } from './timestamp.ts';

const MAX_FILE_BYTES = 16 * 2 ** 20;

export interface TaskInput {
  id: string | number;
  status: string;
  /** The time of the last activity. Without it, the task is never idle. */
  lastActivity?: string | number | Date | null;
  /** Its worktree's path or base name. */
  worktreeDir?: string | null;
}

const ID_FORM = 'expected the number that starts the name of the worktree, as in .task-worktrees/42-add-email';

export const taskIdSchema = v.pipe(
  v.union([v.string(), v.number()], ID_FORM),
  v.transform((id) => String(id).trim()),
  v.regex(/^\d+$/, ID_FORM),
  v.transform((id) => id.replace(/^0+(?=\d)/, '')),
);

const timeSchema = v.pipe(
  v.union([v.string(), v.number(), v.date()], `expected ${TIMESTAMP_FORMS}`),
  v.check((time) => time === '' || parseTimestamp(time) !== undefined, `expected ${TIMESTAMP_FORMS}`),
);

/** Unknown keys are ignored, but ignoring `last_activity` or `worktree_dir` could leave a task unprotected. */
const findMisspeltKey = (task: object): string | undefined =>
  Object.keys(task).find(
    (key) => /^(last.?activity|worktree.?dir)$/i.test(key) && !/^(lastActivity|worktreeDir)$/.test(key),
  );

const taskSchema = v.pipe(
  v.looseObject(
    {
      id: taskIdSchema,
      status: v.pipe(v.string('expected text'), v.trim(), v.nonEmpty('is empty'), v.toLowerCase()),
      lastActivity: v.nullish(timeSchema, ''),
      worktreeDir: v.nullish(v.string('expected a path'), ''),
    },
    'expected an object with id, status, lastActivity and worktreeDir',
  ),
  v.check(
    (task) => findMisspeltKey(task) === undefined,
    ({ input }) => `unknown key ${JSON.stringify(findMisspeltKey(input))}; the keys are lastActivity and worktreeDir`,
  ),
  v.transform(({ id, status, lastActivity, worktreeDir }) => toTask(id, status, [lastActivity], worktreeDir)),
);

const tasksSchema = v.array(taskSchema, 'expected a list: [{"id", "status", "lastActivity", "worktreeDir"}]');

/** An unparsable entry of `activityTimes` may be the latest, so it makes `lastActivity` undefined. */
export function toTask(
  id: string,
  status: string,
  activityTimes: readonly unknown[],
  worktree: string,
  defaultZone?: 'UTC',
): Task {
  const times = activityTimes
    .filter((timestamp) => timestamp != null && timestamp !== '')
    .map((timestamp) => parseTimestamp(timestamp, defaultZone) ?? NaN);
  const latest = Math.max(0, ...times);
  return { id, status, lastActivity: latest > 0 ? latest : undefined, worktreeName: basename(worktree.trim()) };
}

export function parseTasks(input: unknown, source: string): Tasks {
  const createUsageError = (fault: string) => new GleanerError('usage', `${source}: ${fault}`);
  const byId = new Map<string, Task>();
  for (const [index, task] of validate(tasksSchema, input, createUsageError).entries()) {
    if (byId.has(task.id)) throw createUsageError(`${index}.id: task ${task.id} is listed twice`);
    byId.set(task.id, task);
  }
  return { byId };
}

export async function readTaskFile(path: string): Promise<Tasks> {
  const content = await readJsonFile(path, MAX_FILE_BYTES, { isJsonc: true });
  if (content !== undefined) return parseTasks(content, path);
  throw new GleanerError('usage', `${path}: ${existsSync(path) ? 'is empty; write [] for no tasks' : 'no such file'}`);
}
