// The control socket.
import { once } from 'node:events';
import { chmodSync, rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { dirname } from 'node:path';
import { type ErrorKind, GleanerError, getErrorMessage } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { readPeer } from '../process/self.ts';
import { getOwnUid } from '../process/system.ts';
import type { Caller } from './context.ts';
import { checkSocketDirectory, createPrivateDirectory, type InstancePaths } from './paths.ts';
import { MAX_LINE_BYTES, type Reply, toFailure } from './protocol.ts';

const MAX_CONNECTIONS = 1024;
/** Unhandled input, summed over all connections. */
const MAX_BUFFERED_BYTES = 16 * MAX_LINE_BYTES;
const WRITE_TIMEOUT_MS = 2000;
const NEWLINE = 10;

type HandleMessage = (message: unknown, caller: Caller) => Promise<Reply>;

interface ServerState {
  handleMessage: HandleMessage;
  bufferedBytes: number;
}

const serializeReply = (reply: Reply): string => `${JSON.stringify(reply)}\n`;

function rejectConnection(socket: Socket, kind: ErrorKind, reason: string): void {
  // Drain the input briefly: closing with unread input resets the connection, and the client could lose the reply.
  const timer = setTimeout(() => socket.destroy(), WRITE_TIMEOUT_MS / 4);
  socket.on('close', () => clearTimeout(timer)).removeAllListeners('data');
  socket.resume().end(serializeReply(toFailure(new GleanerError(kind, reason))));
}

/** Handles one connection's lines in order. It keeps reading meanwhile, to detect a disconnect. */
class Connection {
  readonly #closed = new AbortController();
  #chunks: Buffer[] = [];
  #size = 0;
  #isHandling = false;
  private readonly socket: Socket;
  private readonly pid: number;
  private readonly serverState: ServerState;

  constructor(socket: Socket, pid: number, serverState: ServerState) {
    this.socket = socket;
    this.pid = pid;
    this.serverState = serverState;
    socket.on('data', (chunk: Buffer) => this.#onData(chunk));
    socket.on('end', () => {
      // A last line needs no newline.
      if (socket.writable) this.#onData(Buffer.of(NEWLINE));
      this.#closed.abort();
    });
    socket.on('close', () => {
      if (!this.#isHandling) this.#setBuffer([]);
      this.#closed.abort();
    });
  }

  #setBuffer(chunks: Buffer[], size = chunks[0]?.length ?? 0): void {
    this.serverState.bufferedBytes += size - this.#size;
    this.#chunks = chunks;
    this.#size = size;
  }

  #onData(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#setBuffer(this.#chunks, this.#size + chunk.length);
    if (this.serverState.bufferedBytes > MAX_BUFFERED_BYTES && this.#size > 8192) {
      this.#reject('unknown', 'too much unanswered input; try again');
    } else if (this.#isHandling) {
      if (this.#size > MAX_LINE_BYTES) this.socket.pause();
    } else if (chunk.includes(NEWLINE) || this.#size > MAX_LINE_BYTES) {
      void this.#handleLines();
    }
  }

  #reject(kind: ErrorKind, reason: string): void {
    this.#setBuffer([]);
    rejectConnection(this.socket, kind, reason);
  }

  async #handleLines(): Promise<void> {
    const { socket } = this;
    this.#isHandling = true;
    // Handle every received line, even if the client has disconnected.
    while (this.#size > 0) {
      const input = this.#chunks.length === 1 && this.#chunks[0] ? this.#chunks[0] : Buffer.concat(this.#chunks);
      const end = input.indexOf(NEWLINE);
      if ((end < 0 ? input.length : end) > MAX_LINE_BYTES) return this.#reject('usage', 'the line is over 1 MiB');
      if (end < 0) break;
      this.#setBuffer([input.subarray(end + 1)]);
      const line = input.toString('utf8', 0, end).trim();
      if (line) await this.#send(await this.#handleLine(line));
    }
    this.#isHandling = false;
    if (socket.destroyed) this.#setBuffer([]);
    else if (socket.readableEnded) socket.end();
    else socket.resume();
  }

  async #handleLine(line: string): Promise<Reply> {
    let message: unknown;
    try {
      message = JSON.parse(line);
    } catch {
      return toFailure(new GleanerError('usage', 'bad message: the line is not JSON'));
    }
    return this.serverState.handleMessage(message, { pid: this.pid, closed: this.#closed.signal });
  }

  /** Resolves once `reply` is written, and yields to the event loop between two lines. */
  #send(reply: Reply): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        this.#setBuffer([]);
        this.socket.destroy();
      }, WRITE_TIMEOUT_MS);
      this.socket.write(serializeReply(reply), () => {
        clearTimeout(timer);
        setImmediate(resolve);
      });
    });
  }
}

/** The caller must hold the state directory's lock. Resolves with a function that closes the socket. */
export async function listen(
  paths: InstancePaths,
  handleMessage: HandleMessage,
  log: Log,
): Promise<() => Promise<void>> {
  const serverState = { handleMessage, bufferedBytes: 0 };
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket);
    socket.on('error', () => {}).on('close', () => sockets.delete(socket));
    const peer = readPeer(socket);
    if (sockets.size > MAX_CONNECTIONS) rejectConnection(socket, 'unknown', 'too many connections; try again');
    else if (peer.fault) rejectConnection(socket, 'unknown', `cannot tell who is connected: ${peer.code}`);
    else if (peer.uid !== getOwnUid()) rejectConnection(socket, 'refused', "this is another user's daemon");
    else if (!peer.sharesPidNamespace) rejectConnection(socket, 'refused', 'this daemon is in another pid namespace');
    else new Connection(socket, peer.pid, serverState);
  });

  createPrivateDirectory(dirname(paths.socket));
  checkSocketDirectory(paths);
  try {
    rmSync(paths.socket, { force: true });
    await once(server.listen(paths.socket), 'listening');
    chmodSync(paths.socket, 0o600);
  } catch (error) {
    server.close();
    throw new GleanerError('unknown', `cannot listen on ${paths.socket}: ${getErrorMessage(error)}`);
  }
  server.on('error', (error) => log.error({ error: getErrorMessage(error) }, 'socket-error'));

  return async () => {
    const closed = once(server.close(), 'close');
    for (const socket of sockets) socket.destroy();
    await closed;
  };
}
