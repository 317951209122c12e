// The client of the pi-intercom broker. It connects on the first request; see `stayRegistered`. No method rejects.
import { connect, type Socket } from 'node:net';
import { join } from 'node:path';
import { createDecoder, encodeFrame, type Reply, type Session } from './intercom-frames.ts';
import { getAgentDirectory } from './straw-boss.ts';

export type { Session };

// Longer than the 3 s for which the broker waits for Herdr to report pane locations.
const TIMEOUT_MS = 5000;

export class Intercom {
  readonly path: string;
  /** Empty for the unscoped sessions, which are a scope of their own. */
  readonly scope: string;
  #id = `gleaner-${process.pid}-${Math.random().toString(36).slice(2)}`;
  #requestCount = 0;
  #socket: Socket | undefined;
  #pendingRequests = new Map<string, (reply?: Reply) => void>();
  #isReleased = true;
  private readonly timeoutMs: number;

  constructor(env: NodeJS.ProcessEnv, timeoutMs = TIMEOUT_MS) {
    this.timeoutMs = timeoutMs;
    this.path = join(getAgentDirectory(env), 'intercom', 'broker.sock');
    this.scope = env.PI_INTERCOM_SCOPE_ID?.trim() ?? '';
  }

  /** The other sessions in `scope`. Undefined if no broker is running or the request fails. */
  async list(): Promise<Session[] | undefined> {
    const requestId = this.#createRequestId();
    const reply = await this.#sendRequest(requestId, { type: 'list', requestId });
    return reply?.type === 'sessions' ? reply.sessions.filter(({ id }) => id !== this.#id) : undefined;
  }

  /**
   * Returns whether `text` was delivered. Sends `targetId` if possible, since the broker also matches `to` as a prefix.
   */
  async send(to: Session, text: string): Promise<boolean> {
    const message = { id: this.#createRequestId(), timestamp: Date.now(), content: { text } };
    const exactTarget = to.endpointEpoch && { targetId: to.id, targetEpoch: to.endpointEpoch };
    const reply = await this.#sendRequest(message.id, { type: 'send', to: to.id, ...exactTarget, message });
    return reply?.type === 'delivered' && reply.delivery !== 'queued';
  }

  /** The broker runs while any client is registered, so `stay` should be true only while a pi is being watched. */
  stayRegistered(stay: boolean): void {
    this.#isReleased = !stay;
    this.#closeIfReleased();
  }

  close(): void {
    this.#socket?.destroy();
    this.#socket = undefined;
    for (const settle of this.#pendingRequests.values()) settle();
  }

  #createRequestId(): string {
    return `${this.#id}-${++this.#requestCount}`;
  }

  /** Deferred by one event loop iteration, so that `list` and a following `send` share a connection. */
  #closeIfReleased(): void {
    setImmediate(() => this.#isReleased && this.#pendingRequests.size === 0 && this.close());
  }

  #sendRequest(id: string, frame: object): Promise<Reply | undefined> {
    return new Promise((resolve) => {
      // Timers fire before I/O is polled. `setImmediate` lets a reply that has already arrived be read first.
      const timer = setTimeout(() => setImmediate(() => this.#pendingRequests.has(id) && this.close()), this.timeoutMs);
      this.#pendingRequests.set(id, (reply) => {
        clearTimeout(timer);
        this.#pendingRequests.delete(id);
        this.#closeIfReleased();
        resolve(reply);
      });
      this.#socket ??= this.#register();
      this.#socket.write(encodeFrame(frame));
    });
  }

  #register(): Socket {
    const socket = connect({ path: this.path }).unref();
    const decode = createDecoder();
    const disconnect = () => this.#socket === socket && this.close();
    socket.on('error', disconnect).on('close', disconnect);
    socket.on('data', (chunk: Buffer) => {
      try {
        for (const reply of decode(chunk)) {
          this.#pendingRequests.get(reply.type === 'sessions' ? reply.requestId : reply.messageId)?.(reply);
        }
      } catch {
        disconnect();
      }
    });
    const now = Date.now();
    const session = { name: 'gleaner', cwd: '/', model: 'none', pid: process.pid, startedAt: now, lastActivity: now };
    socket.write(
      encodeFrame({ type: 'register', sessionId: this.#id, session, ...(this.scope && { scopeId: this.scope }) }),
    );
    return socket;
  }
}
