// The socket, the CLI, the hook and the library all run a command through `executeCommand`.

import { resolveInstancePaths } from '../paths.ts';
import { createEngineAccess, type EngineAccess, type ExecuteOptions } from './engine-access.ts';
import {
  COMMANDS,
  type CommandDefinition,
  type CommandName,
  type CommandRequest,
  type CommandResult,
} from './table.ts';

/** What a handler receives beside its request. */
export interface CommandContext extends EngineAccess {
  /** Executes another command with the same options. */
  execute<Name extends CommandName>(name: Name, request: CommandRequest<Name>): Promise<CommandResult<Name>>;
}

async function dispatch(name: CommandName, request: object, options: ExecuteOptions): Promise<unknown> {
  const { loadHandler, maySignal, prefersDaemon }: CommandDefinition = COMMANDS[name];
  let { settings } = options;
  if (prefersDaemon && !options.service) {
    const { forwardToDaemon } = await import('./forward.ts');
    const outcome = await forwardToDaemon(options.paths ?? resolveInstancePaths(), name, request, maySignal);
    if (outcome.reply) return outcome.reply;
    settings = outcome.settings ?? settings;
  }
  const handler = await loadHandler();
  options.service?.stopping.throwIfAborted();
  const isDryRun = 'dryRun' in request && Boolean(request.dryRun);
  return handler(request as never, {
    ...createEngineAccess({ ...options, settings }, maySignal && !isDryRun),
    execute: (nestedName, nestedRequest) => executeCommand(nestedName, nestedRequest, options),
  });
}

/** Runs the command `name` on `options.service`, on the daemon or in this process, as its table entry specifies. */
export async function executeCommand<Name extends CommandName>(
  name: Name,
  request: CommandRequest<Name>,
  options: ExecuteOptions = {},
): Promise<CommandResult<Name>> {
  const stopProgress = COMMANDS[name].maySignal ? options.startProgress?.() : undefined;
  try {
    return (await dispatch(name, request, options)) as CommandResult<Name>;
  } finally {
    stopProgress?.();
  }
}
