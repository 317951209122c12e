import type { Command } from 'commander';
import { readTable } from '../process/table.ts';
import { createIntegerParser, formatExamples, parseDurationArgument, parseGrace } from './arguments.ts';
import type { Flags } from './sweep-command.ts';

const appendValue = (value: string, previous: string[] = []): string[] => [...previous, value];

const parseTaskNumber = createIntegerParser(
  0,
  Number.POSITIVE_INFINITY,
  "the number that starts the name of the task's worktree",
);

function appendTaskId(text: string, previous?: string[]): string[] {
  parseTaskNumber(text.trim());
  return appendValue(text, previous);
}

/** Validated here, so that the error names the flag. The sweep takes the value as a string. */
const parseThreshold = (text: string): string => (text === 'disabled' ? text : `${parseDurationArgument(text)}ms`);

/** Starts to read the process table on the addon's threads while the sweep's modules load. */
async function startSweepCommand(flags: Flags): Promise<void> {
  const table = { began: performance.now(), rows: readTable() };
  // Prevent an unhandled rejection if invalid input ends the command before `rows` is awaited.
  table.rows.catch(() => {});
  await (await import('./sweep-command.ts')).runSweepCommand(flags, table);
}

export function registerCommand(program: Command): void {
  program
    .command('sweep')
    .summary('find, and with --reap stop, what unregistered agents left')
    .description(
      'Finds the leftovers of agents that never registered, and says of each why it would be stopped or kept.',
    )
    .option('--reap', 'stop them; without this it only reports')
    .option('--ended', 'include the orphans of ended sessions and of removed worktrees')
    .option('--dev-servers', 'include old detached dev servers')
    .option(
      '--min-age <duration>',
      "a scratchpad process's least age, and its session's least silence (default: 2h)",
      parseThreshold,
    )
    .option('--orphan-min-age <duration>', "a dev server's least age (default: 24h)", parseThreshold)
    .option('--done-grace <duration>', 'how long a finished task must be idle (default: 2h)', parseThreshold)
    .option('--blocked-idle <duration>', 'how long a waiting task must be idle (default: 24h)', parseThreshold)
    .option('--tasks <file>', "task state as JSON, in place of TaskYou's")
    .option('--task <id>', 'sweep only this task (repeatable)', appendTaskId)
    .option('--explicit', 'tear the named tasks down, whatever their state')
    .option('--claude-config-dir <dir>', "Claude Code's config directory (repeatable)", appendValue)
    .option('--tmp-base <dir>', 'the directory that holds claude-<uid> (repeatable)', appendValue)
    .option('--spotlight', 'tell Spotlight not to index the scratchpads')
    .option('--grace <duration>', 'time from SIGTERM to SIGKILL (default: 5s)', (text) => `${parseGrace(text)}ms`)
    .option('--log <file>', "log there, not to the instance's log")
    .option('--dry-run', 'only report, even with --reap')
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      formatExamples('gleaner sweep', 'gleaner sweep --reap --ended', 'gleaner sweep --reap --task 42 --explicit'),
    )
    .action(startSweepCommand);
}
