// A workload with its own home, git repository and services. `SB_TEST_ROOT` confines all signals to the workload.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Workload } from '../../src/bench/workload.ts';
import { tryConnect } from '../../src/service/client/client.ts';
import { parseConfig } from '../../src/service/config-schema.ts';
import { createInstancePaths } from '../../src/service/paths.ts';
import { Runtime } from '../../src/service/runtime.ts';
import { waitUntil } from '../../test/support/environment.mjs';
import { AGENT, CLI, HELPER } from './paths.mjs';

const REQUEST_OPTIONS = { timeoutMs: 120_000 };

export const runHelper = (...args) => Number(execFileSync(HELPER, args.map(String)));

/** Uses `CLOCK_MONOTONIC`, as helper.c does. */
export const getMonotonicMs = () => Number(process.hrtime.bigint()) / 1e6;

export const readResidentMb = (pid) => /VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1] / 1024;

/** Waits until all processes of a killed owner have exited. */
export async function waitForReap({ id, shell }) {
  const timeoutController = new AbortController();
  const timeout = sleep(REQUEST_OPTIONS.timeoutMs, undefined, { signal: timeoutController.signal }).then(() => {
    throw new Error(`timed out waiting for the processes of owner ${id} to be reaped`);
  });
  await Promise.race([shell.closed, timeout]).finally(() => timeoutController.abort());
}

export const createHelloMessage = ({ id, pid, cwd, sessionFile }) => ({
  cmd: 'procs-hello',
  id,
  pid,
  cwd,
  sessionFile,
});

export class BenchEnvironment {
  #directoryCount = 0;

  /** `nodeFlags` are passed to each long-running Node process under measurement. */
  static async open(nodeFlags = []) {
    const workload = await Workload.open();
    const env = {
      PATH: process.env.PATH,
      HOME: workload.createDirectory('home'),
      TMPDIR: workload.createDirectory('tmp'),
      GLEANER_HOME: workload.createDirectory('gleaner'),
      SB_TEST_ROOT: workload.root,
    };
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, env);
    const environment = Object.assign(new BenchEnvironment(), {
      workload,
      nodeFlags,
      repo: workload.createDirectory('repo'),
    });
    environment.#runGit('init', '-q');
    environment.#runGit(
      '-c',
      'user.name=bench',
      '-c',
      'user.email=bench@example.invalid',
      'commit',
      '--allow-empty',
      '-m',
      'first',
    );
    return environment;
  }

  #runGit(...args) {
    execFileSync('git', args, { cwd: this.repo, stdio: 'pipe' });
  }

  createDirectory() {
    return this.workload.createDirectory(`f${++this.#directoryCount}`);
  }

  createWorktree() {
    const path = this.createDirectory();
    this.#runGit('worktree', 'add', '--detach', path);
    return path;
  }

  /** Starts an owner, by default in a new linked worktree. `$HELPER` is set in its shell. */
  startOwner(memberCount, cwd = this.createWorktree()) {
    return this.workload.startOwner(memberCount, { program: AGENT, cwd, env: { HELPER } });
  }

  /** Runs Node and returns its stdout. Rejects if the exit status is not in `expectedStatuses`. */
  async runNode(args, { input, home = process.env.GLEANER_HOME, expectedStatuses = [0] } = {}) {
    const child = spawn(process.execPath, args, { cwd: this.repo, env: { ...process.env, GLEANER_HOME: home } });
    const output = { stdout: '', stderr: '' };
    for (const name of Object.keys(output)) child[name].on('data', (text) => (output[name] += text));
    child.stdin.on('error', () => {}).end(input);
    const [status] = await once(child, 'close');
    if (!expectedStatuses.includes(status))
      throw new Error(`${args.join(' ')} exited with ${status}: ${output.stderr.trim().slice(0, 500)}`);
    return output.stdout;
  }

  runGleaner(args, options) {
    return this.runNode([CLI, ...args], options);
  }

  /** Runs `callback` with a daemon that has `owners` registered. If this process exits, `shell` kills the daemon. */
  async withDaemon(callback, { config, owners = this.workload.owners } = {}) {
    const home = this.createDirectory();
    if (config) writeFileSync(join(home, 'config.json'), JSON.stringify(config));
    const shell = this.workload.startShell({
      env: { ...process.env, GLEANER_HOME: home, NODE: process.execPath, CLI },
    });
    const flags = this.nodeFlags.map((flag) => `'${flag}'`).join(' ');
    const pid = await shell.run(`"$NODE" ${flags} "$CLI" daemon >/dev/null & trap 'kill -9 $!; wait' EXIT`);
    let client;
    try {
      client = await waitUntil(() => tryConnect(createInstancePaths(home)), 'the daemon');
      const sendRequest = (message) => client.request(message, REQUEST_OPTIONS);
      for (const owner of owners) await sendRequest(createHelloMessage(owner));
      return await callback({ pid, home, sendRequest });
    } finally {
      client?.close();
      await shell.run('trap - EXIT; kill $!; wait');
      await shell.close();
    }
  }

  /** Runs `callback` with the context of an in-process service that ticks only on request. */
  async withService(callback, config = {}) {
    const paths = createInstancePaths(this.createDirectory());
    const runtime = new Runtime({
      paths: paths,
      config: parseConfig({ ...config, tick: '1h' }, 'config'),
      listens: true,
    });
    const service = await runtime.start();
    try {
      for (const owner of this.workload.owners) {
        const reply = await runtime.handleMessage(createHelloMessage(owner), {
          pid: process.pid,
          closed: service.stopping,
        });
        if (!reply.ok) throw new Error(reply.error);
      }
      return await callback(service);
    } finally {
      await runtime.stop();
    }
  }
}
