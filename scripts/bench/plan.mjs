// Defines the configurations of a run and the benchmarks of each configuration.
import { BENCHMARKS } from './benchmarks/index.mjs';
import { TOPOLOGIES } from './topologies.mjs';

const ALL_BENCHMARKS = Object.keys(BENCHMARKS);
const listBenchmarksExcept = (...names) => ALL_BENCHMARKS.filter((name) => !names.includes(name));

/** The configuration for which the targets are specified. */
export const MAIN_CONFIGURATION = { size: 10_000, owners: 20, backgroundLoad: 'idle', topology: 'plain' };
export const SMALL_SIZE = 1000;

export const matchesConfiguration = (configuration, expected) =>
  Object.keys(MAIN_CONFIGURATION).every((key) => configuration[key] === expected[key]);

export const TARGET_CONFIGURATIONS = [
  { ...MAIN_CONFIGURATION, size: SMALL_SIZE, benchmarks: ['tick', 'table', 'peers', 'watch'] },
  { ...MAIN_CONFIGURATION, benchmarks: listBenchmarksExcept('watch') },
];

const LOAD_SENSITIVE_BENCHMARKS = ['tick', 'table', 'holders', 'death', 'embedded'];

const listConfigurationsForSize = (size, benchmarks, manyOwnerBenchmarks = []) => [
  { ...MAIN_CONFIGURATION, size, benchmarks },
  { ...MAIN_CONFIGURATION, size, owners: 200, benchmarks: [...LOAD_SENSITIVE_BENCHMARKS, ...manyOwnerBenchmarks] },
  {
    ...MAIN_CONFIGURATION,
    size,
    backgroundLoad: 'load',
    benchmarks: [...LOAD_SENSITIVE_BENCHMARKS, ...(size === MAIN_CONFIGURATION.size ? ['start-up'] : [])],
  },
  {
    ...MAIN_CONFIGURATION,
    size,
    backgroundLoad: 'storm',
    benchmarks: [...LOAD_SENSITIVE_BENCHMARKS, 'idle', ...(size === MAIN_CONFIGURATION.size ? ['start-up'] : [])],
  },
];

/** The `idle` benchmark takes over a minute, so most configurations omit it. */
export const ALL_CONFIGURATIONS = [
  ...listConfigurationsForSize(SMALL_SIZE, listBenchmarksExcept('idle', 'slot', 'sweep')),
  ...listConfigurationsForSize(MAIN_CONFIGURATION.size, listBenchmarksExcept('watch'), ['commands']),
  ...listConfigurationsForSize(25_000, listBenchmarksExcept('watch', 'idle', 'slot'), ['idle']),
  ...Object.keys(TOPOLOGIES)
    .filter(
      (topology) =>
        topology !== MAIN_CONFIGURATION.topology && (!TOPOLOGIES[topology].needsRoot || process.geteuid() === 0),
    )
    .map((topology) => ({
      ...MAIN_CONFIGURATION,
      topology,
      benchmarks: ['tick', 'table', 'death', 'commands', 'embedded'],
    })),
];

/** Returns the Cartesian product of the flag values. An omitted flag defaults to `MAIN_CONFIGURATION`. */
export function selectConfigurations({
  sizes,
  owners,
  strains: backgroundLoads,
  shapes: topologies,
  parts: selected = ALL_BENCHMARKS,
}) {
  const choices = {
    topology: topologies,
    size: sizes?.toSorted((left, right) => left - right),
    owners,
    backgroundLoad: backgroundLoads,
  };
  return Object.entries(choices).reduce(
    (configurations, [key, values = [MAIN_CONFIGURATION[key]]]) =>
      configurations.flatMap((configuration) => values.map((value) => ({ ...configuration, [key]: value }))),
    [{ benchmarks: ALL_BENCHMARKS.filter((benchmark) => selected.includes(benchmark)) }],
  );
}

export function formatLabel({ size, owners, backgroundLoad, topology }) {
  const backgroundLoads = { load: 'load 30', storm: '2,000 forks a second' };
  const labels = [
    `${size.toLocaleString('en-US')} processes`,
    `${owners} owners`,
    backgroundLoads[backgroundLoad],
    TOPOLOGIES[topology].label,
  ];
  return labels.filter(Boolean).join(', ');
}
