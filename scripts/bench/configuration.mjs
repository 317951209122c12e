// Measures one configuration in a separate process, to isolate JIT and heap state, and sends the results to the parent.
import { getMembersPerOwner } from '../../src/bench/workload.ts';
import { readTable } from '../../src/process/table.ts';
import { BACKGROUND_LOADS } from './background-loads.mjs';
import { BENCHMARKS } from './benchmarks/index.mjs';
import { BenchEnvironment } from './environment.mjs';
import { TOPOLOGIES } from './topologies.mjs';

process.on('disconnect', () => process.exit());

const { configuration, measurements, budgetMs, nodeFlags } = JSON.parse(process.argv[2]);
const topology = TOPOLOGIES[configuration.topology];
if (topology.environmentBytes) process.env.PADDING = 'x'.repeat(topology.environmentBytes);
const environment = await BenchEnvironment.open(nodeFlags);
const { workload } = environment;

const memberCount = getMembersPerOwner(configuration.size, configuration.owners);
for (let count = 0; count < configuration.owners; count++)
  workload.owners.push(await environment.startOwner(memberCount));
await topology.applyTopology?.(workload.owners[0]);
await workload.addUnownedProcesses(configuration.size - (await readTable()).length, topology.unownedOptions);

const context = {
  environment,
  workload,
  configuration,
  topology,
  budgetMs,
  measurements,
  recordMeasurements(newMeasurements) {
    Object.assign(measurements, newMeasurements);
    process.send({ measurements: newMeasurements });
  },
  churn: (count) => workload.replaceChurnProcesses(count, topology.unownedOptions),
  async withBackgroundLoad(work) {
    const stop = await BACKGROUND_LOADS[configuration.backgroundLoad](workload);
    try {
      return await work();
    } finally {
      await stop();
    }
  },
};

context.recordMeasurements({ processes: (await readTable()).length });
for (const benchmark of configuration.benchmarks) {
  process.send({ startedBenchmark: benchmark });
  await BENCHMARKS[benchmark](context).catch((error) => process.send({ failure: `${benchmark}: ${error.message}` }));
}
await workload.close();
process.disconnect();
