// The contract of every backend for sockets, pipes and locks.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { expect } from 'vitest';
import { describeEachBackend, killAndWait, readFirstLine, startNode } from '../support/backends.mjs';
import { waitUntil } from '../support/environment.mjs';

const hasIpv6 = Object.values(networkInterfaces()).some((list) => list.some(({ address }) => address === '::1'));

/** A server in this process with one client in another. */
async function connect(environment, listenOn, clientHost) {
  const server = createServer().listen(listenOn);
  environment.onClose(() => server.close());
  await once(server, 'listening');
  const address = listenOn.path ? listenOn : { port: server.address().port, host: clientHost };
  const [[accepted], client] = await Promise.all([
    once(server, 'connection'),
    startNode(environment, `void require('net').connect(${JSON.stringify(address)}).on('error', () => {})`),
  ]);
  environment.onClose(() => accepted.destroy());
  return { port: address.port, accepted, client };
}

describeEachBackend((test) => {
  const readSockets = (processApi, pid) => processApi.read('sockets', processApi.readProcess(pid));

  test.for([
    ['127.0.0.1', '127.0.0.1'],
    ['::1', '::1'],
    ['::', '127.0.0.1'],
  ])(
    'the sockets detail pairs the ends of a TCP connection to %s from %s',
    async ([listener, from], { environment, processApi, skip }) => {
      if (listener.includes(':') && !hasIpv6) skip('needs IPv6');
      const { port, client } = await connect(environment, { port: 0, host: listener }, from);
      const serverSockets = (await readSockets(processApi, process.pid)).filter(
        (socket) => socket.protocol === 'tcp' && socket.port === port,
      );
      const clientSockets = (await readSockets(processApi, client.pid)).filter((socket) => socket.protocol === 'tcp');
      expect(serverSockets.filter((socket) => socket.listening)).toMatchObject([{ peer: 0 }]);
      expect(clientSockets).toMatchObject([{ listening: false }]);
      expect(serverSockets.filter((socket) => !socket.listening)).toMatchObject([
        { id: clientSockets[0].peer, peer: clientSockets[0].id },
      ]);
      expect(clientSockets[0].id).not.toBe(clientSockets[0].peer);
    },
  );

  test('the sockets detail distinguishes an accepted Unix connection from a client and from stdin', async ({
    environment,
    processApi,
  }) => {
    const { client } = await connect(environment, { path: join(environment.root, 's') });
    const named = (await readSockets(processApi, process.pid)).filter((socket) => socket.named);
    const clientSockets = await readSockets(processApi, client.pid);
    expect(named.map((socket) => socket.listening).sort()).toEqual([false, true]);
    expect(clientSockets.filter((socket) => socket.named || socket.listening)).toEqual([]);
    const accepted = named.find((socket) => !socket.listening);
    expect(clientSockets.filter((socket) => socket.peer === accepted.id)).toMatchObject([
      { protocol: 'unix', id: accepted.peer },
    ]);
    expect(clientSockets.every(({ id, peer }) => Number.isSafeInteger(id) && Number.isSafeInteger(peer))).toBe(true);
  });

  test.for(['tcp', 'unix'])(
    'the sockets detail reports a %s peer until it closes, even after its shutdown',
    async (protocol, { environment, processApi }) => {
      const address = protocol === 'tcp' ? { port: 0, host: '127.0.0.1' } : { path: join(environment.root, 's') };
      const server = createServer({ allowHalfOpen: true }).listen(address);
      environment.onClose(() => server.close());
      await once(server, 'listening');
      const { port } = server.address();
      const [[accepted], client] = await Promise.all([
        once(server, 'connection'),
        startNode(environment, `void require('net').connect(${JSON.stringify({ ...address, port })}).end()`),
      ]);
      environment.onClose(() => accepted.destroy());
      await waitUntil(() => accepted.resume().readableEnded, 'the shutdown');
      const isAccepted = (socket) => !socket.listening && (port ? socket.port === port : socket.named);
      const readPeers = async () =>
        (await readSockets(processApi, process.pid)).filter(isAccepted).map(({ peer }) => peer);
      expect((await readSockets(processApi, client.pid)).map(({ id }) => id)).toContain((await readPeers())[0]);
      await killAndWait(client);
      expect(await readPeers()).toEqual([0]);
    },
  );

  test('the sockets detail reports the port of a UDP socket', async ({ environment, processApi }) => {
    const socket = createSocket('udp4').bind(0, '127.0.0.1');
    environment.onClose(() => socket.close());
    await once(socket, 'listening');
    const udp = (await readSockets(processApi, process.pid)).filter(({ protocol }) => protocol === 'udp');
    expect(udp).toMatchObject([{ port: socket.address().port, listening: false, peer: 0 }]);
  });

  test('the input detail distinguishes an inherited stdin from a separate pipe and from a file', async ({
    environment,
    processApi,
  }) => {
    const report = `sh -c 'echo $$; exec sleep 120'`;
    const startShell = async (line) => Number(await readFirstLine(environment.spawn('sh', ['-c', line])));
    const readInputChannel = async (pid) => (await processApi.read('input', processApi.readProcess(pid))).channel;
    const [sharing, piped, nulled] = await Promise.all(
      [`${report}; :`, `sleep 120 | ${report}`, `${report} </dev/null`].map(startShell),
    );
    expect(await readInputChannel(sharing)).toBeGreaterThan(0);
    expect(await readInputChannel(sharing)).toBe(await readInputChannel(processApi.readProcess(sharing).ppid));
    expect([0, await readInputChannel(processApi.readProcess(piped).ppid)]).not.toContain(
      await readInputChannel(piped),
    );
    expect(await readInputChannel(nulled)).toBe(0);
  });

  test('readPeer identifies the peer of a Unix socket, and still reports its uid after it exits', async ({
    environment,
    processApi,
  }) => {
    const { accepted, client } = await connect(environment, { path: join(environment.root, 's') });
    const peer = { uid: process.geteuid(), sharesPidNamespace: true };
    expect(processApi.readPeer(accepted)).toEqual({ ...peer, pid: client.pid });
    accepted.allowHalfOpen = true;
    client.kill('SIGKILL');
    await once(accepted.resume(), 'end');
    expect(processApi.readPeer(accepted)).toMatchObject(peer);
    expect(processApi.getAddon().readPeer(-1).fault).toBe('failed');
  });

  test('tryLock grants a lock to one holder at a time', async ({ environment, processApi }) => {
    const path = join(environment.root, 'lock');
    const release = processApi.tryLock(path);
    expect(processApi.tryLock(path)).toBeUndefined();
    release();
    (await waitUntil(() => processApi.tryLock(path)))();
    expect(processApi.getAddon().tryLock(-1).fault).toBe('failed');
  });
});
