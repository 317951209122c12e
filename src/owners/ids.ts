import { GleanerError } from '../common/errors.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';

export interface IdHolder extends Identity {
  ids: readonly string[];
}

/** Throws if a running process holds `id`, because two live owners must not share a marker. Returns an exited holder. */
export function claimId<Holder extends IdHolder>(id: string, holders: readonly Holder[]): Holder | undefined {
  const holder = holders.find(({ ids }) => ids.includes(id));
  if (!holder || !mayBeRunning(holder)) return holder;
  throw new GleanerError('refused', `the id ${id} belongs to the live pid ${holder.pid}`);
}
