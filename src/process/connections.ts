import { getAddon } from './addon.ts';
import type { ConnectionTable } from './types.ts';

/**
 * The connections to the listeners in `listenerIds`, without reading any process. Polls at a high rate until one is
 * not in `knownIds`, or `timeoutMs` has passed. Undefined where there is no such table: on macOS, or without sock_diag.
 */
export async function readConnections(
  listenerIds: Iterable<number>,
  { knownIds = [], timeoutMs = 0 }: { knownIds?: Iterable<number>; timeoutMs?: number } = {},
): Promise<ConnectionTable | undefined> {
  const table = await getAddon().readConnections(
    Float64Array.from(listenerIds),
    Float64Array.from(knownIds),
    timeoutMs,
  );
  return table.fault ? undefined : table;
}
