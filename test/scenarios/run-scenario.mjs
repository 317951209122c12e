// Runs one scenario with one strategy. If it needs a cgroup or a namespace, a child process runs this file.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { TestEnvironment } from '../support/environment.mjs';
import { describeMissingPrograms, prependProgramPath } from '../support/real-programs.mjs';
import { DATA_LOSS } from './data-loss.mjs';
import { LEAKS } from './leaks.mjs';
import { REAL_PROGRAMS } from './real-programs.mjs';
import { ScenarioContext } from './scenario-context.mjs';
import { SERVER_USAGE } from './server-usage.mjs';
import { STRATEGIES } from './strategies.mjs';
import { SURVIVORS } from './survivors.mjs';
import { AS_NOBODY, canCreateCgroups, canNobodyRead, captureOutput, runInTestCgroup } from './test-cgroup.mjs';
import { UNOWNED } from './unowned.mjs';
import { UNREADABLE } from './unreadable.mjs';

export const SCENARIOS = {
  ...LEAKS,
  ...SURVIVORS,
  ...UNOWNED,
  ...UNREADABLE,
  ...DATA_LOSS,
  ...REAL_PROGRAMS,
  ...SERVER_USAGE,
};

const scriptPath = fileURLToPath(import.meta.url);
const isRoot = process.getuid() === 0;
const succeeds = ([command, ...args]) => spawnSync(command, args, { stdio: 'ignore' }).status === 0;

export const PID_NAMESPACE_LAUNCHER = [
  'unshare',
  ...(isRoot ? [] : ['--user', '--map-current-user', '--keep-caps']),
  ...['--pid', '--fork', '--mount-proc', '--kill-child'],
];

const LOOPBACK_ONLY = ['--net', 'sh', '-c', 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', 'sh'];

/** The command prefix that a scenario runs under, if any. */
function getLauncher({ namespace, offline, unprivileged }) {
  if (offline) return [...PID_NAMESPACE_LAUNCHER, ...LOOPBACK_ONLY];
  if (namespace) return PID_NAMESPACE_LAUNCHER;
  return unprivileged && isRoot ? AS_NOBODY : undefined;
}

/** An `unprivileged` scenario does not apply to root if no unprivileged user can read the checkout. */
export function isApplicable(name, strategy) {
  const { modes, unprivileged } = SCENARIOS[name];
  return (modes?.includes(strategy) ?? true) && !(unprivileged && isRoot && !canNobodyRead(scriptPath));
}

/** The capability that the scenario `name` needs and this machine lacks, if any. */
export function findMissingCapability(name, strategy) {
  const { namespace, offline, tool, linux, programs = [] } = SCENARIOS[name];
  if (linux && process.platform !== 'linux') return 'Linux';
  if (STRATEGIES[strategy].needsCgroup && !canCreateCgroups()) return 'a writable cgroup';
  if (namespace && !succeeds([...PID_NAMESPACE_LAUNCHER, 'true'])) return 'a pid namespace';
  if (offline && !succeeds([...getLauncher({ offline }), 'true'])) return 'a network namespace';
  return tool && !succeeds(['sh', '-c', `command -v ${tool}`]) ? tool : describeMissingPrograms(programs);
}

async function runInThisProcess(name, strategyName) {
  const { config, getReaperOptions, run, needsExact, programs } = SCENARIOS[name];
  const strategy = STRATEGIES[strategyName];
  const environment = new TestEnvironment();
  if (programs) environment.env.PATH = prependProgramPath(environment.env.PATH);
  try {
    const scenario = new ScenarioContext(environment, strategy);
    await strategy.open(scenario, { grace: '500ms', ...config }, (await getReaperOptions?.(scenario)) ?? {});
    await run(scenario);
    return await scenario.collectResults(strategy.isGleaner && (strategy.isExact || !needsExact) ? 10_000 : 200);
  } finally {
    await environment.close();
  }
}

/** Resolves with the counts, and the names of the leaks `missed`, the survivors `killed` and the outputs `lost`. */
export async function runScenario(name, strategy) {
  const launcher = getLauncher(SCENARIOS[name]);
  const args = [scriptPath, name, strategy];
  if (STRATEGIES[strategy].needsCgroup) return JSON.parse(await runInTestCgroup(args, launcher));
  return launcher
    ? JSON.parse(await captureOutput([...launcher, process.execPath, ...args]))
    : runInThisProcess(name, strategy);
}

if (process.argv[1] === scriptPath) {
  console.log(JSON.stringify(await runInThisProcess(process.argv[2], process.argv[3])));
  process.exit(0);
}
