import { writeFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { describeHost } from '../../src/bench/bench.ts';
import { createIntegerParser, parseDurationArgument } from '../../src/cli/arguments.ts';
import { BACKGROUND_LOADS } from './background-loads.mjs';
import { BENCHMARKS } from './benchmarks/index.mjs';
import { resolveRepositoryPath } from './paths.mjs';
import { ALL_CONFIGURATIONS, formatLabel, selectConfigurations, TARGET_CONFIGURATIONS } from './plan.mjs';
import { runConfigurations } from './run.mjs';
import { createCommandTable, createMissTable, createReaderTable, createTargetTable, printTable } from './tables.mjs';
import { TOPOLOGIES } from './topologies.mjs';
import { writePerformanceDocs } from './write-docs.mjs';

const SELECTION_FLAGS = ['sizes', 'owners', 'strains', 'shapes', 'parts'];

const createListParser = (parse) => (text) => text.split(',').map(parse);

const createListOption = (flag, table) =>
  new Option(`${flag} <list>`, Object.keys(table).join(',')).argParser(
    createListParser((name) => {
      if (Object.hasOwn(table, name)) return name;
      throw new InvalidArgumentError(`Expected some of ${Object.keys(table)}.`);
    }),
  );

const program = new Command('npm run bench --')
  .description(
    'Measures the targets at 10,000 processes and 20 owners. Lists choose other scenes, in every combination.',
  )
  .addOption(new Option('--all', 'every size, strain and shape').conflicts(SELECTION_FLAGS))
  .addOption(new Option('--write', 'rewrite docs/performance.md and its chart').conflicts(SELECTION_FLAGS))
  .option('--sizes <list>', 'processes on the host', createListParser(createIntegerParser(100, 100_000)))
  .option('--owners <list>', 'live owners', createListParser(createIntegerParser(1, 1000)))
  .addOption(createListOption('--strains', BACKGROUND_LOADS))
  .addOption(createListOption('--shapes', TOPOLOGIES))
  .addOption(createListOption('--parts', BENCHMARKS))
  .option('--time <duration>', 'how long to sample a figure', parseDurationArgument, 1000)
  .addOption(new Option('--profile <directory>', 'write CPU profiles there; they skew the figures').conflicts('write'))
  .addHelpText('after', '\nExample:\n  npm run bench -- --parts tick,death --sizes 1000,10000')
  .parse();
const flags = program.opts();

function reportResult(result, results) {
  console.log(`\n== ${formatLabel(result.configuration)} (${result.measurements.processes} seen)\n`);
  for (const table of [createReaderTable([result]), createCommandTable([result]), createTargetTable(result, results)])
    printTable(table);
  for (const failure of result.failures) console.log(`FAILED ${failure}\n`);
  writeFileSync(resolveRepositoryPath('.cache/bench/results.json'), JSON.stringify({ host: describeHost(), results }));
}

const hasSelection = SELECTION_FLAGS.some((name) => flags[name]);
const configurations = flags.all
  ? ALL_CONFIGURATIONS
  : hasSelection
    ? selectConfigurations(flags)
    : TARGET_CONFIGURATIONS;
if (configurations.some(({ topology }) => TOPOLOGIES[topology].needsRoot) && process.geteuid() !== 0)
  program.error('error: --shapes foreign requires root');
const nodeFlags = flags.profile ? ['--cpu-prof', `--cpu-prof-dir=${resolve(flags.profile)}`] : [];
const [load] = loadavg();

const results = await runConfigurations(configurations, { budgetMs: flags.time, nodeFlags }, reportResult).catch(
  (error) => program.error(`error: ${error.message}`),
);
const misses = createMissTable(results);
console.log(misses.length > 0 ? '== Missed\n' : 'No target was missed.');
printTable(misses);
if (flags.write) writePerformanceDocs(results, load);
// A missed target is a valid result. Only a measurement that could not be taken fails the run.
if (results.some(({ failures }) => failures.length > 0)) process.exitCode = 1;
