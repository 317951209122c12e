import { constants } from 'node:os';
import { type Command, InvalidArgumentError } from 'commander';
import type { BenchReport, BenchResult, StepRunner, WorkloadSize } from '../bench/bench.ts';
import { formatNumber } from '../bench/format-number.ts';
import type { PidComparison } from '../bench/tick.ts';
import { GleanerError } from '../common/errors.ts';
import { formatColumns, formatCount, formatProcessCount, toPrintable } from '../common/text.ts';
import { createIntegerParser, formatExamples, parseDurationArgument } from './arguments.ts';
import { EXIT, print, printJson, printMessage } from './output.ts';

type Flags = Partial<WorkloadSize> & { time?: number; json?: boolean };

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

function parseSamplingTime(text: string): number {
  if (parseDurationArgument(text) > 600_000) throw new InvalidArgumentError('Expected at most 10m.');
  return parseDurationArgument(text);
}

function getWorkloadSize({ processes = 0, owners, churn = Math.min(100, processes), load = 0 }: Flags): WorkloadSize {
  owners ??= Math.max(1, Math.min(20, processes));
  if (processes > 0 && owners > processes)
    throw new GleanerError('usage', `--owners ${owners} is more than --processes ${processes}, which includes them`);
  return { processes, owners, churn, load };
}

const listMismatchedPids = ({ missedByGleaner, missedByBaseline }: PidComparison) => [
  ...missedByGleaner,
  ...missedByBaseline,
];

function formatReport({ host, crowd, results, checks, skipped }: BenchReport): string[] {
  const labels: Record<BenchResult['name'], string> = {
    tick: 'tick',
    'tick-churn': `tick, ${crowd.churn} new`,
    'read-table': 'whole table',
    ps: 'ps, parsed',
    holders: 'holders of a directory',
    lsof: 'lsof, parsed',
  };
  const rows = results.map(({ name, cpuMs, wallMs, samples, baseline, ratio = 0 }) => [
    labels[name],
    ...[cpuMs.median, cpuMs.p99, wallMs.median, wallMs.p99].map(formatNumber),
    String(samples),
    baseline ? `${formatNumber(Math.max(ratio, 1 / ratio))}× ${ratio < 1 ? 'more' : 'less'} than ${baseline}` : '',
  ]);
  const verdicts = Object.entries(checks).map(([baseline, check]) =>
    listMismatchedPids(check).length === 0
      ? `Gleaner and ${baseline} saw the same ${formatProcessCount(check.compared)}.`
      : `Gleaner and ${baseline} differ, so their ratios mean little: only one saw pid ${listMismatchedPids(check).slice(0, 10).join(', ')}.`,
  );
  const load = crowd.load > 0 ? `, ${formatCount(crowd.load, 'busy loop')}` : '';
  return [
    `${formatProcessCount(host.processes)}, ${formatCount(crowd.owners, 'owner')}${load}. Times are milliseconds.`,
    toPrintable(`${host.cores} × ${host.cpu}, ${host.platform} ${host.release}, Node ${host.node}`),
    '',
    ...formatColumns([['', 'CPU MEDIAN', 'CPU P99', 'WALL MEDIAN', 'WALL P99', 'SAMPLES', 'CPU RATIO'], ...rows]),
    '',
    ...verdicts,
    ...skipped.map((reason) => `No baseline: ${reason}.`),
  ];
}

const runStep: StepRunner = (description, work) => {
  printMessage(description);
  return work();
};

async function runBenchCommand(flags: Flags): Promise<void> {
  const size = getWorkloadSize(flags);
  const { runBenchmark } = await import('../bench/bench.ts');
  const interruption = new AbortController();
  for (const name of SIGNALS) process.once(name, () => interruption.abort(128 + constants.signals[name]));
  try {
    const report = await runBenchmark(size, { budgetMs: flags.time ?? 1500, abort: interruption.signal }, runStep);
    if (flags.json) printJson(report);
    else print(...formatReport(report));
    if (Object.values(report.checks).flatMap(listMismatchedPids).length > 0) process.exitCode = EXIT.unknown;
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    process.exitCode = interruption.signal.reason;
  }
}

export function registerCommand(program: Command): void {
  program
    .command('bench')
    .summary('measure what a tick costs on this host')
    .description(
      "Times the service's tick beside ps and lsof, on the host as it is or with a crowd of processes of its own. " +
        'It signals nothing, and leaves nothing behind.',
    )
    .option('--processes <count>', 'add that many sleeping processes', createIntegerParser(0, 100_000))
    .option(
      '--owners <count>',
      'how many of them are owners (default: 20, or 1 with no crowd)',
      createIntegerParser(1, 1000),
    )
    .option(
      '--churn <count>',
      'new processes at each tick (default: 100, or 0 with no crowd)',
      createIntegerParser(0, 5000),
    )
    .option('--load <count>', 'add that many busy loops', createIntegerParser(0, 256))
    .option('--time <duration>', 'how long to sample each row (default: 1.5s)', parseSamplingTime)
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      formatExamples('gleaner bench', 'gleaner bench --processes 10000 --owners 20 --churn 100 --load 30'),
    )
    .action(runBenchCommand);
}
