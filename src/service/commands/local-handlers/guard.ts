import { type Call, evaluateCall, type GuardOptions, type GuardVerdict } from '../../../features/guard/guard.ts';
import type { RemoveReport, RemoveRequest } from '../../../features/guard/remove.ts';
import type { CommandContext } from '../dispatcher.ts';
import { createHolderSearch } from './holders.ts';

export const handleGuard = (
  { call, ...options }: GuardOptions & { call: Call },
  context: CommandContext,
): Promise<GuardVerdict> => evaluateCall(call, options, createHolderSearch(context));

/** `removeBy`, if given, removes the worktree instead of git. */
export async function handleRemove(
  { removeBy, ...request }: RemoveRequest & { removeBy?: () => Promise<void> },
  context: CommandContext,
): Promise<RemoveReport> {
  const { remove } = await import('../../../features/guard/remove.ts');
  return remove(request, {
    reap: (reapRequest) => context.execute('procs-reap', reapRequest),
    search: createHolderSearch(context),
    removeBy,
  });
}
