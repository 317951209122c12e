import * as v from 'valibot';
import { sleep } from '../../common/async.ts';
import { getErrorMessage } from '../../common/errors.ts';
import type { Tasks } from '../../policy/sweep/sources.ts';
import { toTask } from './task-file.ts';

const BUSY_TIMEOUT_MS = 1000;
const BUSY_RETRY_MS = 20;
const SQLITE_BUSY = 5;

const QUERY = `
  SELECT id, status, worktree_path, deleted_at, created_at, updated_at, started_at, completed_at, last_accessed_at,
    (SELECT max(created_at) FROM task_logs WHERE task_id = tasks.id)
  FROM tasks WHERE id IN (SELECT value FROM json_each(?))`;

const rowsSchema = v.array(
  v.tupleWithRest([v.number(), v.pipe(v.string(), v.nonEmpty()), v.nullable(v.string(), '')], v.unknown()),
);

/** SQLite's own busy timeout would block the event loop, so a locked database is retried here. */
async function queryTasks(path: string, ids: readonly string[]): Promise<unknown> {
  const { DatabaseSync } = process.getBuiltinModule('node:sqlite');
  const deadline = performance.now() + BUSY_TIMEOUT_MS;
  for (;;) {
    try {
      using database = new DatabaseSync(path, { readOnly: true, returnArrays: true });
      return database.prepare(QUERY).all(`[${ids.join()}]`);
    } catch (error) {
      // The low byte of an extended result code is its primary code.
      if ((Object(error).errcode & 0xff) !== SQLITE_BUSY || performance.now() > deadline) throw error;
    }
    await sleep(BUSY_RETRY_MS);
  }
}

/** Reads through SQLite's own locks, so it sees what a running `ty` has committed to the write-ahead log. */
export async function readTaskDatabase(path: string, ids: readonly string[]): Promise<Tasks> {
  const result = await queryTasks(path, ids).catch((error: unknown) => getErrorMessage(error).split('\n')[0]);
  if (!v.is(rowsSchema, result)) {
    const problem = typeof result === 'string' ? result : 'its tables are not as expected';
    return { byId: new Map(), readError: `cannot read TaskYou's database ${path}: ${problem}` };
  }
  const tasks = result.map(([id, status, worktree, deletedAt, ...times]) =>
    toTask(String(id), deletedAt ? 'trashed' : status, [deletedAt, ...times], worktree ?? '', 'UTC'),
  );
  return { byId: new Map(tasks.map((task) => [task.id, task])) };
}
