import { createConnection, type Socket } from 'node:net';
import { GleanerError, getErrorCause, getErrorCode } from '../../common/errors.ts';
import { checkSocketDirectory, type InstancePaths } from '../paths.ts';
import { type Message, type Reply, unwrapReply } from '../protocol.ts';

const TIMEOUT_MS = 10_000;
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface RequestOptions {
  /** 10 s by default; `Infinity` for no limit. A timeout closes the connection. */
  timeoutMs?: number;
}

/** The connection closed before the reply arrived. */
export class NoReplyError extends GleanerError {
  readonly reason: 'dropped' | 'timed out' | 'other';

  constructor(reason: 'dropped' | 'timed out' | 'other', message: string) {
    super('unknown', message);
    this.reason = reason;
  }
}

type CloseCause = ConstructorParameters<typeof NoReplyError>;

/** A connection to a service. It keeps the event loop alive only while a reply is awaited. */
export class Client {
  /** Resolves when either side has closed the connection. */
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #pendingRequests: { resolve(reply: Reply): void; reject(error: Error): void }[] = [];
  #closeCause: CloseCause = ['dropped', 'the daemon closed the connection'];

  /** @internal */
  constructor(socket: Socket) {
    this.#socket = socket.unref();
    let text = '';
    socket.setEncoding('utf8').on('data', (chunk: string) => {
      const lines = chunk.split('\n');
      lines[0] = text + lines[0];
      text = lines.pop() ?? '';
      for (const line of lines) this.#onLine(line);
    });
    this.closed = new Promise((resolve) => {
      socket.on('error', () => {});
      socket.on('close', () => {
        for (const { reject } of this.#pendingRequests.splice(0)) reject(new NoReplyError(...this.#closeCause));
        resolve();
      });
    });
  }

  /** Resolves with the reply, even if `ok` is false. Rejects if the connection closes or times out first. */
  send(message: Message, { timeoutMs = TIMEOUT_MS }: RequestOptions = {}): Promise<Reply> {
    const timer = setTimeout(
      () => this.#destroy('timed out', `the daemon did not answer in ${timeoutMs / 1000} s`),
      Math.min(timeoutMs, MAX_TIMER_MS),
    );
    return new Promise<Reply>((resolve, reject) => {
      if (this.#socket.destroyed) throw new NoReplyError(...this.#closeCause);
      this.#socket.write(`${JSON.stringify(message)}\n`);
      this.#pendingRequests.push({ resolve, reject });
    }).finally(() => clearTimeout(timer));
  }

  /** Resolves with the fields of an `ok` reply, and rejects with a `GleanerError` otherwise. */
  async request<T = Record<string, unknown>>(message: Message, options?: RequestOptions): Promise<T> {
    return unwrapReply(await this.send(message, options));
  }

  close(): void {
    this.#destroy('other', 'the connection is closed');
  }

  #onLine(line: string): void {
    try {
      const reply: Reply = JSON.parse(line);
      // The server sends an error without a request when it rejects a connection.
      if (!reply.ok && this.#pendingRequests.length === 0) this.#closeCause = ['other', reply.error];
      this.#pendingRequests.shift()?.resolve(reply);
    } catch {
      this.#destroy('other', 'the daemon sent a reply that is not JSON');
    }
  }

  #destroy(...closeCause: CloseCause): void {
    if (!this.#socket.destroyed) this.#closeCause = closeCause;
    this.#socket.destroy();
  }
}

/** Resolves with undefined if no service listens on `paths.socket`. */
export function tryConnect(paths: InstancePaths): Promise<Client | undefined> {
  return new Promise((resolve, reject) => {
    checkSocketDirectory(paths);
    const socket = createConnection(paths.socket, () => resolve(new Client(socket)));
    socket.once('error', (error) => {
      if (['ENOENT', 'ECONNREFUSED', 'ENOTDIR'].includes(getErrorCode(error) ?? '')) resolve(undefined);
      else reject(new GleanerError('unknown', `cannot reach ${paths.socket}: ${getErrorCause(error)}`));
    });
  });
}

/** Sends `message` on a new connection. Resolves with undefined if no service listens. */
export async function sendRequest<T>(
  paths: InstancePaths,
  message: Message,
  options?: RequestOptions,
): Promise<T | undefined> {
  const client = await tryConnect(paths);
  try {
    // Without a timeout, an unresponsive daemon would block forever, so check it first with `version`.
    if (options?.timeoutMs === Number.POSITIVE_INFINITY) await client?.request({ cmd: 'version' });
    return await client?.request<T>(message, options);
  } finally {
    client?.close();
  }
}
