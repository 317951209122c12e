import type { Command } from 'commander';
import { toPrintable } from '../common/text.ts';
import { describeHolders } from '../features/guard/format.ts';
import type { RemoveReport, RemoveRequest } from '../features/guard/remove.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { getWorkingDirectory } from '../service/paths.ts';
import { formatExamples, parseGrace } from './arguments.ts';
import { formatReapReport } from './format-reap.ts';
import { getHoldersExitStatus } from './holders.ts';
import { EXIT, print, printJson, printMessage, printSuppressionReason, showReapProgress } from './output.ts';

const countOccurrences = (_: string, count = 0): number => count + 1;

export function formatRemoveReport(report: RemoveReport): string[] {
  const path = toPrintable(report.path);
  const reapLines = report.reap?.targets ? formatReapReport(report.reap) : [];
  if (getHoldersExitStatus(report) !== EXIT.done)
    return [...reapLines, `Not removed: ${describeHolders(report).join('\n')}`];
  const holderLines = report.holders.length > 0 ? describeHolders(report) : [];
  const outcome = report.gitError ? [] : [`${report.removed ? 'Removed' : 'Would have git remove'} ${path}.`];
  return [...reapLines, ...holderLines, ...outcome];
}

async function runRemoveCommand(
  target: string,
  { json, ...flags }: Partial<RemoveRequest> & { json?: boolean },
): Promise<void> {
  const request = { ...flags, target, cwd: getWorkingDirectory() };
  const report = await executeCommand('remove', request, { startProgress: showReapProgress });
  if (report.reap) printSuppressionReason(report.reap, flags.dryRun);
  if (json) printJson(report);
  else print(...formatRemoveReport(report));
  if (report.gitError) printMessage(report.gitError);
  process.exitCode = report.gitError ? EXIT.refused : getHoldersExitStatus(report);
}

export function registerCommand(program: Command): void {
  program
    .command('remove')
    .summary('stop what was left in a worktree, then remove it')
    .description('Does `gleaner reap --checkout`, then `git worktree remove` unless a holder remains.')
    .argument('<PATH>', 'a linked worktree')
    .option('-f, --force', 'passed to git, twice for a locked worktree; it overrides no holder', countOccurrences)
    .option('--grace <duration>', 'time from SIGTERM to SIGKILL', parseGrace)
    .option('--dry-run', 'print what would happen, and change nothing')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner remove ../fix-login'))
    .action(runRemoveCommand);
}
