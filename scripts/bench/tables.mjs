// Formats results as rows of text, heading row first, for the terminal and for the documentation.

import { formatNumber } from '../../src/bench/format-number.ts';
import { formatColumns } from '../../src/common/text.ts';
import { PEERS } from './benchmarks/readers.mjs';
import { formatLabel } from './plan.mjs';
import { evaluateTargets, getCpuMs, getWallMs, TARGETS } from './targets.mjs';

export function printTable(table) {
  const plain = table.map((row) => row.map((text) => text.replaceAll('`', '')));
  if (table.length > 0) console.log(`${formatColumns(plain).join('\n')}\n`);
}

const formatCell = (value) => (Number.isFinite(value) ? formatNumber(value) : '');

/** Removes the rows and columns that contain no value. */
function removeEmptyCells([heading, ...rows]) {
  const nonEmptyRows = rows.filter((row) => row.slice(1).some(Boolean));
  const isColumnUsed = (_, index) => nonEmptyRows.some((row) => row[index]);
  return nonEmptyRows.length > 0 ? [heading, ...nonEmptyRows].map((row) => row.filter(isColumnUsed)) : [];
}

export const createTargetTable = (result, results) =>
  removeEmptyCells([
    ['work', 'figure', 'target', 'verdict', 'from'],
    ...evaluateTargets(result, results).map((row) => [
      row.label,
      row.formattedValue,
      row.target,
      row.verdict,
      row.details,
    ]),
  ]);

/** Maps each table reader's label to a function that extracts its CPU time from the measurements. */
export const READER_CPU_TIMES = {
  ...Object.fromEntries(PEERS.toReversed().map((name) => [name, (data) => getCpuMs(data[name])])),
  'ps, parsed': (data) => getCpuMs(data.ps),
  'Gleaner: readTable()': (data) => getCpuMs(data.readTable),
  'floor: every stat': (data) => data.statBaseline,
  'Gleaner: tick, 100 new': (data) => getCpuMs(data.tickChurn),
  'floor: stat and environ of 100': (data) => data.newProcessBaseline,
  'Gleaner: tick, nothing new': (data) => getCpuMs(data.tick),
  'floor: a timer wakes Node': (data) => getCpuMs(data.timerBaseline),
  'lsof, parsed': (data) => getCpuMs(data.lsof),
  'Gleaner: holders()': (data) => getCpuMs(data.holders),
  'floor: every cwd': (data) => data.cwdBaseline,
};

const formatHeading = ({ configuration }) => formatLabel(configuration).replace(', 20 owners', '');

export const createReaderTable = (results) =>
  removeEmptyCells([
    ['CPU ms', ...results.map(formatHeading)],
    ...Object.entries(READER_CPU_TIMES).map(([name, compute]) => [
      name,
      ...results.map(({ measurements }) => formatCell(compute(measurements))),
    ]),
  ]);

export function createCommandTable(results) {
  const commandLines = new Set(results.flatMap(({ measurements }) => Object.keys(measurements.commands ?? {})));
  const createRow = (commandLine) => [
    `\`${commandLine}\``,
    ...results.map(({ measurements }) => formatCell(getWallMs(measurements.commands?.[commandLine]))),
  ];
  return removeEmptyCells([['wall ms', ...results.map(formatHeading)], ...[...commandLines].map(createRow)]);
}

export function createConfigurationTable(results) {
  const names = TARGETS.map(({ column }) => column).filter(Boolean);
  const createRow = (result) => {
    const rows = evaluateTargets(result, results);
    const cells = names.map((name) => rows.find(({ column }) => column === name)?.formattedValue ?? '');
    return [
      formatHeading(result),
      formatCell(getCpuMs(result.measurements.tick)),
      formatCell(getCpuMs(result.measurements.tickChurn)),
      ...cells,
    ];
  };
  return removeEmptyCells([['scene', 'tick, CPU ms', 'with 100 new', ...names], ...results.map(createRow)]);
}

export function createMissTable(results) {
  const listMisses = (result) => [
    ...evaluateTargets(result, results)
      .filter(({ verdict }) => verdict === 'missed')
      .map((row) => [formatHeading(result), row.label, row.formattedValue, row.target]),
    ...result.failures.map((failure) => [formatHeading(result), failure.split(':')[0], 'failed', '']),
  ];
  return removeEmptyCells([['scene', 'work', 'figure', 'target'], ...results.flatMap(listMisses)]);
}
