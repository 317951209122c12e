import type { Socket } from 'node:net';
import { readPeer } from '../../process/self.ts';
import { HERDR_TIMEOUT_MS } from './client.ts';
import { getEventTerminalId, parseReply } from './replies.ts';
import { openRequest } from './transport.ts';

// A closed tab or workspace, and a removed worktree, raise no event for their panes.
const EVENTS = [
  ...['pane.created', 'pane.closed', 'pane.exited', 'pane.moved', 'tab.created', 'tab.closed'],
  ...['workspace.created', 'workspace.closed', 'worktree.created', 'worktree.opened', 'worktree.removed'],
];
const MIN_RETRY_MS = 100;
const MAX_RETRY_MS = 30_000;

/**
 * Calls `onChange` whenever the server's panes may have changed: once subscribed, and at each event. Events are
 * replayed and contain pane ids that are reused, so use them only as a trigger for reading a snapshot.
 * Calls `onLost` when the stream disconnects. Reconnects until the returned function is called, and does not keep the
 * process alive.
 */
export function subscribe(server: string, onChange: (terminalId?: string) => void, onLost = () => {}): () => void {
  const request = { method: 'events.subscribe', params: { subscriptions: EVENTS.map((type) => ({ type })) } };
  let retryMs = MIN_RETRY_MS;
  let socket: Socket;
  let timer: NodeJS.Timeout;

  const stop = () => {
    clearTimeout(timer);
    socket.destroy();
  };

  const open = () => {
    let subscribedAt: number | undefined;
    const retry = () => {
      stop();
      if (subscribedAt !== undefined) onLost();
      // Reset the backoff only if the subscription outlasted `retryMs`, so that immediate disconnects still back off.
      if (subscribedAt !== undefined && performance.now() - subscribedAt > retryMs) retryMs = MIN_RETRY_MS;
      timer = setTimeout(open, retryMs).unref();
      retryMs = Math.min(retryMs * 2, MAX_RETRY_MS);
    };
    const onLine = (line: string) => {
      if (subscribedAt === undefined) {
        if (parseReply(server, 'events.subscribe', line).state !== 'answered') return retry();
        clearTimeout(timer);
        // Pids reported by a Herdr in another pid namespace would identify the wrong processes.
        const peer = readPeer(socket);
        if (!peer.fault && !peer.sharesPidNamespace) return retry();
        subscribedAt = performance.now();
      }
      onChange(getEventTerminalId(line));
    };
    socket = openRequest(server, request, onLine, retry).unref();
    timer = setTimeout(retry, HERDR_TIMEOUT_MS).unref();
  };

  open();
  return stop;
}
