import { keepProcess, releaseProcess } from '../../../reap/requests.ts';
import type { CommandContext } from '../dispatcher.ts';

/** Ignores errors: a daemon that misses the request rereads the keep records within a minute. */
const requestReevaluation = ({ execute }: CommandContext) => execute('procs-judge', {}).catch(() => {});

export async function handleKeep(
  { pid, durationMs }: { pid: number; durationMs?: number },
  context: CommandContext,
): Promise<void> {
  await keepProcess(context.getPaths().stateDir, pid, durationMs);
  if (!context.service) await requestReevaluation(context);
}

/** Resolves with false if `pid` was not kept. */
export async function handleRelease({ pid }: { pid: number }, context: CommandContext): Promise<boolean> {
  const wasKept = await releaseProcess(context.getPaths().stateDir, pid);
  if (wasKept || context.service) await requestReevaluation(context);
  return wasKept;
}
