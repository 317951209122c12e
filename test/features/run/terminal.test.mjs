// `gleaner run` on a pseudo-terminal under an interactive shell.
import { beforeEach, expect } from 'vitest';
import { isAlive, readProcessState, waitForExit, waitUntil } from '../../support/environment.mjs';
import {
  createLeakCommand,
  IGNORE_SIGTERM,
  installCommands,
  startOnTerminal,
  waitForLeakPid,
} from '../../support/run.mjs';
import { test } from '../../support/test.mjs';

const [CTRL_C, CTRL_Z, CTRL_BACKSLASH] = ['\x03', '\x1a', '\x1c'];

beforeEach(({ environment }) => installCommands(environment));

async function startInteractiveShell(environment, commandLine) {
  const terminal = startOnTerminal(environment, 'bash', '--norc', '--noprofile', '-i');
  await terminal.waitForOutput(/prompt> /);
  terminal.type(`${commandLine}\n`);
  return terminal;
}

const waitForStopped = (...pids) =>
  waitUntil(() => pids.every((pid) => readProcessState(pid) === 'T'), `the stop of ${pids}`);
const waitForResumed = (...pids) =>
  waitUntil(() => pids.every((pid) => readProcessState(pid) !== 'T'), `the resumption of ${pids}`);

test.for(['gleaner run --', 'gleaner run -- gleaner run --'])(
  'each terminal key delivers exactly one signal to the command: %s',
  async (run, { environment }) => {
    const terminal = await startInteractiveShell(environment, `${run} signal-log`);
    const [, wrapper] = await terminal.waitUntilReady();
    terminal.type(CTRL_C);
    await terminal.waitForOutput(/<02>/);
    terminal.type(CTRL_BACKSLASH);
    await terminal.waitForOutput(/<03>/);
    // SIGTERM arrives after any duplicate SIGINT or SIGQUIT that `wrapper` might forward.
    process.kill(wrapper, 'SIGTERM');
    await terminal.waitForOutput(/<15>/);
    expect(terminal.output.stdout.match(/<\d\d>/g)).toEqual(['<02>', '<03>', '<15>']);
    if (process.platform !== 'linux') return;
    process.kill(wrapper, 'SIGINT');
    await terminal.waitForOutput(/<02>/);
  },
);

test('Ctrl-C during run terminates the calling script after the reap', async ({ environment }) => {
  const script = `gleaner run -- sh -c "$0"; echo went on`;
  const terminal = startOnTerminal(
    environment,
    'bash',
    '-c',
    script,
    `${createLeakCommand()}; echo waiting; exec sleep 120`,
  );
  await terminal.waitForOutput(/waiting/);
  terminal.type(CTRL_C);
  const { stdout } = await terminal.done;
  expect(stdout).toMatch(/stopped 1 process.*\s+\[signal 2\]/);
  expect(isAlive(await waitForLeakPid(environment))).toBe(false);
});

test('run shows progress during a long grace period, and Ctrl-C skips the rest', async ({ environment }) => {
  const commandLine = `trap "" HUP; ${createLeakCommand('leak', IGNORE_SIGTERM)}; exit 5`;
  const terminal = startOnTerminal(environment, 'gleaner', 'run', '--grace', '1h', '--', 'sh', '-c', commandLine);
  await terminal.waitForOutput(/waiting for leftovers to stop/);
  terminal.type(CTRL_C);
  await terminal.waitForOutput(/stopped 1 process.*\s+\[exit 5\]/);
  expect(isAlive(await waitForLeakPid(environment))).toBe(false);
});

test.for(['gleaner run --', 'gleaner run -- gleaner run --', `sh -c '"$@"; :' sh gleaner run --`])(
  'run supports Ctrl-Z, bg and fg: %s',
  async (run, { environment }) => {
    const terminal = await startInteractiveShell(environment, `set -b; ${run} signal-log`);
    const pids = await terminal.waitUntilReady();
    for (const word of ['one', 'two']) {
      terminal.type(CTRL_Z);
      await terminal.waitForOutput(/Stopped/);
      await waitForStopped(...pids);
      // The command reads the terminal, so SIGTTIN stops it again in the background.
      if (word === 'two') terminal.type('bg\n');
      if (word === 'two') await terminal.waitForOutput(/Stopped/);
      terminal.type('fg\n');
      await waitForResumed(...pids);
      terminal.type(`${word}\n`);
      await terminal.waitForOutput(new RegExp(`read ${word}`));
    }
    terminal.type('\n');
    await waitForExit(...pids);
    terminal.type('echo status $?\n');
    await terminal.waitForOutput(/status 0/);
  },
);

test.for(['TSTP', 'STOP'])(
  'the shell prompt returns when the command stops itself with SIG%s',
  async (name, { environment }) => {
    const terminal = await startInteractiveShell(environment, `gleaner run -- sh -c 'kill -${name} $$; exit 9'`);
    await terminal.waitForOutput(/Stopped/);
    terminal.type('fg; echo status $?\n');
    await terminal.waitForOutput(/status 9/);
  },
);

test('a command that ignores SIGTSTP stays in the foreground after Ctrl-Z', async ({ environment }) => {
  const terminal = await startInteractiveShell(environment, `gleaner run -- sh -c 'trap "" TSTP; exec signal-log'`);
  await terminal.waitUntilReady();
  terminal.type(CTRL_Z);
  await terminal.waitForOutput(/\^Z/);
  terminal.type('still mine\n\n');
  await terminal.waitForOutput(/read still mine[\s\S]*prompt> /);
  expect(terminal.output.stdout).not.toContain('Stopped');
});

test('without job control, the wrapped command can be stopped and continued by pid', async ({ environment }) => {
  const terminal = startOnTerminal(environment, 'sh', '-c', 'gleaner run -- signal-log; exit $?');
  const [command, wrapper] = await terminal.waitUntilReady();
  process.kill(command, 'SIGSTOP');
  await waitForStopped(command);
  process.kill(wrapper, 'SIGUSR1');
  process.kill(command, 'SIGCONT');
  await terminal.waitForOutput(/<\d\d>/);
  terminal.type('\n');
  await terminal.waitForOutput(/\[exit 0\]/);
});

test('a wrapper that is session leader forwards a hangup and preserves the exit status', async ({ environment }) => {
  const commandLine = `trap "exit 6" HUP; ${createLeakCommand()}; echo waiting; sleep 120 & wait`;
  const terminal = startOnTerminal(environment, 'gleaner', 'run', '--', 'sh', '-c', commandLine);
  await terminal.waitForOutput(/waiting/);
  terminal.stdin.end();
  await terminal.waitForOutput(/\[exit 6\]/);
  expect(environment.listPids().filter((pid) => pid !== terminal.pid)).toEqual([]);
});

test('a hangup under a shell terminates the wrapped command and reaps its leftovers', async ({ environment }) => {
  environment.env.LINE = `${createLeakCommand()}; exec sleep 120`;
  const terminal = await startInteractiveShell(environment, 'gleaner run -- sh -c "$LINE"');
  await waitForLeakPid(environment);
  terminal.stdin.end();
  await waitUntil(() => environment.listPids().length === 0);
});

test('the wrapped command inherits the terminal, and its terminal modes persist', async ({ environment }) => {
  const commandLine = `tty; gleaner run -- sh -c 'test -t 1 -a -t 2 && tty && stty -echo'; stty -a`;
  const { stdout } = await startOnTerminal(environment, 'sh', '-c', commandLine).done;
  expect(stdout).toMatch(/(\/dev\/\S+)\s+\1\s[\s\S]* -echo /);
});
