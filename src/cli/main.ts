#!/usr/bin/env node
// The frequent commands (`run --`, `hook`, `guard --`) bypass commander, to keep their start-up time low.
import { findAdapter } from '../agents/adapters/table.ts';
import { runHook } from '../agents/hook.ts';
import { mayRemoveWorktree } from '../features/guard/prefilter.ts';

const args = process.argv.slice(2);
const [name, first] = args;
const hookAdapter = name === 'hook' && args.length === 2 ? findAdapter(first) : undefined;

/** True for `guard [--cwd DIR] -- LINE` if LINE cannot remove a worktree, in which case nothing is printed. */
function isGuardWithoutRemoval(): boolean {
  const optionCount = first === '--cwd' ? 2 : Number(first?.startsWith('--cwd=') ?? 0);
  const [separator, commandLine, ...extraArgs] = args.slice(1 + optionCount);
  return (
    name === 'guard' &&
    separator === '--' &&
    commandLine !== undefined &&
    extraArgs.length === 0 &&
    !mayRemoveWorktree(commandLine)
  );
}

try {
  if (name === 'run' && first === '--' && args[2] !== undefined) {
    await (await import('./run-command.ts')).runAndExit({ command: args[2], args: args.slice(3) });
  } else if (hookAdapter) {
    await runHook(hookAdapter);
  } else if (!isGuardWithoutRemoval()) {
    await (await import('./program.ts')).main(args);
  }
} catch (error) {
  (await import('./output.ts')).reportFailure(error);
}
