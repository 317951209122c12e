// `gleaner run` with no daemon and no terminal.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { beforeEach, describe, expect } from 'vitest';
import { writeConfig } from '../../support/daemon.mjs';
import { isAlive, readProcessState, waitForExit, waitUntil } from '../../support/environment.mjs';
import { createLeakCommand, IGNORE_SIGTERM, installCommands, startRun, waitForLeakPid } from '../../support/run.mjs';
import { commandSucceeds, linuxTest, requireCapability, test } from '../../support/test.mjs';

const runScript = (environment, commandLine, flags = [], options = {}) =>
  environment.runGleaner(['run', ...flags, '--', 'sh', '-c', commandLine], options);

beforeEach(({ environment }) => installCommands(environment));

describe('gleaner run is transparent to the command', () => {
  test('preserves arguments, stdio, working directory and environment, and adds only the marker', async ({
    environment,
  }) => {
    const commandLine = 'printf "[%s]" "$@"; cat; pwd; echo problem >&2; env | sort >$0';
    const args = ['', '--help', 'a b', '--', 'é\n'];
    const direct = await environment.run('sh', ['-c', commandLine, 'direct', ...args], { input: 'in\0put' });
    expect(
      await environment.runGleaner(['run', 'sh', '-c', commandLine, 'wrapped', ...args], { input: 'in\0put' }),
    ).toEqual(direct);
    const [before, after] = ['direct', 'wrapped'].map((name) => readFileSync(join(environment.root, name), 'utf8'));
    expect(after.replace(/^STRAW_BOSS_OWNER=run-\d+\n/m, '')).toBe(before);
    expect(after).not.toBe(before);
  });

  test.for([
    ['exit 255', { status: 255 }],
    ...['KILL', 'TERM', 'INT', 'PIPE', 'SEGV', 'ABRT', 'USR1'].map((name) => [
      `kill -${name} $$`,
      { signal: `SIG${name}` },
    ]),
  ])('propagates the exit status or signal: %s', async ([commandLine, expectedExit], { environment }) => {
    expect(await runScript(environment, `ulimit -c 0; ${commandLine}`)).toMatchObject({ ...expectedExit, stderr: '' });
  });

  linuxTest('propagates termination by a real-time signal', async ({ environment }) => {
    const { stdout } = await environment.run('sh', ['-c', `gleaner run -- sh -c 'kill -35 $$'; echo $?`]);
    expect(stdout).toBe('163\n');
  });

  test('forwards signals that are sent to the wrapper', async ({ environment }) => {
    const run = startRun(environment, ['--', 'signal-log']);
    const [command] = await run.waitUntilReady();
    const names = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGABRT', 'SIGUSR1', 'SIGUSR2', 'SIGALRM', 'SIGTERM', 'SIGWINCH'];
    for (const name of names) {
      run.kill(name);
      expect(Number((await run.waitForOutput(/<(\d\d)>/))[1])).toBe(constants.signals[name]);
    }
    expect(isAlive(command)).toBe(true);
    run.type('\n');
    expect(await run.done).toMatchObject({ status: 0, stderr: '' });
  });

  test('stops and continues the command when the wrapper is stopped and continued', async ({ environment }) => {
    // Use a new process group with a parent in the same session, because SIGTSTP does not stop an orphaned group.
    const run = startRun(environment, ['--', 'perl', '-e', 'setpgrp; exec qw(gleaner run -- signal-log)']);
    const pids = await run.waitUntilReady();
    process.kill(pids[1], 'SIGTSTP');
    await waitUntil(() => pids.every((pid) => readProcessState(pid) === 'T'));
    process.kill(pids[1], 'SIGCONT');
    run.type('\n');
    expect((await run.done).status).toBe(0);
  });

  linuxTest.for(['', '--grace 1'])(
    'passes on exactly the inherited file descriptors %s',
    async (flags, { environment }) => {
      writeConfig(environment, {});
      const formatListCommand = (run) =>
        `echo | { ${run} ls /proc/self/fd 3>a 4</dev/null 5<&0 9>b 12</dev/null 17<&0 63>c 200>d; }`;
      const direct = await environment.run('bash', ['-c', formatListCommand('')]);
      expect(await environment.run('bash', ['-c', formatListCommand(`gleaner run ${flags} --`)])).toEqual(direct);
    },
  );

  linuxTest("preserves make's jobserver", async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('make', '--version'), 'make');
    // Each job exits only after the other has started, so both must run in parallel.
    const formatMakeRule = (self, other) => `${self}:\n\t@touch $@; until [ -e ${other} ]; do sleep 0.02; done\n`;
    const rules = `all:\n\t@+gleaner run --timeout 30 -- $(MAKE) -s one two\n${formatMakeRule('one', 'two')}${formatMakeRule('two', 'one')}`;
    writeFileSync(join(environment.root, 'Makefile'), rules);
    expect(await environment.run('make', ['-j4'])).toMatchObject({ status: 0, stderr: '' });
  });

  test('preserves the blocking mode of pipes', async ({ environment }) => {
    const commandLine = `gleaner run -- head -c 3000000 /dev/zero | { sleep 0.3; wc -c; }`;
    expect((await environment.run('sh', ['-c', commandLine])).stdout.trim()).toBe('3000000');
  });

  linuxTest('reaps zombies of orphans that exit while the command runs', async ({ environment }) => {
    const run = startRun(environment, ['sh', '-c', 'for i in $(seq 200); do (true &); done; exec signal-log']);
    const [command] = await run.waitUntilReady();
    await waitUntil(() => readFileSync(`/proc/${run.pid}/task/${run.pid}/children`, 'utf8').trim() === String(command));
    run.type('\n');
    expect(await run.done).toMatchObject({ status: 0, stderr: '' });
  });
});

test.for([
  ['no-such-command', 127, 'command not found'],
  ['./no/such/file', 127, 'command not found'],
  ['', 127, 'command not found'],
  ['./plain', 126, 'permission denied'],
  ['./home', 126, 'permission denied'],
])(
  'run of the unexecutable command "%s" exits with %i',
  async ([command, status, expectedMessage], { environment }) => {
    writeFileSync(join(environment.root, 'plain'), 'true');
    expect(await environment.runGleaner(['run', '--', command])).toMatchObject({
      status,
      stderr: `gleaner: ${command}: ${expectedMessage}\n`,
    });
  },
);

describe('leftovers of gleaner run', () => {
  test('are stopped and reported, and the exit status is preserved', async ({ environment }) => {
    const unrelatedProcess = environment.spawn('sleep', ['120']);
    const result = await runScript(environment, `${createLeakCommand()}; exit 7`, ['--report', 'report.json']);
    const pid = await waitForLeakPid(environment);
    expect(result).toMatchObject({ status: 7, stdout: '', stderr: `gleaner: stopped 1 process: perl (${pid})\n` });
    expect(environment.listPids()).toEqual([unrelatedProcess.pid]);
    const report = JSON.parse(readFileSync(join(environment.root, 'report.json')));
    expect(report).toMatchObject({ targets: 1, termed: 1, killed: 0, left: [], decisions: [{ pid, reap: true }] });
  });

  test('are killed after the grace period, with precedence flag, environment, config file', async ({ environment }) => {
    writeConfig(environment, { grace: '1h' });
    await runScript(environment, createLeakCommand('one', IGNORE_SIGTERM), [], { env: { GLEANER_GRACE: '50ms' } });
    await runScript(environment, createLeakCommand('two', IGNORE_SIGTERM), ['--grace', '50ms'], {
      env: { GLEANER_GRACE: '1h' },
    });
    expect(environment.listPids()).toEqual([]);
  });

  test('are only reported in a dry run', async ({ environment }) => {
    expect((await runScript(environment, createLeakCommand(), ['--dry-run'])).stderr).toMatch(
      /would stop 1 process: perl/,
    );
    expect(isAlive(await waitForLeakPid(environment))).toBe(true);
  });

  test('are stopped despite an unwritable state directory and a deleted working directory', async ({ environment }) => {
    writeFileSync(join(environment.root, 'file'), '');
    const env = { GLEANER_HOME: '', XDG_STATE_HOME: join(environment.root, 'file') };
    const commandLine = `rmdir "$PWD"; cd ${environment.root}; ${createLeakCommand()}`;
    expect(
      await runScript(environment, commandLine, [], { env, cwd: environment.createDirectory('doomed') }),
    ).toMatchObject({
      status: 0,
    });
    expect(environment.listPids()).toEqual([]);
  });

  test('are not evaluated when the owner store has a newer format, and the exit status is preserved', async ({
    environment,
  }) => {
    mkdirSync(join(environment.home, 'procs'));
    writeFileSync(join(environment.home, 'procs/owners.json'), '{"v": 99}');
    const expectedMessage = expect.stringMatching(/could not evaluate.*newer Gleaner/);
    expect(await runScript(environment, `${createLeakCommand()}; exit 7`)).toMatchObject({
      status: 7,
      stderr: expectedMessage,
    });
    expect(await runScript(environment, createLeakCommand('second'), ['--fail-on-leak'])).toMatchObject({
      status: 3,
      stderr: expectedMessage,
    });
  });

  test('belong to the innermost run and not to a sibling run', async ({ environment }) => {
    const env = { INNER: createLeakCommand('inner'), OUTER: createLeakCommand('outer') };
    const siblingRun = startRun(environment, ['sh', '-c', `${createLeakCommand('beside')}; exec signal-log`]);
    const run = startRun(environment, ['sh', '-c', 'sh -c "$OUTER"; gleaner run -- sh -c "$INNER"; exec signal-log'], {
      env,
    });
    await Promise.all([run.waitUntilReady(), siblingRun.waitUntilReady()]);
    const pids = await Promise.all(['inner', 'outer', 'beside'].map((name) => waitForLeakPid(environment, name)));
    expect(pids.map(isAlive)).toEqual([false, true, true]);
    run.type('\n');
    await run.done;
    expect(pids.map(isAlive)).toEqual([false, false, true]);
  });

  test("exclude the wrapper's preexisting children and their descendants", async ({ environment }) => {
    // The earlier child leaves an orphan while the command runs.
    const env = {
      EARLIER: `until [ -s leak ]; do sleep 0.02; done; (${createLeakCommand('unrelated')}); touch orphaned; exec sleep 120`,
      LINE: `${createLeakCommand()}; until [ -e orphaned ]; do sleep 0.02; done; exit 7`,
    };
    const commandLine = 'sh -c "$EARLIER" >/dev/null 2>&1 & echo $!; exec gleaner run -- sh -c "$LINE"';
    const { status, stdout, stderr } = await environment.run('sh', ['-c', commandLine], { env });
    expect([status, stderr]).toEqual([7, `gleaner: stopped 1 process: perl (${await waitForLeakPid(environment)})\n`]);
    expect([Number(stdout), await waitForLeakPid(environment, 'unrelated')].map(isAlive)).toEqual([true, true]);
  });

  test('include a nested run', async ({ environment }) => {
    const env = { INNER: `${createLeakCommand()}; exec sleep 120` };
    await runScript(environment, 'gleaner run -- sh -c "$INNER" & until [ -s leak ]; do sleep 0.02; done', [], { env });
    expect(environment.listPids()).toEqual([]);
  });
});

describe('gleaner run --fail-on-leak', () => {
  test.for([
    ['a leak', 1, createLeakCommand()],
    ['a failure that leaks', 7, `${createLeakCommand()}; exit 7`],
    ['a leftover that exits by itself', 0, 'sleep 0.1 & true'],
  ])('%s exits with %i', async ([, status, commandLine], { environment }) => {
    const result = await runScript(environment, commandLine, ['--fail-on-leak']);
    expect(result.status).toBe(status);
    expect(/the command leaked; stopped 1 process: perl/.test(result.stderr)).toBe(status === 1);
    expect(environment.listPids()).toEqual([]);
  });
});

describe('gleaner run --timeout', () => {
  const IGNORE_SIGTERM_SCRIPT = 'trap "" TERM; exec sleep 120';
  test.for([
    ['a command and its leftover', 'sleep 120 & exec sleep 120', [], {}],
    ['a command that ignores SIGTERM', IGNORE_SIGTERM_SCRIPT, [], {}],
    ['a command that is stopped', 'kill -STOP $$', [], {}],
    ['a command that is kept', IGNORE_SIGTERM_SCRIPT, [], { GLEANER_KEEP: '1' }],
    ['a command in a dry run', IGNORE_SIGTERM_SCRIPT, ['--dry-run'], {}],
  ])('stops %s', async ([, commandLine, flags, env], { environment }) => {
    const result = await runScript(environment, commandLine, ['--timeout', '300ms', '--grace', '100ms', ...flags], {
      env,
    });
    expect(result).toMatchObject({ status: 124, stderr: expect.stringMatching(/^gleaner: timed out/) });
    expect(result.stderr).not.toMatch(/spared|would stop/);
    await waitForExit(...environment.listPids());
  });

  test('does not delay a command that exits before the timeout', async ({ environment }) => {
    expect(await runScript(environment, 'exit 3', ['--timeout', '20d'])).toMatchObject({ status: 3, stderr: '' });
  });
});

test('run --report is written without leftovers, and its path is validated before the command starts', async ({
  environment,
}) => {
  await runScript(environment, 'true', ['--report', 'report.json']);
  expect(JSON.parse(readFileSync(join(environment.root, 'report.json')))).toMatchObject({ targets: 0, left: [] });
  const result = await runScript(environment, 'touch ran', ['--report', 'no/such/report.json']);
  expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining('cannot write no/such/report.json') });
  expect(existsSync(join(environment.root, 'ran'))).toBe(false);
});
