// Measures full process table reads by Gleaner, by other libraries and by the syscall baselines.

import { computePercentiles } from '../../../src/bench/sample.ts';
import { runHelper } from '../environment.mjs';
import { resolveRepositoryPath } from '../paths.mjs';

/** Sorted by speed, fastest first. */
export const PEERS = ['@stroncium/procfs', 'pidtree', 'ps-list', 'systeminformation'];

/** Allowed relative difference from the expected process count, because the table changes between reads. */
const TOLERANCE = 0.1;

async function timeReader({ environment, workload, budgetMs }, name, { minSamples = 3, warmUpCount = 0, home } = {}) {
  const args = [name, JSON.stringify({ budgetMs, minSamples, warmUpCount }), workload.owners[0].cwd];
  return JSON.parse(
    await environment.runNode([...environment.nodeFlags, resolveRepositoryPath('scripts/bench/reader.mjs'), ...args], {
      home,
    }),
  );
}

/** Measures each baseline in `names` that is missing for this size, always without background load. */
export async function ensureBaselines(context, names, minSamples = 3) {
  const { measurements, recordMeasurements } = context;
  for (const name of names.filter((candidate) => !measurements[candidate])) {
    const timing = await timeReader(context, name, { minSamples });
    if (name !== 'lsof') checkProcessCount(name, timing, measurements.processes);
    recordMeasurements({ [name]: timing });
  }
}

function checkProcessCount(name, { processCount }, processes) {
  if (processCount < processes * (1 - TOLERANCE) - 10)
    throw new Error(`${name} saw ${processCount} of ${processes} processes`);
}

const measureSyscallBaseline = (file) =>
  computePercentiles(Array.from({ length: 5 }, () => runHelper('read-all', file))).median;

export const measurePeers = (context) => ensureBaselines(context, PEERS, 1);

export async function measureReadTable(context) {
  await ensureBaselines(context, [PEERS[0]]);
  await context.withBackgroundLoad(async () => {
    const readTable = await timeReader(context, 'readTable');
    checkProcessCount('readTable', readTable, context.measurements.processes);
    context.recordMeasurements({ readTable, statBaseline: measureSyscallBaseline('stat') });
  });
}

export async function measureHolders(context) {
  const { environment, measurements, recordMeasurements, withBackgroundLoad } = context;
  await ensureBaselines(context, ['lsof'], 2);
  recordMeasurements({ cwdBaseline: measureSyscallBaseline('cwd') });
  await environment.withDaemon(async ({ home }) => {
    // The first call loads code.
    recordMeasurements({
      holders: await withBackgroundLoad(() => timeReader(context, 'holders', { warmUpCount: 1, home })),
    });
  });
  if (measurements.holders.processCount === 0) throw new Error('holders() returned no processes');
}
