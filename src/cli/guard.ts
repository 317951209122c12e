import { resolve } from 'node:path';
import type { Command } from 'commander';
import { GleanerError } from '../common/errors.ts';
import { mayRemoveWorktree } from '../features/guard/prefilter.ts';
import { getRealDirectory } from '../features/guard/shell/change-directory.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { getWorkingDirectory } from '../service/paths.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printJson, printMessage } from './output.ts';

async function runGuardCommand(line: string, { cwd, json }: { cwd?: string; json?: boolean }): Promise<void> {
  if (cwd !== undefined && mayRemoveWorktree(line) && !(cwd && getRealDirectory(cwd))) {
    throw new GleanerError('usage', `--cwd: ${cwd || 'an empty path'} is not a directory that can be entered`);
  }
  const verdict = await executeCommand('guard', {
    call: { kind: 'line', line },
    cwd: cwd ? resolve(cwd) : getWorkingDirectory(),
  });
  if (json) printJson(verdict);
  else if (verdict.worktrees.length > 0 && verdict.message) print(verdict.message);
  else if (verdict.message) printMessage(verdict.message);
  process.exitCode = verdict.outcome === 'pass' ? EXIT.done : EXIT[verdict.outcome];
}

export function registerCommand(program: Command): void {
  program
    .command('guard')
    .summary('would this shell line remove a worktree that is in use?')
    .description('Checks a shell line, and runs none of it. Exits with 0 if it may run, 1 if not, 3 if it cannot tell.')
    .usage("[options] -- 'LINE'")
    .argument('<LINE>', 'the whole line, quoted as one argument')
    .option('--cwd <dir>', 'the directory in which the line would run')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples("gleaner guard -- 'git worktree remove ../fix-login'"))
    .action(runGuardCommand);
}
