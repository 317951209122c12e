import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { describeHolders } from '../features/guard/format.ts';
import type { Holders } from '../features/guard/holders.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printJson, printMessage } from './output.ts';

export const getHoldersExitStatus = ({ held, unchecked }: Holders): number =>
  held ? EXIT.refused : unchecked ? EXIT.unknown : EXIT.done;

async function runHoldersCommand(path: string, { json }: { json?: boolean }): Promise<void> {
  const result = await executeCommand('holders', { path });
  if (!existsSync(result.path)) printMessage(`${result.path} does not exist, so it is taken for a removed directory`);
  if (json) printJson(result);
  else print(...describeHolders(result));
  process.exitCode = getHoldersExitStatus(result);
}

export function registerCommand(program: Command): void {
  program
    .command('holders')
    .summary('show who works in a directory')
    .description('Lists the processes that work in a directory, and how to free it. Exits with 1 if it is held.')
    .argument('<PATH>', 'a worktree or any other directory, also a removed one')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner holders ../fix-login'))
    .action(runHoldersCommand);
}
