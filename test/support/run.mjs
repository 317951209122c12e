// Starts `gleaner run` on pipes or on a terminal.
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { waitUntil } from './environment.mjs';
import { CLI_PATH, getFixtureBinary } from './fixtures.mjs';

/** Adds `gleaner` and `signal-log` to the PATH of `environment`. */
export function installCommands(environment) {
  const bin = environment.createDirectory('bin');
  symlinkSync(CLI_PATH, join(bin, 'gleaner'));
  symlinkSync(getFixtureBinary('signal-log'), join(bin, 'signal-log'));
  environment.env.PATH = `${bin}:${environment.env.PATH}`;
}

/** Adds `waitForOutput(pattern)`, which searches the output after the previous match, and `type(text)`. */
export function createStdioDriver(child) {
  let offset = 0;
  const waitForOutput = async (pattern) => {
    const match = await waitUntil(() => pattern.exec(child.output.stdout.slice(offset))).catch(() => {
      throw new Error(`no ${pattern} in ${JSON.stringify(child.output)}`);
    });
    offset += match.index + match[0].length;
    return match;
  };
  /** The pids of a `signal-log` and of its parent. */
  const waitUntilReady = async () => (await waitForOutput(/ready (\d+) (\d+)\./)).slice(1).map(Number);
  return Object.assign(child, { waitForOutput, waitUntilReady, type: (text) => child.stdin.write(text) });
}

export const startRun = (environment, args, options) =>
  createStdioDriver(environment.spawn(process.execPath, [CLI_PATH, 'run', ...args], options));

/** `stdin.end()` hangs up. */
export const startOnTerminal = (environment, ...command) =>
  createStdioDriver(
    environment.spawn(getFixtureBinary('terminal'), command, { env: { PS1: 'prompt> ', TERM: 'dumb' } }),
  );

/** A command line that leaks a process with an empty environment, and waits for its pid in the file `name`. */
export const createLeakCommand = (name = 'leak', prelude = '') =>
  `env -i perl -MPOSIX -e 'setsid; ${prelude}; $|=1; print $$; sleep 120' >${name} 2>&1 </dev/null & ` +
  `until [ -s ${name} ]; do sleep 0.02; done`;

/** For systems without a subreaper, where the worker may exit before a tick has tracked the leak. */
export const MARKED_LEAK_COMMAND = createLeakCommand().replace('env -i ', '');

export const IGNORE_SIGTERM = '$SIG{TERM} = "IGNORE"';

/** Resolves with the pid that the command of `createLeakCommand(name)` wrote. */
export const waitForLeakPid = (environment, name = 'leak') =>
  waitUntil(() => {
    try {
      return Number(readFileSync(join(environment.root, name), 'utf8'));
    } catch {
      return 0;
    }
  }, `the pid in ${name}`);
