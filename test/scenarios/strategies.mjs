// The cleanup strategies that the scenarios compare.
import { readFileSync } from 'node:fs';

import treeKill from 'tree-kill';
import {
  createAgentDriver,
  killChild,
  readLog,
  readStoredOwners,
  sendRequest,
  startDaemon,
  waitForReap,
  writeConfig,
} from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { CLI_PATH, getFixtureBinary } from '../support/fixtures.mjs';
import { getCurrentCgroup } from './test-cgroup.mjs';

/** The command line is `launcher`, then `wrapper`, then the agent. */
async function launchAgent({ environment }, { cwd, env, launcher = [] }, wrapper = []) {
  const [command, ...args] = [...launcher, ...wrapper, getFixtureBinary('agent')];
  const agent = createAgentDriver(environment.spawn(command, args, { cwd, env, detached: true }));
  const pid = Number(await agent.sh('echo $PPID'));
  return { ...agent, cwd, pid };
}

const trySignal = (pid, name) => {
  try {
    process.kill(pid, name);
  } catch {
    // The process has already exited.
  }
};

const daemon = {
  title: 'Gleaner: daemon',
  isGleaner: true,
  hasDaemon: true,
  async open(scenario, config, options) {
    scenario.daemon = await startDaemon(scenario.environment, { tick: '50ms', ...config }, options);
    scenario.restart = async (overrides, whileStopped) => {
      await killChild(scenario.daemon);
      await whileStopped?.();
      scenario.daemon = await startDaemon(scenario.environment, undefined, { ...options, ...overrides });
    };
  },
  async startWorker(scenario, { id = scenario.createName('w'), env, ...options }) {
    const agent = await launchAgent(scenario, { ...options, env: { STRAW_BOSS_OWNER: id, ...env } });
    const reply = await sendRequest(scenario.environment, { cmd: 'procs-hello', id, pid: agent.pid, cwd: agent.cwd });
    if (!reply.ok) throw new Error(reply.error);
    return { ...agent, id };
  },
  async endWorker({ environment }, worker) {
    trySignal(worker.pid, 'SIGKILL');
    await waitForReap(environment, worker.id);
  },
};

const cgroup = {
  ...daemon,
  title: 'Gleaner: daemon with cgroups',
  isExact: true,
  needsCgroup: true,
  async open(scenario, config, options) {
    await daemon.open(scenario, { ...config, cgroups: getCurrentCgroup() }, options);
  },
  async startWorker(scenario, options) {
    const worker = await daemon.startWorker(scenario, options);
    if (!readFileSync(`/proc/${worker.pid}/cgroup`, 'utf8').includes(`/gleaner-${worker.pid}-`)) {
      throw new Error(`not contained: ${JSON.stringify(readLog(scenario.environment, 'procs-no-cgroup'))}`);
    }
    return worker;
  },
};

const run = {
  title: 'Gleaner: `run`, no daemon',
  isGleaner: true,
  isExact: process.platform === 'linux',
  open(scenario, config, options) {
    writeConfig(scenario.environment, config);
    scenario.reaperEnv = options.env;
  },
  async startWorker(scenario, options) {
    const env = { ...scenario.reaperEnv, ...options.env };
    const agent = await launchAgent(scenario, { ...options, env }, [process.execPath, CLI_PATH, 'run', '--']);
    const id = await agent.sh('echo $STRAW_BOSS_OWNER');
    return { ...agent, id, wrapper: Number(id.slice('run-'.length)) };
  },
  async endWorker(_, worker) {
    trySignal(worker.pid, 'SIGKILL');
    await waitForExit(worker.wrapper);
  },
};

const runWithDaemon = {
  ...run,
  title: 'Gleaner: `run` with a daemon',
  hasDaemon: true,
  open: daemon.open,
  async startWorker(scenario, options) {
    const worker = await run.startWorker(scenario, options);
    await waitUntil(() => readStoredOwners(scenario.environment).some(({ ids }) => ids.includes(worker.id)));
    return worker;
  },
};

/** A baseline cannot detect a worker's exit, so it gets the best case: it terminates the worker itself. */
const createBaselineStrategy = (title, send) => ({
  title,
  open() {},
  startWorker: (scenario, { id = scenario.createName('w'), ...options }) =>
    launchAgent(scenario, options).then((agent) => ({ ...agent, id })),
  async endWorker(scenario, { pid }) {
    const pgid = Number(readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ').at(-1).split(' ')[2]);
    await send({ pid, pgid }, 'SIGTERM');
    await waitUntil(() => !scenario.leaks.some((leak) => leak.isRunning()), 'the grace period', 2500).catch(() => {});
    await send({ pid, pgid }, 'SIGKILL');
  },
});

export const STRATEGIES = {
  daemon,
  cgroup,
  run,
  runWithDaemon,
  group: createBaselineStrategy('process-group kill', ({ pgid }, name) => trySignal(-pgid, name)),
  tree: createBaselineStrategy(
    'tree-kill',
    ({ pid }, name) => isAlive(pid) && new Promise((done) => treeKill(pid, name, done)),
  ),
};
