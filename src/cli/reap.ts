import { resolve } from 'node:path';
import type { Command } from 'commander';
import { GleanerError } from '../common/errors.ts';
import type { ReapRequest } from '../reap/requests.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { getWorkingDirectory } from '../service/paths.ts';
import { formatExamples, parseGrace, parsePid } from './arguments.ts';
import { formatReapReport, getReapExitStatus } from './format-reap.ts';
import { EXIT, print, printJson, printSuppressionReason, showReapProgress } from './output.ts';

async function runReapCommand(
  pids: number[] | undefined,
  { json, ...flags }: ReapRequest & { json?: boolean },
): Promise<void> {
  const requestedPids = pids?.length ? pids : undefined;
  if ([requestedPids, flags.owner, flags.checkout, flags.mine].filter((target) => target !== undefined).length !== 1) {
    throw new GleanerError('usage', 'name one thing to reap: PID…, --owner ID, --checkout PATH or --mine');
  }
  if (flags.checkout === '') throw new GleanerError('usage', '--checkout: the path is empty');
  const checkout = flags.checkout && resolve(flags.checkout);
  const request = { ...flags, checkout, pids: requestedPids, cwd: getWorkingDirectory() };
  const report = await executeCommand('procs-reap', request, { startProgress: showReapProgress });
  if (json || !process.stdout.isTTY) printJson(report);
  else print(...formatReapReport(report));
  printSuppressionReason(report, flags.dryRun);
  const sparesRequestedPid = report.decisions.some(({ reap, pid }) => !reap && requestedPids?.includes(pid));
  process.exitCode = getReapExitStatus(report) || (sparesRequestedPid ? EXIT.refused : EXIT.done);
}

export function registerCommand(program: Command): void {
  program
    .command('reap')
    .summary("stop processes: by pid, an owner's, a worktree's or your own")
    .description('Stops processes with SIGTERM, then SIGKILL. Every protection applies. Needs no daemon.')
    .argument('[PID...]', 'these processes and what is below them', (text, previous: number[] = []) => [
      ...previous,
      parsePid(text),
    ])
    .option('--owner <id>', 'all that an ended owner left')
    .option('--checkout <path>', "orphans and ended owners' leftovers in a linked worktree, also a removed one")
    .option('--mine', "from inside an agent: that agent's detached leftovers")
    .option('--grace <duration>', 'time from SIGTERM to SIGKILL', parseGrace)
    .option('--dry-run', 'print the plan, and send nothing')
    .option('--json', 'print JSON, as when stdout is no terminal')
    .addHelpText('after', formatExamples('gleaner reap 4242', 'gleaner reap --checkout ../fix-login --dry-run'))
    .action(runReapCommand);
}
