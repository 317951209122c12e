// Defines and evaluates the performance targets. A target with missing measurements computes to NaN and is omitted.
import { formatNumber } from '../../src/bench/format-number.ts';
import { computePercentiles } from '../../src/bench/sample.ts';
import { PEERS } from './benchmarks/readers.mjs';
import { MAIN_CONFIGURATION, matchesConfiguration, SMALL_SIZE } from './plan.mjs';

export const getCpuMs = (timing) => timing?.cpuMs.median ?? Number.NaN;
export const getWallMs = (timing) => timing?.wallMs.median ?? Number.NaN;

const getFastestPeerTime = (measurements, time) =>
  Math.min(...PEERS.map((name) => time(measurements[name])).filter(Number.isFinite));
const formatMs = (value) => `${formatNumber(value)} ms`;

/** `value` is `numerator / denominator`. */
const createRatio = (numerator, denominator) => ({
  value: numerator / denominator,
  unit: '×',
  details: `${formatMs(numerator)} / ${formatMs(denominator)}`,
});
const createQuantity = (value, unit, details = '') => ({ value, unit, details });

const computeMedian = (lifecycles, compute) => computePercentiles(lifecycles.map(compute)).median;

/** Uses each phase's median over `lifecycles`: blocks caused by the service recur, whereas system stalls do not. */
function getMedianLongestBlock({ lifecycles = [] }, clock) {
  const names = Object.keys(lifecycles[0]?.blocks ?? {});
  const phases = names.map((phase) => [phase, computeMedian(lifecycles, ({ blocks }) => blocks[phase][clock])]);
  const details = phases.map(([phase, time]) => `${phase} ${formatNumber(time)}`).join(', ');
  return createQuantity(Math.max(...phases.map(([, time]) => time)), ' ms', details);
}

function getMaxBlock({ lifecycles = [] }) {
  const getMaxWallMs = (compute) => Math.max(...lifecycles.flatMap(compute).map(({ wallMs }) => wallMs));
  const [embedding, idle] = [
    getMaxWallMs(({ blocks }) => Object.values(blocks)),
    getMaxWallMs(({ idleBaseline }) => idleBaseline),
  ];
  return createQuantity(embedding, ' ms', `an idle Node beside it: ${formatMs(idle)}`);
}

const createStartUpTarget = (name, label, max) => ({
  label: `${label}, over \`node -e 0\` (wall)`,
  max,
  compute: ({ startUp }) => createRatio(startUp?.[name], startUp?.node),
});

/** Targets relative to the cost of a full table read apply only from the main configuration's size upward. */
const isLarge = ({ size }) => size >= MAIN_CONFIGURATION.size;
const isIdle = ({ backgroundLoad }) => backgroundLoad === 'idle';

/** `compute` takes the measurements and those at `SMALL_SIZE`. If `applies` is false, the value gets no verdict. */
export const TARGETS = [
  {
    column: 'ps / tick',
    label: '`ps` tick over a tick with nothing new (CPU)',
    min: 2000,
    applies: isLarge,
    compute: (data) => createRatio(getCpuMs(data.ps), getCpuMs(data.tick)),
  },
  {
    column: 'ps / tick, 100 new',
    label: '`ps` tick over a tick with 100 new (CPU)',
    min: 150,
    applies: isLarge,
    compute: (data) => createRatio(getCpuMs(data.ps), getCpuMs(data.tickChurn)),
  },
  {
    label: 'fastest peer over a tick with 100 new (CPU)',
    min: 40,
    applies: isLarge,
    compute: (data) => createRatio(getFastestPeerTime(data, getCpuMs), getCpuMs(data.tickChurn)),
  },
  {
    label: 'tick with nothing new, over the same at 1,000 (CPU)',
    max: 1.3,
    compute: (data, smallData) => createRatio(getCpuMs(data.tick), getCpuMs(smallData?.tick)),
  },
  {
    label: 'tick with 100 new, over the same at 1,000 (CPU)',
    max: 1.3,
    compute: (data, smallData) => createRatio(getCpuMs(data.tickChurn), getCpuMs(smallData?.tickChurn)),
  },
  {
    label: 'fastest peer over `readTable()` (wall)',
    min: 2,
    applies: (configuration) => isIdle(configuration) && isLarge(configuration),
    compute: (data) => createRatio(getFastestPeerTime(data, getWallMs), getWallMs(data.readTable)),
  },
  {
    column: 'readTable / floor',
    label: '`readTable()` over the C floor (CPU)',
    max: 1.25,
    applies: isLarge,
    compute: (data) => createRatio(getCpuMs(data.readTable), data.statBaseline),
  },
  {
    label: '`ps` tick over owner killed → first SIGTERM',
    min: 20,
    applies: (configuration) => isLarge(configuration) && configuration.backgroundLoad !== 'load',
    compute: (data) => createRatio(getCpuMs(data.ps), data.firstTerm?.median),
  },
  {
    column: 'first SIGTERM',
    label: 'owner killed → first SIGTERM',
    max: 300,
    applies: ({ backgroundLoad }) => backgroundLoad === 'load',
    compute: (data) =>
      createQuantity(data.firstTerm?.median, ' ms', `all gone after ${formatMs(data.allExited?.median)}`),
  },
  {
    column: 'lsof / holders',
    label: '`lsof` over `holders()` (CPU)',
    min: 25,
    applies: isLarge,
    compute: (data) => createRatio(getCpuMs(data.lsof), getCpuMs(data.holders)),
  },
  createStartUpTarget('guard', '`guard` on a harmless line', 1.3),
  createStartUpTarget('hookClaude', '`hook claude` on a harmless line', 1.3),
  createStartUpTarget('hookCodex', '`hook codex` on a harmless line', 1.3),
  createStartUpTarget('runWithoutDaemon', '`run -- true` with no daemon', 2),
  createStartUpTarget('run', '`run -- true` with a daemon', 2),
  createStartUpTarget('runConfigured', '`run -- true` with a config file', 2),
  {
    label: '`sweep` of 1,000 scratchpads over a `ps` tick (wall)',
    max: 1,
    applies: isLarge,
    compute: (data) => createRatio(getWallMs(data.sweep), getWallMs(data.ps)),
  },
  {
    label: '`ps` tick over slot freed → next command starts',
    min: 20,
    applies: (configuration) => isLarge(configuration) && configuration.backgroundLoad !== 'load',
    compute: (data) => createRatio(getCpuMs(data.ps), data.slotHandoff?.median),
  },
  {
    label: 'tick with a lease and 5 waiters, over one with none (CPU)',
    max: 1.3,
    compute: (data) => createQuantity(data.slotTickRatio, '×'),
  },
  {
    label: 'watch sample of 100 agents over a `ps` tick (CPU)',
    max: 1,
    compute: (data) => createRatio(data.watchSample, getCpuMs(data.ps)),
  },
  { label: 'idle daemon, share of a core', max: 0.1, compute: (data) => createQuantity(data.idlePercent, '%') },
  { label: 'idle daemon, memory over an idle Node', max: 25, compute: (data) => createQuantity(data.idleMb, ' MB') },
  { label: 'daemon in a storm, share of a core', max: 2, compute: (data) => createQuantity(data.stormPercent, '%') },
  {
    label: 'embedded, longest block (wall)',
    max: 5,
    applies: isIdle,
    compute: (data) => getMedianLongestBlock(data, 'wallMs'),
  },
  { label: 'embedded, longest block of all lives (wall)', applies: () => false, compute: getMaxBlock },
  {
    column: 'longest block (CPU)',
    label: 'embedded, longest block (CPU)',
    max: 5,
    compute: (data) => getMedianLongestBlock(data, 'cpuMs'),
  },
];

/** Returns a row for each target that has measurements. `verdict` is empty if the target does not apply. */
export function evaluateTargets({ configuration, measurements }, results) {
  const smallResult =
    configuration.size > SMALL_SIZE &&
    results.find((result) => matchesConfiguration(result.configuration, { ...configuration, size: SMALL_SIZE }));
  return TARGETS.flatMap(({ label, column, min, max, applies = () => true, compute }) => {
    const { value, unit, details } = compute(measurements, smallResult?.measurements);
    if (!Number.isFinite(value)) return [];
    const row = { label, column, formattedValue: formatNumber(value) + unit, details, target: '', verdict: '' };
    if (!applies(configuration)) return row;
    const isMet = min ? value >= min : value <= max;
    return {
      ...row,
      target: `${min ? '≥' : '≤'} ${formatNumber(min ?? max)}${unit}`,
      verdict: isMet ? 'held' : 'missed',
    };
  });
}
