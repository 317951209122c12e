// Tests the control socket with malformed input and misbehaving clients.
import { once } from 'node:events';
import { existsSync, readdirSync, rmSync, statSync } from 'node:fs';
import { createConnection } from 'node:net';
import { dirname, join } from 'node:path';
import { expect } from 'vitest';
import { killChild, readLog, sendRequest, startAgent, startDaemon } from '../support/daemon.mjs';
import { waitForExit, waitUntil } from '../support/environment.mjs';
import { test } from '../support/test.mjs';

const MIB = 2 ** 20;
const formatLine = (message) => `${JSON.stringify(message)}\n`;
const BEAT = formatLine({ cmd: 'procs-beat', id: 'nobody' });

async function openSocket(environment) {
  const socket = createConnection(join(environment.home, 'control.sock')).on('error', () => {});
  environment.onClose(() => socket.destroy());
  await once(socket, 'connect');
  return socket;
}

const waitForClose = (socket) => new Promise((resolve) => socket.on('close', resolve));

async function readReplies(socket) {
  let text = '';
  await waitForClose(socket.setEncoding('utf8').on('data', (chunk) => (text += chunk)));
  return text
    .split('\n')
    .slice(0, -1)
    .map((reply) => JSON.parse(reply));
}

const sendAndReadReplies = async (environment, bytes) => readReplies((await openSocket(environment)).end(bytes));

/** Runs `misbehave` against a daemon with one owner, then checks that the owner's leak is still reaped. */
async function expectDaemonSurvives(environment, misbehave) {
  await startDaemon(environment);
  const agent = await startAgent(environment);
  const leak = await agent.leak('tail -f /dev/null');
  await misbehave(agent);
  expect((await sendRequest(environment, { cmd: 'procs-list' })).owners).toMatchObject([{ id: agent.id, live: true }]);
  await agent.kill();
  await waitForExit(leak);
}

test('the socket returns an error for each malformed line and handles the next line', ({ environment }) =>
  expectDaemonSurvives(environment, async () => {
    const cases = [
      ['{"cmd":', /not JSON/],
      ['\0\xff\xfe', /not JSON/],
      ['['.repeat(200_000), /not JSON/],
      ...['null', '7', '"procs-list"', '[]', '{}', '{"cmd":7}'].map((text) => [
        text,
        /expected an object with a `cmd`/,
      ]),
      ...['nope', 'constructor', '__proto__', 'x'.repeat(9000)].map((cmd) => [
        JSON.stringify({ cmd }),
        /^unknown command: .{1,64}$/,
      ]),
      ['{"cmd":"procs-beat"}', /id: is missing/],
      [`{"cmd":"procs-bye","id":${'['.repeat(100_000)}${']'.repeat(100_000)}}`, /id: /],
      ['{"cmd":"procs-reap"}', /name one thing/],
      ['{"cmd":"procs-reap","pids":[-1]}', /pids.0: /],
      ['{"cmd":"procs-reap","checkout":"."}', /checkout: expected an absolute path/],
      ['{"cmd":"run-wait"}', /no command was registered/],
    ];
    const replies = await sendAndReadReplies(
      environment,
      Buffer.from(`${cases.map(([text]) => text).join('\n')}\n${BEAT}`, 'latin1'),
    );
    const refusals = cases.map(([, expectedError]) => ({
      ok: false,
      refused: true,
      error: expect.stringMatching(expectedError),
    }));
    expect(replies).toMatchObject([...refusals, { ok: true }]);
  }));

test('the socket accepts a BOM, CRLF, blank lines, a missing final newline and byte-wise writes', async ({
  environment,
}) => {
  await startDaemon(environment);
  const known = { ok: true, known: false };
  expect(await sendAndReadReplies(environment, `\ufeff${BEAT.trim()}\r\n\r\n \n${BEAT.trim()}`)).toEqual([
    known,
    known,
  ]);
  const socket = await openSocket(environment);
  for (const byte of Buffer.from(formatLine({ cmd: 'né' })))
    await new Promise((done) => socket.write(Buffer.of(byte), done));
  expect(await readReplies(socket.end())).toMatchObject([{ error: 'unknown command: né' }]);
});

test('the socket replies to pipelined messages in order, including slow ones', async ({ environment }) => {
  await startDaemon(environment);
  const { id, pid } = await startAgent(environment, { registers: false });
  const numbered = Array.from({ length: 2000 }, (_, index) => ({ cmd: `c${index}` }));
  const messages = [{ cmd: 'procs-hello', id, pid }, { cmd: 'procs-beat', id }, ...numbered];
  expect(await sendAndReadReplies(environment, messages.map(formatLine).join(''))).toMatchObject([
    { id },
    { known: true },
    ...numbered.map(({ cmd }) => ({ error: `unknown command: ${cmd}` })),
  ]);
});

test('the socket handles messages from a client that disconnects before the replies', async ({ environment }) => {
  await startDaemon(environment);
  const agents = await Promise.all([1, 2, 3].map(() => startAgent(environment, { registers: false })));
  const socket = await openSocket(environment);
  socket.write(agents.map(({ id, pid }) => formatLine({ cmd: 'procs-hello', id, pid })).join(''), () =>
    socket.destroy(),
  );
  await waitUntil(() => readLog(environment, 'procs-registered').length === 3);
});

test('the socket accepts a 1 MiB line and rejects a longer one before its end', ({ environment }) =>
  expectDaemonSurvives(environment, async () => {
    expect(await sendAndReadReplies(environment, `${BEAT.trim().padEnd(MIB)}\n`)).toMatchObject([{ ok: true }]);
    const refusal = { ok: false, refused: true, error: 'the line is over 1 MiB' };
    expect(await sendAndReadReplies(environment, `${BEAT}${BEAT.trim().padEnd(MIB + 1)}\n${BEAT}`)).toMatchObject([
      { ok: true },
      refusal,
    ]);
    const unterminated = await openSocket(environment);
    unterminated.write('x'.repeat(3 * MIB));
    expect(await readReplies(unterminated)).toMatchObject([refusal]);
  }));

test('the socket bounds the memory of incomplete lines across clients', ({ environment }) =>
  expectDaemonSurvives(environment, async () => {
    const refusals = [];
    for (let count = 0; count < 40; count++) {
      const socket = await openSocket(environment);
      readReplies(socket).then((replies) => refusals.push(...replies));
      socket.write('x'.repeat(MIB - 1));
    }
    await waitUntil(() => refusals.length >= 24);
    expect(refusals[0]).toEqual({ ok: false, kind: 'unknown', error: 'too much unanswered input; try again' });
  }));

test('the socket disconnects a client that never reads, without blocking others', ({ environment }) =>
  expectDaemonSurvives(environment, async ({ id }) => {
    const socket = await openSocket(environment);
    socket.pause().write(BEAT.repeat(200_000));
    const dropped = waitForClose(socket);
    expect(await sendRequest(environment, { cmd: 'procs-beat', id })).toEqual({ ok: true, known: true });
    await dropped;
  }));

test('the socket rejects connections beyond 1,024 with a retry error', ({ environment }) =>
  expectDaemonSurvives(environment, async () => {
    const sockets = [];
    while (sockets.length < 1024) {
      const socket = await openSocket(environment);
      sockets.push(socket);
      // A periodic round trip keeps the listen backlog short.
      if (sockets.length % 64 === 0) await Promise.all([once(socket, 'data'), socket.write(BEAT)]);
    }
    expect(await sendAndReadReplies(environment, BEAT)).toEqual([
      { ok: false, kind: 'unknown', error: 'too many connections; try again' },
    ]);
    for (const socket of sockets) socket.destroy();
    await waitUntil(async () => (await sendAndReadReplies(environment, BEAT))[0]?.ok);
  }));

test('state directories have mode 700 and files mode 600 regardless of the umask', async ({ environment }) => {
  environment.home = environment.env.GLEANER_HOME = join(environment.root, 'new/state');
  await startDaemon(environment, undefined, { launcher: ['sh', '-c', 'umask 0; exec "$@"', 'sh'] });
  await environment.runGleaner(['keep', String((await startAgent(environment)).pid)]);
  const names = ['.', ...readdirSync(environment.home, { recursive: true })];
  expect(names).toEqual(
    expect.arrayContaining(['control.sock', 'gleaner.log', 'lock', 'procs/owners.json', 'procs/keep']),
  );
  for (const name of names) {
    const stats = statSync(join(environment.home, name), { throwIfNoEntry: false });
    if (stats) expect((stats.mode & 0o777).toString(8), name).toBe(stats.isDirectory() ? '700' : '600');
  }
});

test('a socket path over 103 bytes is relocated to a private directory that clients resolve', async ({
  environment,
}) => {
  const homes = ['1', '2'].map((last) => ({
    env: { GLEANER_HOME: environment.createDirectory(`${'é'.repeat(50)}${last}`) },
  }));
  const daemons = await Promise.all(homes.map((home) => startDaemon(environment, undefined, home)));
  for (const [index, home] of homes.entries()) {
    const { pid, socket } = JSON.parse((await environment.runGleaner(['daemon', 'status', '--json'], home)).stdout);
    expect([pid, statSync(dirname(socket)).mode & 0o777]).toEqual([daemons[index].pid, 0o700]);
    await killChild(daemons[index], 'SIGTERM');
    expect(existsSync(socket)).toBe(false);
  }
});

test('the daemon recreates a deleted socket', ({ environment }) =>
  expectDaemonSurvives(environment, async () => {
    rmSync(join(environment.home, 'control.sock'));
    await waitUntil(() => sendRequest(environment, { cmd: 'version' }).catch(() => {}));
  }));
