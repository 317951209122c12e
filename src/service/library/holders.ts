// Calls the handler without the dispatcher: the entry point is one file, and the table would add every command to it.
import type { Holders } from '../../features/guard/holders.ts';
import { createEngineAccess } from '../commands/engine-access.ts';
import { handleHolders } from '../commands/local-handlers/holders.ts';

/** Lists the processes that use the directory `path`, except the calling process. Needs no service. */
export const holders = (path: string): Promise<Holders> =>
  handleHolders({ path }, createEngineAccess({ isEmbedded: true }, false));
