// A pi-intercom broker, from its protocol: framing, register, list and send. Sessions are records that a test adds.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';

export function encodeFrame(content) {
  const body = Buffer.from(typeof content === 'string' ? content : JSON.stringify(content));
  const header = Buffer.alloc(4);
  header.writeUInt32BE(body.length);
  return Buffer.concat([header, body]);
}

const isSession = (session) =>
  ['cwd', 'model'].every((key) => typeof session?.[key] === 'string') &&
  ['pid', 'startedAt', 'lastActivity'].every((key) => typeof session[key] === 'number');

export class FakeIntercom {
  sessions = new Set();
  /** The registered connections. */
  clients = new Set();
  /** `{to, text}` of every message that was delivered. */
  messages = [];
  listCount = 0;
  /** If set, it is called with the socket and the request, and no reply is sent. */
  requestOverride;
  #sockets = new Set();
  #server = createServer((socket) => this.#serve(socket));

  /** Listens at the default path under `environment.env.HOME`. */
  static async start(environment) {
    const broker = new FakeIntercom();
    const directory = join(environment.env.HOME, '.pi/agent/intercom');
    mkdirSync(directory, { recursive: true });
    await once(broker.#server.listen(join(directory, 'broker.sock')), 'listening');
    environment.onClose(() => broker.stop());
    return broker;
  }

  addSession(fields) {
    const session = { id: randomUUID(), endpointEpoch: randomUUID(), pid: 1, cwd: '/', model: 'm', ...fields };
    this.sessions.add(session);
    return session;
  }

  removeSession(session) {
    this.sessions.delete(session);
  }

  stop() {
    for (const socket of this.#sockets) socket.destroy();
    return new Promise((resolve) => this.#server.close(resolve));
  }

  #serve(socket) {
    let buffer = Buffer.alloc(0);
    let self;
    this.#sockets.add(socket);
    socket.on('error', () => {});
    socket.on('close', () => {
      this.#sockets.delete(socket);
      this.clients.delete(self);
    });
    socket.on('data', (chunk) => {
      buffer = Buffer.concat([buffer, chunk]);
      while (buffer.length >= 4 && buffer.length >= 4 + buffer.readUInt32BE()) {
        const request = JSON.parse(buffer.subarray(4, 4 + buffer.readUInt32BE()));
        buffer = buffer.subarray(4 + buffer.readUInt32BE());
        if (this.requestOverride) this.requestOverride(socket, request);
        else if (self) socket.write(encodeFrame(this.#createReply(self, request)));
        else if (request.type !== 'register' || !isSession(request.session)) socket.destroy();
        else {
          self = { ...request.session, id: request.sessionId, scope: request.scopeId };
          this.clients.add(self);
          socket.write(encodeFrame({ type: 'registered', sessionId: self.id, features: ['exact-send-v1'] }));
          socket.write(encodeFrame({ type: 'presence_update', session: self }));
        }
      }
    });
  }

  #createReply(self, { type, requestId, to, targetEpoch, message }) {
    const sessions = [...this.sessions, ...this.clients].filter(({ scope }) => scope === self.scope);
    if (type === 'list') {
      this.listCount++;
      return { type: 'sessions', requestId, sessions };
    }
    const target =
      sessions.find(({ id }) => id === to) ??
      sessions.find(({ name }) => name?.toLowerCase() === to.toLowerCase()) ??
      sessions.find(({ id }) => id.startsWith(to));
    if (!target || (targetEpoch && targetEpoch !== target.endpointEpoch)) {
      return {
        type: 'delivery_failed',
        messageId: message.id,
        code: target ? 'E_TARGET_REBOUND' : 'E_TARGET_NOT_FOUND',
      };
    }
    if (target.disconnected) return { type: 'delivered', messageId: message.id, delivery: 'queued' };
    this.messages.push({ to: target.id, text: message.content.text });
    return { type: 'delivered', messageId: message.id, delivery: 'socket_delivered' };
  }
}
