import type { Command } from 'commander';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { formatMetricLines } from '../service/metrics-text.ts';
import { formatExamples } from './arguments.ts';
import { print, printJson } from './output.ts';

async function runMetricsCommand({ json }: { json?: boolean }): Promise<void> {
  const reply = await executeCommand('metrics', {});
  if (json) printJson(reply);
  else print(...formatMetricLines(reply.metrics));
}

export function registerCommand(program: Command): void {
  program
    .command('metrics')
    .summary('print metrics for Prometheus')
    .description(
      'Prints owners, tick cost, reaps, survivors and incidents as Prometheus text. ' +
        'With no daemon, gleaner_up is 0 and the counters are left out.',
    )
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner metrics > gleaner.tmp && mv gleaner.tmp gleaner.prom'))
    .action(runMetricsCommand);
}
