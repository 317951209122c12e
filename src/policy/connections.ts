// Which listening socket an accepted connection came in on.
import type { Socket } from '../process/types.ts';
import type { Facts, ProcessFacts } from './facts.ts';
import { getParent, indexBy, memoizeOverAncestors, type ProcessTable, valueOrUndefined } from './tree.ts';

export interface Connection {
  /** The id of the client's end. */
  peer: number;
  /** One of these accepted it: a Unix connection does not tell which. */
  listeners: Socket[];
}

export const listListeners = (process: ProcessFacts): Socket[] =>
  valueOrUndefined(process.sockets)?.filter(({ listening }) => listening) ?? [];

/** Equal for a socket that several processes share. */
const getListenerKey = ({ protocol, port, id }: Socket): string => `${protocol}:${port}:${id}`;

const mayHaveAccepted = (listener: Socket, { protocol, named, port }: Socket): boolean =>
  protocol === listener.protocol && (protocol === 'unix' ? named : protocol === 'tcp' && port === listener.port);

/**
 * Returns a function that lists the accepted connections that a process holds. Inherited stdio is none of these. Many servers
 * hand each to a child that does not listen itself, so the listener is the nearest that fits, at or above the process.
 */
export function createConnectionFinder(table: ProcessTable): (process: ProcessFacts) => Connection[] {
  type Level = { listeners: Socket[]; above?: Level };
  const levelAt = memoizeOverAncestors<Level | undefined>(
    (process) => [getParent(table, process)],
    (process, [above]) => {
      const listeners = listListeners(process);
      return listeners.length > 0 ? { listeners, above } : above;
    },
  );
  return (process) =>
    valueOrUndefined(process.sockets)?.flatMap((socket) => {
      for (let level = socket.peer ? levelAt(process) : undefined; level; level = level.above) {
        const listeners = level.listeners.filter((listener) => mayHaveAccepted(listener, socket));
        if (listeners.length > 0) return { peer: socket.peer, listeners };
      }
      return [];
    }) ?? [];
}

/** Lists the socket ids of the clients' ends of the connections that were accepted on a process's listeners. */
export type PeerFinder = (process: ProcessFacts) => number[];

export function createPeerFinder(facts: Pick<Facts, 'processes' | 'candidates'>): PeerFinder {
  let byListener: Map<string, Connection[]> | undefined;
  return (process) =>
    listListeners(process).flatMap((listener) => {
      byListener ??= indexBy(facts.candidates.flatMap(createConnectionFinder(facts)), ({ listeners }) =>
        listeners.map(getListenerKey),
      );
      return byListener.get(getListenerKey(listener))?.map(({ peer }) => peer) ?? [];
    });
}
