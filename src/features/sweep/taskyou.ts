import { execFile } from 'node:child_process';
import { stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import * as v from 'valibot';
import { splitIntoChunks } from '../../common/async.ts';
import { getErrorCode, isMissing } from '../../common/errors.ts';
import type { Task, Tasks } from '../../policy/sweep/sources.ts';
import { toTask } from './task-file.ts';
import { readTaskDatabase } from './taskyou-database.ts';
import { isPathAllowed } from './test-guard.ts';

// `ty show` may ask GitHub, for up to 10 s.
const CLI_TIMEOUT_MS = 15_000;
const MAX_CONCURRENT_CALLS = 8;

const listSchema = v.nullable(v.array(v.object({ id: v.number() })));
const shownSchema = v.object({
  status: v.pipe(v.string(), v.nonEmpty()),
  worktree: v.optional(v.string(), ''),
  created_at: v.nullish(v.string()),
  updated_at: v.nullish(v.string()),
  started_at: v.nullish(v.string()),
  completed_at: v.nullish(v.string()),
  logs: v.nullish(v.array(v.object({ created_at: v.string() }))),
});

/** `ty` output contains private text, so the message gives only the kind of failure. */
function describeFailure(error: unknown): string {
  if (error instanceof SyntaxError || v.isValiError(error)) return 'its output is not as expected';
  const code = getErrorCode(error);
  return code ? `it failed (${code})` : 'it did not answer';
}

async function readThroughCli(ids: readonly string[], env: NodeJS.ProcessEnv): Promise<Tasks> {
  const deadline = Date.now() + CLI_TIMEOUT_MS;
  const runTy = async (...args: string[]): Promise<unknown> => {
    const timeout = Math.max(1, deadline - Date.now());
    const limits = { timeout, killSignal: 'SIGKILL', maxBuffer: 64 * 2 ** 20 } as const;
    return JSON.parse((await promisify(execFile)('ty', args, { env, cwd: '/', ...limits })).stdout);
  };
  const showTask = async (id: string): Promise<Task[]> => {
    try {
      const { status, worktree, logs, ...times } = v.parse(shownSchema, await runTy('show', id, '--json', '--logs'));
      return [
        toTask(id, status, [...Object.values(times), ...(logs ?? []).map((log) => log.created_at)], worktree, 'UTC'),
      ];
    } catch (error) {
      if (v.is(v.object({ stderr: v.pipe(v.string(), v.includes(`#${id} not found`)) }), error)) return [];
      throw error;
    }
  };
  try {
    const shown: Task[] = [];
    for (const batch of splitIntoChunks(ids, MAX_CONCURRENT_CALLS))
      shown.push(...(await Promise.all(batch.map(showTask))).flat());
    // List after `show`: a task missing from `listedIds` is then trashed, not newly created.
    const listed = v.parse(listSchema, await runTy('list', '--all', '--json', '--limit', '100000000'));
    const listedIds = new Set(listed?.map(({ id }) => String(id)));
    const tasks = shown.map((task) => (listedIds.has(task.id) ? task : { ...task, status: 'trashed' }));
    return { byId: new Map(tasks.map((task) => [task.id, task])), omitsViews: true };
  } catch (error) {
    if (getErrorCode(error) === 'ENOENT')
      return { byId: new Map(), readError: 'no TaskYou database or ty; --tasks gives the state' };
    return { byId: new Map(), readError: `cannot ask ty: ${describeFailure(error)}` };
  }
}

/** Uses the CLI only if the database is absent, not if it is unreadable, because the CLI omits view times. */
export async function readTaskYou(ids: readonly string[], env: NodeJS.ProcessEnv): Promise<Tasks> {
  const path = env.WORKTREE_DB_PATH || join(homedir(), '.local/share/task/tasks.db');
  if (!isPathAllowed(path)) return { byId: new Map(), readError: `SB_TEST_ROOT is set, so ${path} is not read` };
  const isAbsent = await stat(path).then(() => false, isMissing);
  return isAbsent ? readThroughCli(ids, env) : readTaskDatabase(path, ids);
}
