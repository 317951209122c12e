import type { Command } from 'commander';
import { sleep } from '../common/async.ts';
import { formatStatus } from '../features/status/format.ts';
import type { Status } from '../features/status/status.ts';
import { resolveRun } from '../features/sweep/options.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { readConfig } from '../service/config.ts';
import { leaveRemovedDirectory, resolveInstancePaths } from '../service/paths.ts';
import { formatExamples, parseDurationArgument } from './arguments.ts';
import { print, printJson } from './output.ts';
import { skipOptimiser } from './v8-flags.ts';

const COMPACT_ROW_COUNT = 3;
const [HOME, CLEAR_LINE, CLEAR_BELOW] = ['\x1b[H', '\x1b[K', '\x1b[J'];
// Wrapping is disabled during a frame: a wrapped line would scroll the first lines off the screen.
const [WRAP_OFF, WRAP_ON] = ['\x1b[?7l', '\x1b[?7h'];

async function collectStatus(): Promise<Status> {
  const paths = resolveInstancePaths();
  const settings = await readConfig(paths);
  const run = await resolveRun({}, settings.sweep, leaveRemovedDirectory());
  return executeCommand('status', { run }, { paths, settings, onEngineOpened: skipOptimiser });
}

function printStatus(status: Status, json?: boolean): void {
  const { body, footer } = formatStatus(status);
  if (json) printJson(status);
  else print(...body, ...footer);
}

/** Restores the terminal's modes after each frame, so no cleanup is needed when a signal ends the process. */
function redrawStatus(status: Status): void {
  const { body: fullBody, footer } = formatStatus(status);
  const maxLines = Math.max(1, (process.stdout.rows || 24) - 1 - footer.length);
  const body = fullBody.length > maxLines ? formatStatus(status, COMPACT_ROW_COUNT).body.filter(Boolean) : fullBody;
  const visibleLines =
    body.length > maxLines ? [...body.slice(0, maxLines - 1), `... ${body.length - maxLines + 1} more lines`] : body;
  const frame = [...visibleLines, ...footer].map((line) => `${CLEAR_LINE}${line}\n`).join('');
  process.stdout.write(`${WRAP_OFF}${HOME}${frame}${CLEAR_BELOW}${WRAP_ON}`);
}

async function watchStatus(intervalMs: number, json?: boolean): Promise<void> {
  const stdoutClosed = new AbortController();
  process.stdout.on('error', () => stdoutClosed.abort());
  while (!stdoutClosed.signal.aborted) {
    const status = await collectStatus();
    if (process.stdout.isTTY && !json) {
      redrawStatus(status);
    } else {
      printStatus(status, json);
      if (!json) print('');
    }
    await sleep(intervalMs, stdoutClosed.signal);
  }
}

export function registerCommand(program: Command): void {
  program
    .command('status')
    .summary('show the agents, what they run and what they left (the default)')
    .description('Shows agents, leftovers and open incidents with what they cost. Changes nothing. Needs no daemon.')
    .option('--watch', 'redraw in place until Ctrl-C')
    .option('--interval <duration>', 'with --watch, the pause between two looks (default: 2s)', parseDurationArgument)
    .option('--json', 'print JSON; with --watch, one line for each look')
    .addHelpText('after', formatExamples('gleaner', 'gleaner status --watch'))
    .action(async (flags: { watch?: boolean; interval?: number; json?: boolean }) =>
      flags.watch ? watchStatus(flags.interval ?? 2000, flags.json) : printStatus(await collectStatus(), flags.json),
    );
}
