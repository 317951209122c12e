// Starts a scenario's workers and records its expected leaks and survivors. `strategy` ends the workers.
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createAgentDriver, isRecorded, readLog, sendRequest } from '../support/daemon.mjs';
import { isAlive, waitUntil } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';

export const shellQuote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** No event announces that a trap or a SIGPIPE will not follow a reap, so survivors are checked after this delay. */
const INDIRECT_EXIT_DELAY_MS = 100;

export class ScenarioContext {
  leaks = [];
  survivors = [];
  outputs = [];
  #nameCount = 0;

  constructor(environment, strategy) {
    this.environment = environment;
    this.strategy = strategy;
  }

  /** `cwd` defaults to a new linked worktree. */
  startWorker({ cwd = this.environment.createWorktree(this.createName('tree')), ...options } = {}) {
    return this.strategy.startWorker(this, { cwd, ...options });
  }

  /** Starts a shell that belongs to no owner. */
  startUnownedShell(cwd = this.environment.root, env = {}) {
    return createAgentDriver(this.environment.spawn(getFixtureBinary('agent'), [], { cwd, env, detached: true }));
  }

  /** Ends `worker`, and resolves once `strategy` has cleaned up after it. */
  endWorker(worker) {
    return this.strategy.endWorker(this, worker);
  }

  /** Resolves once the daemon, if there is one, has stored `pid` as a member. */
  async waitForTracked({ pid }) {
    if (!this.strategy.hasDaemon) return;
    const { environment } = this;
    await waitUntil(async () => {
      await sendRequest(environment, { cmd: 'procs-list' });
      return isRecorded(environment, pid);
    }, `a record of ${pid}`);
  }

  createName(prefix) {
    return `${prefix}${++this.#nameCount}`;
  }

  /** Describes a test-process without starting it: `line` is its command line. `as` renames the executable. */
  createFixtureProcess(mode, { argument = '', as } = {}) {
    const file = join(this.environment.createDirectory('fixture-state'), this.createName(mode));
    const program = as
      ? join(this.environment.createDirectory(this.createName('bin')), as)
      : getFixtureBinary('test-process');
    if (as) copyFileSync(getFixtureBinary('test-process'), program);
    const read = (suffix) => existsSync(file + suffix) && readFileSync(file + suffix, 'utf8');
    const fixtureProcess = {
      mode,
      file,
      line: `${shellQuote(program)} ${mode} ${shellQuote(file)} ${argument}`,
      read,
      waitForValue: async (suffix) => Number(await waitUntil(() => read(suffix), `${file}${suffix}`)),
      waitUntilReady: async () => Object.assign(fixtureProcess, { pid: await fixtureProcess.waitForValue('') }),
      isRunning: () => spawnSync(getFixtureBinary('check-lock'), [`${file}.lock`]).status !== 0,
    };
    // This mode hides its cwd, so `environment.close()` would not find it.
    if (mode === 'undumpable')
      this.environment.onClose(
        () => fixtureProcess.pid && fixtureProcess.isRunning() && process.kill(fixtureProcess.pid, 'SIGKILL'),
      );
    return fixtureProcess;
  }

  /** Makes `agent` start a test-process, as an orphan unless `attached`. `via` is a command prefix. */
  async startProcess(agent, mode = 'idle', { via = 'setsid', attached, ...options } = {}) {
    const fixtureProcess = this.createFixtureProcess(mode, options);
    await (attached ? agent.attach : agent.leak)(`${via} ${fixtureProcess.line}`);
    return fixtureProcess.waitUntilReady();
  }

  /** `target` is a fixture process, a pid, or any object with `isRunning()`. */
  expectTerminated(target) {
    this.leaks.push(toWatchedProcess(target));
    return target;
  }

  /** Like `expectTerminated`. `target.isWorking()`, if defined, must also succeed after the reap. */
  expectAlive(target) {
    this.survivors.push(toWatchedProcess(target));
    return target;
  }

  /** `isComplete` may be asynchronous. It is called once, after the leaks have ended; an exception counts as false. */
  expectOutput(name, isComplete) {
    this.outputs.push({ name, isComplete });
  }

  async startLeak(...args) {
    return this.expectTerminated(await this.startProcess(...args));
  }

  async startSurvivor(...args) {
    return this.expectAlive(await this.startProcess(...args));
  }

  /** Waits up to `timeoutMs` for the leaks to exit, because not every strategy reports completion. */
  async collectResults(timeoutMs) {
    await waitUntil(() => !this.leaks.some((leak) => leak.isRunning()), 'the leaks', timeoutMs).catch(() => {});
    if (this.survivors.length > 0) await sleep(INDIRECT_EXIT_DELAY_MS);
    // The kill guard refuses a process whose cwd is outside the test root. In real use that signal is delivered.
    const refusedPids = new Set(readLog(this.environment, 'procs-kill-guard').map(({ pid }) => pid));
    const hasSurvived = async (survivor) =>
      !refusedPids.has(survivor.pid) && (await (survivor.isWorking?.() ?? true)) && survivor.isRunning();
    const killed = await listFailures(this.survivors, hasSurvived);
    const lost = await listFailures(this.outputs, (output) => output.isComplete());
    const name = ({ mode, pid }) => `${mode ?? 'process'} ${pid ?? ''}`.trim();
    return {
      leaks: this.leaks.length,
      survivors: this.survivors.length,
      missed: this.leaks.filter((leak) => leak.isRunning()).map(name),
      killed: killed.map(name),
      outputs: this.outputs.length,
      lost: lost.map((output) => output.name),
    };
  }
}

/** The items for which `check` returns false or throws. */
async function listFailures(items, check) {
  const results = await Promise.allSettled(items.map(async (item) => check(item)));
  return items.filter((_, index) => !results[index].value);
}

const toWatchedProcess = (target) =>
  typeof target === 'number' ? { pid: target, isRunning: () => isAlive(target) } : target;
