import { Argument, type Command } from 'commander';
import { AGENT_NAMES, findAdapter } from '../agents/adapters/table.ts';
import { runHook } from '../agents/hook.ts';
import { formatExamples } from './arguments.ts';

export function registerCommand(program: Command): void {
  program
    .command('hook')
    .summary("answer an agent's hook (gleaner setup installs it)")
    .description(
      'Reads one hook event as JSON on stdin. It registers the session, or denies the removal of a worktree in use.',
    )
    .addArgument(new Argument('<host>', 'the agent that calls').choices(AGENT_NAMES))
    .addHelpText('after', formatExamples('gleaner hook claude < event.json'))
    .action(async (name: string) => {
      const adapter = findAdapter(name);
      if (adapter) await runHook(adapter);
    });
}
