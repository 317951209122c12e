import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { describe, expect } from 'vitest';
import { parseTasks, readTaskFile } from '../../../src/features/sweep/task-file.ts';
import { readTaskYou } from '../../../src/features/sweep/taskyou.ts';
import { parseTimestamp } from '../../../src/features/sweep/timestamp.ts';
import { waitUntil } from '../../support/environment.mjs';
import { createTaskDatabase, writeAgedFile } from '../../support/sweep.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';
import { spawnOrphan } from '../guard/support.mjs';

const NINE_AM_UTC = Date.UTC(2026, 7, 20, 9);

describe('parseTimestamp', () => {
  test.for([
    '2026-08-20T09:00:00Z',
    '2026-08-20T04:00:00-05:00',
    '2026-08-20 11:00:00+02',
    '2026-08-20 09:00 UTC',
    '2026-08-20 04:00:00.000000000 -0500 CDT m=+0.01',
    NINE_AM_UTC,
    NINE_AM_UTC / 1000,
    String(NINE_AM_UTC),
    new Date(NINE_AM_UTC),
  ])('parses %s', (value) => expect(parseTimestamp(value)).toBe(NINE_AM_UTC));

  test.for(['01/02/2026', 'yesterday', '2026-13-01T00:00:00Z', '2026-08-20', 46254, -1])('rejects %s', (value) =>
    expect(parseTimestamp(value)).toBeUndefined(),
  );

  test('never parses a time without a zone as earlier than UTC', () => {
    expect(parseTimestamp('2026-08-20 09:00:00')).toBeGreaterThanOrEqual(NINE_AM_UTC);
  });

  test('round-trips any ISO timestamp', async () => {
    const dates = fc.date({ min: new Date(0), max: new Date(4e12), noInvalidDate: true });
    await fc.assert(
      fc.property(dates, (date) => parseTimestamp(date.toISOString()) === date.getTime()),
      { seed: 7 },
    );
  });
});

describe('readTaskFile', () => {
  test('accepts a BOM, CRLF, extra keys and unnormalized values', async ({ environment }) => {
    const row = {
      id: ' 042',
      status: 'Done ',
      lastActivity: NINE_AM_UTC,
      worktreeDir: '/a/.task-worktrees/42-x/',
      title: 't',
    };
    const text = `\ufeff${JSON.stringify([row, { id: 7, status: 'blocked', lastActivity: null }], null, 1)}\n\n`;
    const { byId } = await readTaskFile(
      writeAgedFile(join(environment.root, 'tasks.json'), text.replaceAll('\n', '\r\n')),
    );
    expect([...byId.values()]).toEqual([
      { id: '42', status: 'done', lastActivity: NINE_AM_UTC, worktreeName: '42-x' },
      { id: '7', status: 'blocked', lastActivity: undefined, worktreeName: '' },
    ]);
  });

  test.for([
    ['[\n{"id": 1 2}]', 'line 2, column 10'],
    ['[ // comment\n{"id": 1,},]', '0.status: is missing'],
    ['', 'is empty'],
    ['{"tasks": []}', 'expected a list'],
    ['[{"id": 1}]', '0.status: is missing'],
    ['[{"id": "one", "status": "done"}]', '0.id: expected the number'],
    ['[{"id": 1, "status": "done", "lastActivity": "8/20/26"}]', '0.lastActivity: expected a time'],
    ['[{"id": 1, "status": "done", "worktree_dir": "1-a"}]', '0: unknown key "worktree_dir"'],
    ['[{"id": 1, "status": "done"}, {"id": "1", "status": "queued"}]', '1.id: task 1 is listed twice'],
  ])('rejects %j: %s', async ([text, message], { environment }) => {
    const expectedError = { kind: 'usage', message: expect.stringContaining(message) };
    await expect(readTaskFile(writeAgedFile(join(environment.root, 'tasks.json'), text))).rejects.toMatchObject(
      expectedError,
    );
  });

  test("treats Go's zero time as no activity", () => {
    const { byId } = parseTasks([{ id: 1, status: 'done', lastActivity: '0001-01-01T00:00:00Z' }], 'tasks');
    expect(byId.get('1').lastActivity).toBeUndefined();
  });
});

describe('readTaskYou with a database', () => {
  test.beforeEach(({ skip }) => requireCapability({ skip }, commandSucceeds('sqlite3', '-version'), 'sqlite3'));

  const ROW = `INSERT INTO tasks (id, status, worktree_path, created_at) VALUES (1, 'done', '/a/1-x', '2026-08-01 09:00:00Z');`;

  /** Opens a persistent connection to `path`. The returned function runs `sql` and waits for completion. */
  function openSqliteSession(environment, path) {
    const child = environment.spawn('sqlite3', [path]);
    let count = 0;
    return (sql) => {
      child.stdin.write(`${sql}\nSELECT 'step ${++count}';\n`);
      return waitUntil(() => child.output.stdout.includes(`step ${count}`));
    };
  }

  test('uses the latest task or log timestamp as activity and treats a deleted row as trashed', async ({
    environment,
  }) => {
    createTaskDatabase(
      environment,
      `${ROW} INSERT INTO task_logs (task_id, created_at) VALUES (1, '2026-08-20 09:00:00Z'), (9, '2026-09-01 00:00:00');
       INSERT INTO tasks (id, status, deleted_at) VALUES (2, 'processing', '2026-08-20 09:00:00Z');
       INSERT INTO tasks (id, status, created_at, last_accessed_at) VALUES (3, 'blocked', '2020-01-01 00:00:00', ${NINE_AM_UTC});
       INSERT INTO tasks (id, status, created_at, updated_at) VALUES (4, 'done', '2020-01-01 00:00:00', 'soon');`,
    );
    expect([...(await readTaskYou(['1', '2', '3', '4', '5'], environment.env)).byId.values()]).toEqual([
      { id: '1', status: 'done', lastActivity: NINE_AM_UTC, worktreeName: '1-x' },
      { id: '2', status: 'trashed', lastActivity: NINE_AM_UTC, worktreeName: '' },
      { id: '3', status: 'blocked', lastActivity: NINE_AM_UTC, worktreeName: '' },
      { id: '4', status: 'done', lastActivity: undefined, worktreeName: '' },
    ]);
  });

  test('reads committed WAL data during a concurrent write and modifies no file', async ({ environment }) => {
    const path = createTaskDatabase(environment, ROW);
    const execute = openSqliteSession(environment, path);
    await execute(`UPDATE tasks SET status = 'processing'; BEGIN IMMEDIATE; UPDATE tasks SET status = 'archived';`);
    const readDatabaseFiles = () => [readFileSync(path), readFileSync(`${path}-wal`)];
    const before = readDatabaseFiles();
    expect((await readTaskYou(['1'], environment.env)).byId.get('1').status).toBe('processing');
    expect(readDatabaseFiles()).toEqual(before);
    await execute('COMMIT;');
    expect((await readTaskYou(['1'], environment.env)).byId.get('1').status).toBe('archived');
  });

  test.runIf(process.platform === 'linux')('leaves no file descriptor open', async ({ environment }) => {
    const path = createTaskDatabase(environment, ROW);
    expect((await readTaskYou(['1'], environment.env)).byId.size).toBe(1);
    expect((await environment.run('ls', ['-l', `/proc/${process.pid}/fd`])).stdout).not.toContain(path);
  });

  test('reports a read error for a locked database', async ({ environment }) => {
    await openSqliteSession(
      environment,
      createTaskDatabase(environment, ROW),
    )(`PRAGMA locking_mode = EXCLUSIVE; UPDATE tasks SET title = 'x';`);
    expect(await readTaskYou(['1'], environment.env)).toEqual({
      byId: new Map(),
      readError: expect.stringContaining('locked'),
    });
  });

  test('reports a read error for an unexpected schema', async ({ environment }) => {
    createTaskDatabase(environment, `${ROW} ALTER TABLE tasks DROP COLUMN last_accessed_at;`);
    expect((await readTaskYou(['1'], environment.env)).readError).toContain('no such column');
  });

  test('reports a read error for a file that is not a database', async ({ environment }) => {
    const WORKTREE_DB_PATH = writeAgedFile(join(environment.root, 'odd ?#%name.db'), 'some text that is no database');
    expect((await readTaskYou(['1'], { WORKTREE_DB_PATH })).readError).toContain('not a database');
  });
});

describe('readTaskYou with the ty CLI', () => {
  function installTyStub(environment, script) {
    chmodSync(writeAgedFile(join(environment.createDirectory('bin'), 'ty'), `#!/bin/sh\n${script}`), 0o755);
    return { ...environment.env, PATH: environment.createDirectory('bin') };
  }

  test('returns status, worktree and activity, and treats an unlisted task as trashed', async ({ environment }) => {
    const env = installTyStub(
      environment,
      `case "$1 $2" in
        list*) echo '[{"id":1}]';;
        'show 1') echo '{"status":"blocked","worktree":"/a/1-x","created_at":"2026-01-01T00:00:00-05:00",
          "logs":[{"content":"private","created_at":"2026-08-20T04:00:00-05:00"}]}';;
        'show 2') echo '{"status":"processing","worktree":"","logs":null}';;
        *) echo "Task #$2 not found" >&2; exit 1;;
      esac`,
    );
    const { byId, omitsViews } = await readTaskYou(['1', '2', '3'], env);
    expect(omitsViews).toBe(true);
    expect([...byId.values()]).toEqual([
      { id: '1', status: 'blocked', lastActivity: NINE_AM_UTC, worktreeName: '1-x' },
      { id: '2', status: 'trashed', lastActivity: undefined, worktreeName: '' },
    ]);
  });

  test.for([
    [`[ $1 = show ] && echo '{"status":"done"}' || exit 1`, 'it failed (1)'],
    ['echo private text', 'its output is not as expected'],
  ])('reports a failure without quoting the output: %s', async ([script, problem], { environment }) => {
    expect(await readTaskYou(['1'], installTyStub(environment, script))).toEqual({
      byId: new Map(),
      readError: `cannot ask ty: ${problem}`,
    });
  });

  test('suggests --tasks when neither the database nor the CLI exists', async ({ environment }) => {
    expect((await readTaskYou(['1'], { PATH: environment.createDirectory('bin') })).readError).toContain('--tasks');
  });
});

test.for(['America/Chicago', 'Asia/Tokyo'])(
  "sweep reads TaskYou's timestamps as UTC in the time zone %s",
  async (zone, { environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('sqlite3', '-version'), 'sqlite3');
    createTaskDatabase(
      environment,
      `INSERT INTO tasks (id, status, completed_at) VALUES
      (1, 'done', datetime('now', '-5 hours')), (2, 'done', datetime('now', '-1 hours'));`,
    );
    const pids = [];
    for (const name of ['1-old', '2-recent'])
      pids.push(await spawnOrphan(environment, environment.createDirectory('.task-worktrees', name)));
    const { stdout } = await environment.runGleaner(['sweep', '--json', '--min-age', '0'], { env: { TZ: zone } });
    const rules = pids.map((pid) => JSON.parse(stdout).decisions.find((decision) => decision.pid === pid)?.rule);
    expect(rules).toEqual(['task-done', 'within-done-grace']);
  },
);
