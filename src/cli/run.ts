import type { Command } from 'commander';
import { formatExamples, parseDurationArgument, parseGrace } from './arguments.ts';
import { type RunFlags, runAndExit } from './run-command.ts';

export function registerCommand(program: Command): void {
  program
    .command('run')
    .summary('run a command, and stop whatever it leaves running')
    .description(
      "Runs a command as a worker and reaps what it leaves. Needs no daemon. Exits with the command's status.",
    )
    .usage('[options] -- CMD...')
    .argument('<CMD...>', 'the command and its arguments')
    .option('--grace <duration>', 'time from SIGTERM to SIGKILL (default: 10s, or the config)', parseGrace)
    .option('--timeout <duration>', 'stop the command after this long, and exit with 124', parseDurationArgument)
    .option('--fail-on-leak', 'exit with 1 if the command succeeded but left something running for 1s')
    .option('--report <file>', "write the reap's JSON there")
    .option('--dry-run', 'say what was left, and stop none of it')
    .passThroughOptions()
    .addHelpText(
      'after',
      formatExamples('gleaner run -- npm test', 'gleaner run --timeout 10m --fail-on-leak -- make check'),
    )
    .action(([command = '', ...args]: string[], flags: RunFlags) => runAndExit({ ...flags, command, args }));
}
