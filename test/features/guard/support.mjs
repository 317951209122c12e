import { once } from 'node:events';
import { chmodSync, copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CLI_PATH, getFixtureBinary } from '../../support/fixtures.mjs';
import { quote } from '../../support/shell-lines.mjs';

export const GLEANER_COMMAND = `${quote(process.execPath)} ${quote(CLI_PATH)}`;

/** Runs `gleaner guard` on `line` from the main worktree. */
export const runGuard = (environment, line, options) =>
  environment.runGleaner(['guard', '--', line], { cwd: environment.repo, ...options });

export async function runHolders(environment, path, options) {
  const { status, stdout, stderr } = await environment.runGleaner(['holders', path, '--json'], options);
  if (!stdout) throw new Error(stderr);
  return { status, ...JSON.parse(stdout) };
}

export const getHolderPids = (result) => result.holders.map(({ pid }) => pid);

/** Spawns a child of the test process with working directory `cwd`. */
export const spawnInDirectory = (environment, cwd, options) => environment.spawn('sleep', ['600'], { cwd, ...options });

export async function spawnOrphan(environment, cwd, env) {
  const { stdout } = await environment.run('sh', ['-c', 'sleep 600 >/dev/null 2>&1 & echo $!'], {
    cwd,
    env,
    detached: true,
  });
  return Number(stdout);
}

/** Spawns a process whose executable is named `program`. */
export async function spawnWithProgramName(environment, program, cwd, args = []) {
  const path = join(environment.createDirectory('programs'), program);
  copyFileSync(getFixtureBinary('agent'), path);
  const child = environment.spawn(path, args, { cwd, detached: true });
  await once(child, 'spawn');
  return child;
}

/** Returns an environment in which `git` runs `script`. */
export function installGitStub(environment, script) {
  const path = join(environment.createDirectory('bin'), 'git');
  writeFileSync(path, `#!/bin/sh\n${script}\n`);
  chmodSync(path, 0o755);
  return { PATH: `${environment.createDirectory('bin')}:${environment.env.PATH}` };
}

/** Runs each command suggested in `refusal`, verbatim. */
export async function runSuggestedCommands(environment, refusal) {
  for (const [, command] of refusal.matchAll(/: ((?:gleaner reap|kill) .*)$/gm)) {
    const { status, stderr } = await environment.run('bash', [
      '-c',
      `gleaner() { ${GLEANER_COMMAND} "$@"; }; ${command}`,
    ]);
    if (status !== 0) throw new Error(`${command}: ${status} ${stderr}`);
  }
}
