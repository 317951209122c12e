import * as fc from 'fast-check';
import { expect } from 'vitest';
import { Intercom } from '../../src/integrations/intercom.ts';
import { createDecoder } from '../../src/integrations/intercom-frames.ts';
import { waitUntil } from '../support/environment.mjs';
import { encodeFrame, FakeIntercom } from '../support/fake-intercom.mjs';
import { test } from '../support/test.mjs';

function createClient(environment, env = {}, timeoutMs = undefined) {
  const intercom = new Intercom({ ...environment.env, ...env }, timeoutMs);
  environment.onClose(() => intercom.close());
  return intercom;
}

test('Intercom.list returns the other sessions in its scope, or undefined without a broker', async ({
  environment,
}) => {
  expect(await createClient(environment).list()).toBeUndefined();
  const broker = await FakeIntercom.start(environment);
  broker.addSession({ id: 'plain', pid: 7, name: null });
  broker.addSession({ id: 'scoped', pid: 8, scope: 'team' });
  expect(await createClient(environment).list()).toMatchObject([{ id: 'plain', pid: 7 }]);
  expect(await createClient(environment, { PI_INTERCOM_SCOPE_ID: ' team ' }).list()).toMatchObject([{ id: 'scoped' }]);
});

test('Intercom.send succeeds only if the exact target session receives the message', async ({ environment }) => {
  const broker = await FakeIntercom.start(environment);
  const intercom = createClient(environment);
  const tower = broker.addSession({ id: 'w1' });
  broker.addSession({ id: 'w12' });
  expect(await intercom.send(tower, 'one')).toBe(true);
  tower.disconnected = true;
  expect(await intercom.send(tower, 'two')).toBe(false);
  broker.removeSession(tower);
  expect(await intercom.send(tower, 'three')).toBe(false);
  expect(broker.messages).toEqual([{ to: 'w1', text: 'one' }]);
});

test('Intercom keeps its registration only while stayRegistered is set', async ({ environment }) => {
  const broker = await FakeIntercom.start(environment);
  const intercom = createClient(environment);
  intercom.stayRegistered(true);
  await intercom.list();
  const [registration] = broker.clients;
  await intercom.list();
  expect([...broker.clients][0]).toBe(registration);
  intercom.stayRegistered(false);
  await waitUntil(() => broker.clients.size === 0);
  await intercom.list();
  await waitUntil(() => broker.clients.size === 0);
});

test.for([
  ['hangs', () => {}],
  ['closes', (socket) => socket.destroy()],
  ['stops in mid-frame', (socket) => socket.write(encodeFrame({ type: 'sessions' }).subarray(0, 9))],
  ['announces 4 GB', (socket) => socket.write(Buffer.from([255, 255, 255, 255]))],
  ['sends no JSON', (socket) => socket.write(encodeFrame('{"type":'))],
  ['sends an empty frame', (socket) => socket.write(encodeFrame(''))],
  [
    'sends a list of junk',
    (socket, { requestId }) => socket.write(encodeFrame({ type: 'sessions', requestId, sessions: [1] })),
  ],
])(
  'Intercom.list returns undefined for a broker that %s and reconnects on the next call',
  async ([, requestOverride], { environment }) => {
    const broker = await FakeIntercom.start(environment);
    const intercom = createClient(environment, {}, 200);
    broker.requestOverride = requestOverride;
    expect(await intercom.list()).toBeUndefined();
    broker.requestOverride = undefined;
    expect(await waitUntil(() => intercom.list())).toEqual([]);
  },
);

test('the intercom decoder returns the same frames for any chunk size', async () => {
  const ids = fc.array(fc.string({ unit: 'grapheme' }), { maxLength: 5 });
  const property = fc.property(ids, fc.integer({ min: 1, max: 90 }), (messageIds, size) => {
    const replies = messageIds.map((messageId) => ({ type: 'delivery_failed', messageId }));
    const stream = Buffer.concat(
      replies.flatMap((reply) => [encodeFrame({ type: 'session_left' }), encodeFrame(reply), encodeFrame(null)]),
    );
    const decode = createDecoder();
    const decoded = [];
    for (let offset = 0; offset < stream.length; offset += size)
      decoded.push(...decode(stream.subarray(offset, offset + size)));
    expect(decoded).toEqual(replies);
  });
  await fc.assert(property, { seed: 1 });
});
