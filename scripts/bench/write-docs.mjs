// Rewrites the chart and the generated sections of docs/performance.md.
import { readFileSync, writeFileSync } from 'node:fs';
import { describeHost } from '../../src/bench/bench.ts';
import { drawChart } from './chart.mjs';
import { resolveRepositoryPath } from './paths.mjs';
import { MAIN_CONFIGURATION, matchesConfiguration } from './plan.mjs';
import {
  createCommandTable,
  createConfigurationTable,
  createMissTable,
  createReaderTable,
  createTargetTable,
} from './tables.mjs';

const DOCUMENT_PATH = resolveRepositoryPath('docs/performance.md');

export function formatMarkdownTable([heading, ...rows], fallback = 'Not measured in this run.') {
  if (!heading) return fallback;
  return [heading, heading.map(() => '---'), ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n');
}

export function writeSections(sections) {
  let document = readFileSync(DOCUMENT_PATH, 'utf8');
  for (const [name, text] of Object.entries(sections)) {
    const sectionPattern = new RegExp(`(<!-- ${name} -->)[^]*?(<!-- /${name} -->)`);
    if (!sectionPattern.test(document))
      throw new Error(`${DOCUMENT_PATH} lacks the markers <!-- ${name} --> and <!-- /${name} -->`);
    document = document.replace(sectionPattern, (_, open, close) => `${open}\n\n${text}\n\n${close}`);
  }
  writeFileSync(DOCUMENT_PATH, document);
}

/** `load` is the system load average before the run. */
export function formatProvenance(script, load) {
  const command = `npm run ${script} -- ${process.argv.slice(2).join(' ')}`;
  const { gleaner, node, release, arch, cpu, cores } = describeHost();
  return (
    `Measured with \`${command}\`: Gleaner ${gleaner}, Node ${node}, Linux ${release.split('-')[0]}, ` +
    `${cores} cores of ${cpu} (${arch}), at a load average of ${load.toFixed(1)} before the run.`
  );
}

export function writePerformanceDocs(results, load) {
  const bySize = results.filter(({ configuration }) =>
    matchesConfiguration(configuration, { ...MAIN_CONFIGURATION, size: configuration.size }),
  );
  const main = results.find(({ configuration }) => matchesConfiguration(configuration, MAIN_CONFIGURATION));
  // The watch's target is stated at 1,000 processes.
  const watch = createTargetTable(bySize[0], results).filter(([label]) => label.startsWith('watch'));
  writeSections({
    hardware: formatProvenance('bench', load),
    targets: formatMarkdownTable([
      ...createTargetTable(main, results),
      ...watch.map(([label, ...rest]) => [`${label}, at 1,000`, ...rest]),
    ]),
    misses: formatMarkdownTable(createMissTable(results), 'None: every target held in every scene of this run.'),
    readings: formatMarkdownTable(createReaderTable(bySize)),
    scenes: formatMarkdownTable(createConfigurationTable(results)),
    commands: formatMarkdownTable(createCommandTable(results)),
  });
  writeFileSync(resolveRepositoryPath('docs/tick-cost.svg'), drawChart(bySize));
}
