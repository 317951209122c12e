import { Command, CommanderError } from 'commander';
import { getVersion } from '../common/package.ts';
import { requireSupported } from '../process/system.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printMessage } from './output.ts';

/** In the order of the help text. Only the module of the requested command is loaded. */
const COMMAND_MODULES: Record<string, () => Promise<{ registerCommand(program: Command): void }>> = {
  status: () => import('./status.ts'),
  sweep: () => import('./sweep.ts'),
  run: () => import('./run.ts'),
  why: () => import('./why.ts'),
  reap: () => import('./reap.ts'),
  holders: () => import('./holders.ts'),
  remove: () => import('./remove.ts'),
  guard: () => import('./guard.ts'),
  keep: () => import('./keep.ts'),
  slot: () => import('./slot.ts'),
  procs: () => import('./procs.ts'),
  metrics: () => import('./metrics.ts'),
  daemon: () => import('./daemon.ts'),
  herdr: () => import('./herdr.ts'),
  setup: () => import('./setup.ts'),
  doctor: () => import('./doctor.ts'),
  hook: () => import('./hook.ts'),
  bench: () => import('./bench.ts'),
};

function normaliseArguments(args: string[]): string[] {
  if (args.length === 0 || /^--(json|watch|interval)/.test(args[0] ?? '')) return ['status', ...args];
  // Drop `help`, so that commander reports `args[1]` as an unknown command.
  if (args[0] === 'help' && args[1] !== undefined && !(args[1] in COMMAND_MODULES) && args[1] !== 'help')
    return args.slice(1, 2);
  // `procs reap` is Straw Boss's spelling of `reap`.
  return args[0] === 'procs' && args[1] === 'reap' ? args.slice(1) : args;
}

export async function main(rawArgs: string[]): Promise<void> {
  const args = normaliseArguments(rawArgs);
  const program = new Command('gleaner')
    .description('Knows which coding agent started each process, and ends what an ended agent leaves behind.')
    .version(getVersion())
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      writeOut: (text) => print(text.trimEnd()),
      outputError: (text) => printMessage(text.replace(/^error: /, '').trimEnd()),
    })
    .showHelpAfterError('Add --help for the usage and an example.')
    .addHelpText('after', formatExamples('gleaner', 'gleaner run -- npm test', 'gleaner why :3000'))
    .hook('preAction', requireSupported);
  const requestedModules = Object.entries(COMMAND_MODULES).filter(([name]) => name === args[0]);
  const modulesToLoad =
    requestedModules.length > 0 || args[0] === '--version' ? requestedModules : Object.entries(COMMAND_MODULES);
  for (const { registerCommand } of await Promise.all(modulesToLoad.map(([, load]) => load())))
    registerCommand(program);
  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
  }
}
