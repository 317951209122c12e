// An isolated test environment: its own directories, environment variables and processes.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, readlinkSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CLI_PATH } from './fixtures.mjs';

/** Resolves with the first truthy result of `check`. */
export async function waitUntil(check, description = String(check), timeoutMs = 30_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${description}`);
    await sleep(15);
  }
}

const tryRead = (read) => {
  try {
    return read();
  } catch {
    return undefined;
  }
};

/** The state letter of `pid`, read without the code under test. Undefined if the process has exited. */
export function readProcessState(pid) {
  if (process.platform !== 'linux') {
    const state = spawnSync('ps', ['-o', 'stat=', '-p', String(pid)], { encoding: 'utf8' }).stdout.trim()[0];
    return state === 'Z' ? undefined : state;
  }
  const stat = tryRead(() => readFileSync(`/proc/${pid}/stat`, 'latin1'));
  const fields = stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
  return !fields || ('ZX'.includes(fields[0]) && Number(fields[17]) <= 1) ? undefined : fields[0];
}

export const isAlive = (pid) => readProcessState(pid) !== undefined;
export const waitForExit = (...pids) => waitUntil(() => !pids.some(isAlive), `the exit of ${pids.join(', ')}`);

function* listWorkingDirectories() {
  if (process.platform !== 'linux') {
    const listing = spawnSync('lsof', ['-w', '-d', 'cwd', '-Fpn'], { encoding: 'utf8' }).stdout;
    for (const [, pid, cwd] of listing.matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)) yield [Number(pid), cwd];
    return;
  }
  for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    const readThreadCwd = () => readlinkSync(`/proc/${pid}/task/${readdirSync(`/proc/${pid}/task`).at(-1)}/cwd`);
    yield [Number(pid), tryRead(() => readlinkSync(`/proc/${pid}/cwd`)) ?? tryRead(readThreadCwd)];
  }
}

export class TestEnvironment {
  root = realpathSync(mkdtempSync(join(tmpdir(), 'gl-')));
  /** GLEANER_HOME: config, state, socket and log. */
  home = this.createDirectory('gleaner');
  env = {
    PATH: `${dirname(process.execPath)}:${process.env.PATH}`,
    LANG: 'C.UTF-8',
    SHELL: '/bin/sh',
    HOME: this.createDirectory('home'),
    TMPDIR: this.createDirectory('tmp'),
    GLEANER_HOME: this.home,
    SB_TEST_ROOT: this.root,
  };
  #children = [];
  #cleanupCallbacks = [];

  createDirectory(...parts) {
    const path = join(this.root, ...parts);
    mkdirSync(path, { recursive: true });
    return path;
  }

  /** `child.done` resolves with `{status, signal, stdout, stderr}` once the output streams close. */
  spawn(command, args = [], { env, ...options } = {}) {
    const child = spawn(command, args, { cwd: this.root, ...options, env: { ...this.env, ...env } });
    this.#children.push(child);
    child.output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr']) {
      child[name]?.setEncoding('utf8').on('data', (text) => {
        child.output[name] += text;
      });
    }
    child.stdin?.on('error', () => {});
    child.done = once(child, 'close').then(([status, signal]) => ({ status, signal, ...child.output }));
    return child;
  }

  run(command, args, { input = '', ...options } = {}) {
    const child = this.spawn(command, args, options);
    child.stdin?.end(input);
    return child.done;
  }

  runGleaner(args, options) {
    return this.run(process.execPath, [CLI_PATH, ...args], options);
  }

  runGit(cwd, ...args) {
    const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid'];
    return execFileSync('git', [...identity, ...args], { cwd, env: this.env, encoding: 'utf8', stdio: 'pipe' });
  }

  /** The main checkout, made on first use. */
  get repo() {
    const path = join(this.root, 'repo');
    if (!tryRead(() => readdirSync(path))) {
      this.runGit(this.createDirectory('repo'), 'init', '-q', '-b', 'main');
      this.runGit(path, 'commit', '-q', '--allow-empty', '-m', 'first');
    }
    return path;
  }

  /** A real linked worktree of `repo`, on a detached head unless a branch is named. */
  createWorktree(name, branch) {
    const path = join(this.root, name);
    this.runGit(this.repo, 'worktree', 'add', '-q', ...(branch ? ['-b', branch] : ['--detach']), path);
    return path;
  }

  /** The live processes whose cwd is within `root`. Only this test can have started them. */
  listPids() {
    return [...listWorkingDirectories()]
      .filter(([pid, cwd]) => pid !== process.pid && `${cwd}/`.startsWith(`${this.root}/`) && isAlive(pid))
      .map(([pid]) => pid);
  }

  onClose(callback) {
    this.#cleanupCallbacks.push(callback);
  }

  async close() {
    for (const callback of this.#cleanupCallbacks.splice(0).reverse()) await callback();
    for (const child of this.#children) child.kill('SIGKILL');
    await waitUntil(() => {
      const pids = this.listPids();
      for (const pid of pids) tryRead(() => process.kill(pid, 'SIGKILL'));
      return pids.length === 0;
    }, 'the exit of all test processes');
    rmSync(this.root, { recursive: true, force: true, maxRetries: 3 });
  }
}
