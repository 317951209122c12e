import { type Command, Option } from 'commander';
import { GleanerError } from '../common/errors.ts';
import { formatDuration } from '../common/units.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { formatExamples, parseDurationArgument, parsePid } from './arguments.ts';
import { print, printJson } from './output.ts';

async function runKeepCommand(pid: number, flags: { for?: number; release?: boolean; json?: boolean }): Promise<void> {
  if (!flags.release) await executeCommand('keep', { pid, durationMs: flags.for });
  else if (!(await executeCommand('release', { pid }))) throw new GleanerError('refused', `pid ${pid} is not kept`);

  const durationSuffix = flags.for === undefined ? '' : ` for ${formatDuration(flags.for)}`;
  if (flags.json) printJson({ pid, kept: !flags.release });
  else if (flags.release) print(`Released ${pid}.`);
  else print(`Keeping ${pid} and all below it${durationSuffix}. To undo: gleaner keep --release ${pid}`);
}

export function registerCommand(program: Command): void {
  program
    .command('keep')
    .summary('spare a process and what is below it')
    .description('Spares a process and what is below it from every reap. Needs no daemon.')
    .argument('<PID>', 'the process', parsePid)
    .option('--for <duration>', 'only for this long', parseDurationArgument)
    .addOption(new Option('--release', 'stop sparing it').conflicts('for'))
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner keep 4242 --for 2h', 'gleaner keep --release 4242'))
    .action(runKeepCommand);
}
