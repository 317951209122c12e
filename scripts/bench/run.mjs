// Runs configurations sequentially, each in a separate process.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { checkProcessCapacity } from '../../src/bench/resource-limits.ts';
import { getMembersPerOwner, Workload } from '../../src/bench/workload.ts';
import { readTable } from '../../src/process/table.ts';
import { PEERS } from './benchmarks/readers.mjs';
import { resolveRepositoryPath } from './paths.mjs';
import { formatLabel } from './plan.mjs';
import { TOPOLOGIES } from './topologies.mjs';

/** Number of processes that a benchmark may start in addition to the configuration's `size`. */
const HEADROOM = 1500;
const BASELINES = ['ps', 'lsof', ...PEERS];
/** Pads the environment to a typical size. */
const PADDING = 'x'.repeat(2000);

async function runConfiguration(configuration, options, workload) {
  const result = { configuration, measurements: options.measurements, failures: [] };
  const child = fork(
    resolveRepositoryPath('scripts/bench/configuration.mjs'),
    [JSON.stringify({ configuration, ...options })],
    {
      execArgv: options.nodeFlags,
      env: { PATH: process.env.PATH, TMPDIR: workload.root, PADDING },
    },
  );
  child.on('message', ({ startedBenchmark, measurements, failure }) => {
    if (startedBenchmark) process.stderr.write(` ${startedBenchmark}`);
    if (failure) result.failures.push(failure);
    Object.assign(result.measurements, measurements);
  });
  const [status, signal] = await once(child, 'exit');
  if (status !== 0) result.failures.push(`the configuration process exited with ${signal ?? status}`);
  return result;
}

/** Returns the number of unowned processes that `configurations` can share, to avoid restarting them for each. */
function getSharedProcessCount(configurations) {
  const countUnowned = ({ size, owners }) => size - owners * (getMembersPerOwner(size, owners) + 1);
  return configurations[0].topology === 'plain' ? Math.min(...configurations.map(countUnowned)) - 10 : 0;
}

/** Calls `onResult(result, results)` after each configuration. */
export async function runConfigurations(configurations, options, onResult) {
  const taskCounts = configurations.map(
    ({ size, topology }) => size + (TOPOLOGIES[topology].extraTasks ?? 0) + HEADROOM,
  );
  await checkProcessCapacity(Math.max(...taskCounts) - (await readTable()).length);
  const getGroupKey = ({ size, topology }) => `${size} ${topology}`;
  const results = [];
  for (const key of new Set(configurations.map(getGroupKey))) {
    const group = configurations.filter((configuration) => getGroupKey(configuration) === key);
    const workload = await Workload.open();
    await workload.addUnownedProcesses(getSharedProcessCount(group) - (await readTable()).length);
    let baselines = {};
    for (const configuration of group) {
      const startTime = performance.now();
      process.stderr.write(`${formatLabel(configuration)}:`);
      const result = await runConfiguration(configuration, { ...options, measurements: baselines }, workload);
      process.stderr.write(` (${Math.round((performance.now() - startTime) / 1000)} s)\n`);
      baselines = Object.fromEntries(Object.entries(result.measurements).filter(([name]) => BASELINES.includes(name)));
      results.push(result);
      onResult(result, results);
    }
    await workload.close();
  }
  return results;
}
