import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, vi } from 'vitest';
import { createService } from '../../../dist/index.mjs';
import { holdsHalfOfTop } from '../../../src/features/sweep/high-load.ts';
import { tryLock } from '../../../src/process/self.ts';
import { readLog, writeConfig } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { CLI_PATH } from '../../support/fixtures.mjs';
import { startInThisThread } from '../../support/runtime.mjs';
import {
  addDecisionLookup,
  BUSY_LOOP_COMMAND,
  createEndedSession,
  createTaskDatabase,
  HOUR_MS,
  runSweepCli,
  startShellOrphan,
  writeAgedFile,
} from '../../support/sweep.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';

const load = vi.hoisted(() => ({ average: 0, readings: 0 }));
vi.mock('node:os', async (original) => ({
  ...(await original()),
  loadavg: () => {
    load.readings++;
    return [load.average, 0, 0];
  },
}));

const TASKS = [{ id: 61, status: 'done', lastActivity: Date.now() - 3 * HOUR_MS }];
const startDoneTaskOrphan = (environment, options) =>
  startShellOrphan(environment, environment.createDirectory('.task-worktrees/61-x'), options);
const writeTaskFile = (environment, content = TASKS) => writeAgedFile(join(environment.root, 'my tasks.json'), content);

async function startService(environment, sweep) {
  const service = createService({ stateDir: environment.home, socket: false, config: { sweep } });
  await service.start();
  environment.onClose(() => service.stop());
  return service;
}

describe('gleaner sweep', () => {
  test('prints one row per process within 80 columns and a working reap command', async ({ environment }) => {
    const pid = await startDoneTaskOrphan(environment);
    const { status, stdout } = await environment.runGleaner([
      'sweep',
      '--task',
      '61',
      '--tasks',
      writeTaskFile(environment),
    ]);
    expect([status, isAlive(pid)]).toEqual([0, true]);
    expect(stdout).toMatch(
      new RegExp(`^Task 61-x\\nreap +${pid} sleep +\\d+% +[\\d.]+ MB .* task-done\\n +task 61 is done`, 'm'),
    );
    const [report, command] = stdout.split(/(?=^ {2}gleaner sweep --reap)/m);
    expect(report.split('\n').filter((commandLine) => commandLine.length > 80)).toEqual([]);
    await environment.run('sh', ['-c', `gleaner() { node ${CLI_PATH} "$@"; }\n${command}`]);
    expect(isAlive(pid)).toBe(false);
  });

  test('logs each action and a summary to the --log file or the default log', async ({ environment }) => {
    const pid = await startDoneTaskOrphan(environment);
    const args = ['--task', '61', '--tasks', writeTaskFile(environment)];
    await runSweepCli(environment, ...args, '--reap', '--dry-run', '--log', 'logs/sweep.log');
    expect(readFileSync(join(environment.root, 'logs/sweep.log'), 'utf8')).toMatch(/"would-stop".*\n.*"sweep-summary"/);
    await runSweepCli(environment, ...args, '--reap');
    expect(readLog(environment)).toMatchObject([
      { msg: 'procs-signal', pid, signal: 'SIGTERM' },
      { msg: 'sweep-action', pid, action: 'stopped', rule: 'task-done' },
      { msg: 'sweep-summary', targets: 1, termed: 1, left: 0 },
    ]);
  });

  test('exits with 0 and signals nothing while another sweep is running', async ({ environment }) => {
    const pid = await startDoneTaskOrphan(environment);
    environment.onClose(tryLock(join(environment.home, 'sweep.lock')));
    const { status, stderr } = await environment.runGleaner(['sweep', '--reap', '--tasks', writeTaskFile(environment)]);
    expect([status, stderr, isAlive(pid)]).toEqual([0, expect.stringMatching('already running'), true]);
  });

  test("reads TaskYou's database when the working directory was deleted", async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('sqlite3', '-version'), 'sqlite3');
    createTaskDatabase(
      environment,
      `INSERT INTO tasks (id, status, created_at) VALUES (61, 'done', '2020-01-01 00:00:00Z');`,
    );
    const pid = await startDoneTaskOrphan(environment);
    const commandLine = 'rmdir "$PWD" && exec "$0" "$1" sweep --json';
    const { stdout } = await environment.run('sh', ['-c', commandLine, process.execPath, CLI_PATH], {
      cwd: environment.createDirectory('gone'),
    });
    const { decisions } = JSON.parse(stdout);
    expect(decisions).toContainEqual(expect.objectContaining({ pid, reap: true, rule: 'task-done' }));
  });

  test('rejects invalid input and signals nothing', async ({ environment }) => {
    const pid = await startDoneTaskOrphan(environment);
    const runRejectedSweep = async (args, env) => {
      const { status, stderr } = await environment.runGleaner(
        ['sweep', '--reap', '--tasks', 'my tasks.json', ...args],
        { env },
      );
      return `${status} ${stderr}`;
    };
    writeTaskFile(environment);
    expect(await runRejectedSweep(['--min-age', '9m'])).toMatch(/^2 .*10m or more/);
    expect(await runRejectedSweep([], { PROCESS_HYGIENE_MIN_AGE_S: '599' })).toMatch(/^2 .*10m or more/);
    expect(await runRejectedSweep([], { PROCESS_HYGIENE_GRACE_S: 'soon' })).toMatch(/^2 .*PROCESS_HYGIENE_GRACE_S/);
    expect(await runRejectedSweep(['--done-grace', '1,5h'])).toMatch(/^2 .*--done-grace/);
    expect(await runRejectedSweep(['--explicit'])).toMatch(/^2 .*--task ID/);
    expect(await runRejectedSweep(['--log', environment.root])).toMatch(/^2 .*--log.*EISDIR/);
    writeTaskFile(environment, [...TASKS, { id: 62 }]);
    expect(await runRejectedSweep([])).toMatch(/^2 .*my tasks.json: 1.status: is missing/);
    writeTaskFile(environment);
    writeAgedFile(join(environment.home, 'procs/owners.json'), '{');
    expect(await runRejectedSweep([])).toMatch(/^3 .*owners.json/);
    expect(isAlive(pid)).toBe(true);
  });

  test('applies settings with precedence flag, environment, config file', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    writeConfig(environment, { sweep: { minAge: '3h' } });
    const reason = async (...args) => (await runSweepCli(environment, ...args)).getDecision(pid).reason;
    expect(await reason()).toMatch('younger than 3h');
    environment.env.PROCESS_HYGIENE_MIN_AGE_S = '3600';
    expect(await reason()).toMatch('younger than 1h');
    expect(await reason('--min-age', '4h')).toMatch('younger than 4h');
  });
});

test('service.sweep accepts a task list and validates its options', async ({ environment }) => {
  const pid = await startDoneTaskOrphan(environment);
  const service = await startService(environment);
  await expect(service.sweep({ raep: true })).rejects.toThrow('raep: unknown key');
  const options = { tasks: TASKS, taskIds: [61] };
  expect(addDecisionLookup(await service.sweep(options)).getDecision(pid)).toMatchObject({
    reap: true,
    rule: 'task-done',
  });
  expect(isAlive(pid)).toBe(true);
  expect(await service.sweep({ ...options, reap: true })).toMatchObject({ targets: 1, termed: 1, left: [] });
  expect(isAlive(pid)).toBe(false);
});

describe('sweep under high load', () => {
  afterEach(() => Object.assign(load, { average: 0 }));

  const waitForLoadReadings = (count) => {
    const target = load.readings + count;
    return waitUntil(() => load.readings >= target);
  };

  async function watchLoad(environment, config) {
    const notices = [];
    const { events } = await startInThisThread(environment, { sweep: { loadInterval: '10ms', ...config } });
    events.on('notice', (notice) => notices.push(notice));
    return notices;
  }

  /** Starts three busy processes, enough to dominate the top five regardless of other load. */
  const startBusyProcesses = (start) => Promise.all([1, 2, 3].map(() => start({ work: BUSY_LOOP_COMMAND })));

  test('triggers when leftovers use at least half the CPU of the top five processes', () => {
    const cpuPercents = [1, 100, 9, 20, 40, 30, 10, 0];
    expect([holdsHalfOfTop(99, cpuPercents), holdsHalfOfTop(100, cpuPercents)]).toEqual([false, true]);
  });

  test('sends one notice about busy leftovers and signals nothing', async ({ environment }) => {
    createEndedSession(environment, 'over');
    const env = { CLAUDE_CODE_SESSION_ID: 'over' };
    const pids = await startBusyProcesses((options) =>
      startShellOrphan(environment, environment.root, { ...options, env }),
    );
    const notices = await watchLoad(environment);
    await waitForLoadReadings(8);
    expect(notices).toEqual([]);

    load.average = 10_000;
    await waitUntil(() => notices.length > 0);
    await waitForLoadReadings(12);
    expect(notices).toMatchObject([
      { kind: 'leftover-test-processes', text: expect.stringMatching(/--reap --ended$/) },
    ]);
    expect(pids.every(isAlive)).toBe(true);
  });

  test('reapOnLoad reaps once per period of high load', async ({ environment }) => {
    const taskJson = JSON.stringify({ status: 'done', updated_at: '2020-01-01T00:00:00Z' });
    const ty = writeAgedFile(
      join(environment.root, 'bin/ty'),
      `#!/bin/sh\n[ $1 = show ] && [ $2 = 61 ] && echo '${taskJson}' && exit\n[ $1 = list ] && echo '[{"id":61}]' && exit\necho "Task #$2 not found" >&2; exit 1\n`,
    );
    await environment.run('chmod', ['+x', ty]);
    process.env.PATH = `${environment.root}/bin:${process.env.PATH}`;
    const first = await startBusyProcesses((options) => startDoneTaskOrphan(environment, options));
    const notices = await watchLoad(environment, { reapOnLoad: true });
    load.average = 10_000;
    await waitUntil(() => notices.length > 0);
    expect(notices[0].text).toMatch(/^Stopped 3 processes/);
    expect(first.some(isAlive)).toBe(false);

    const second = await startBusyProcesses((options) => startDoneTaskOrphan(environment, options));
    await waitForLoadReadings(12);
    expect(second.every(isAlive)).toBe(true);
    load.average = 0;
    await waitForLoadReadings(2);
    load.average = 10_000;
    await waitForExit(...second);
  });
});
