import { once } from 'node:events';
import { expect } from 'vitest';
import { connect, createService, takeSlot } from '../../../dist/index.mjs';
import { killChild, sendRequest, startDaemon } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { CLI_PATH } from '../../support/fixtures.mjs';
import { createSlotConfig, getSlotStatus, startSlotDaemon, startSlotRun } from '../../support/slots.mjs';
import { test } from '../../support/test.mjs';

async function startEmbeddedService(environment) {
  const service = createService({ stateDir: environment.home, config: createSlotConfig(1) });
  environment.onClose(() => service.stop());
  await service.start();
  return service;
}

test('a socket lease ends when its connection closes or its TTL expires', async ({ environment }) => {
  await startSlotDaemon(environment);
  const [firstClient, secondClient, thirdClient] = [await connect(), await connect(), await connect()];
  environment.onClose(() => thirdClient.close());
  expect(await firstClient.request({ cmd: 'slot-ask', label: 'first', owner: 'a' })).toMatchObject({ granted: true });
  const second = await secondClient.request({ cmd: 'slot-ask', ttlMs: 50 });
  expect(second).toMatchObject({ granted: false, place: 1, ahead: [{ owner: 'a', label: 'first' }] });
  const { lease } = await thirdClient.request({ cmd: 'slot-ask' });
  firstClient.close();
  expect(await thirdClient.request({ cmd: 'slot-wait', lease })).toEqual({ lease, granted: true });
  expect(await secondClient.request({ cmd: 'slot-free', lease: second.lease })).toEqual({ known: false });
  secondClient.close();
  for (const invalidFields of [{ weight: 0 }, { weight: '2' }, { ttlMs: -1 }, { label: 'x'.repeat(201) }]) {
    const error = expect.stringContaining(Object.keys(invalidFields)[0]);
    expect(await sendRequest(environment, { cmd: 'slot-ask', ...invalidFields })).toMatchObject({
      ok: false,
      refused: true,
      error,
    });
  }
});

test('the command of a wrapper that died before it registered is reaped by its marker', async ({ environment }) => {
  await startSlotDaemon(environment);
  const script = `
    const socket = net.connect(process.env.GLEANER_HOME + '/control.sock');
    socket.write('{"cmd":"slot-ask","wraps":true}\\n');
    const env = { ...process.env, STRAW_BOSS_OWNER: 'run-' + process.pid };
    socket.on('data', () => console.log(child_process.spawn('sleep', ['300'], { env }).pid));`;
  const wrapper = environment.spawn(process.execPath, ['-e', script]);
  const command = await waitUntil(() => Number(wrapper.output.stdout));
  await killChild(wrapper);
  await (await takeSlot()).free();
  expect(isAlive(command)).toBe(false);
});

test('takeSlot waits, supports abort and keeps its lease across a daemon restart', async ({ environment }) => {
  expect(await takeSlot()).toMatchObject({ unqueued: 'no daemon runs', env: {} });
  const daemon = await startSlotDaemon(environment);
  await expect(takeSlot({ ttl: 'soon' })).rejects.toMatchObject({ kind: 'usage' });
  await expect(takeSlot({ weight: 0 })).rejects.toMatchObject({ kind: 'usage' });
  const slot = await takeSlot({ label: 'build' });
  const abort = new AbortController();
  await expect(takeSlot({ signal: abort.signal, onWait: () => abort.abort() })).rejects.toThrow('aborted');
  await waitUntil(async () => (await getSlotStatus(environment)).queue.length === 0);
  expect((await environment.runGleaner(['slot', 'run', 'true'], { env: slot.env })).status).toBe(0);

  await killChild(daemon);
  await startDaemon(environment);
  const next = await startSlotRun(environment);
  expect(next.hasStarted()).toBe(false);
  await slot.free();
  await next.waitForStart();
});

test('an embedded service runs workers in slots and keeps leases across a restart', async ({ environment }) => {
  const service = await startEmbeddedService(environment);
  const options = { cwd: environment.root, label: 'suite' };
  const nested = await service.slots.run(process.execPath, [CLI_PATH, 'slot', 'run', 'true'], options);
  expect(await once(nested.child, 'exit')).toEqual([0, null]);
  const missing = await service.slots.run('no-such-program', [], options);
  expect((await missing.reaped).reason).toBe('did not start');
  // `ttl` starts at the grant, so it must exceed the time to write the lease and spawn.
  const slow = await service.slots.run('sleep', ['300'], { ...options, ttl: '3s' });
  expect((await slow.reaped).reason).toBe('timed out');

  const worker = await service.slots.run('sh', ['-c', 'sleep 300 & echo $!; read line'], options);
  const leak = Number((await once(worker.child.stdout, 'data'))[0]);
  const refusal = expect(service.slots.take()).rejects.toThrow('stopping');
  await waitUntil(async () => (await service.slots.status()).queue.length === 1);
  await service.stop();
  await refusal;
  await service.start();
  expect(await service.slots.status()).toMatchObject({ leases: [{ label: 'suite' }], queue: [] });
  const next = service.slots.take();
  worker.child.stdin.end();
  await next;
  expect(isAlive(leak)).toBe(false);
  await waitForExit(worker.child.pid);
});

test('a worker whose TTL expires before the embedder spawns it is stopped', async ({ environment }) => {
  const { slots } = await startEmbeddedService(environment);
  const env = {
    ...environment.env,
    get STALL() {
      return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2500);
    },
  };
  const { child, reaped } = await slots.run('sleep', ['300'], { cwd: environment.root, env, ttl: '2s' });
  await reaped;
  expect(isAlive(child.pid)).toBe(false);
});

test("an embedded service's hold admits only the specified owner", async ({ environment }) => {
  const { slots } = await startEmbeddedService(environment);
  expect((await slots.hold({ owner: 'a', for: '1m' })).hold).toMatchObject({ owner: 'a', forSeconds: 60 });
  const abort = new AbortController();
  const positions = [];
  const abortedRequest = slots.take({
    owner: 'b',
    signal: abort.signal,
    onWait: (position) => positions.push(position),
  });
  await (await slots.take({ owner: 'a' })).free();
  expect(await waitUntil(() => positions[0])).toMatchObject({ waitsFor: 'hold', heldBy: 'a' });
  abort.abort();
  await expect(abortedRequest).rejects.toThrow('aborted');
  await expect(slots.release({ owner: 'b' })).rejects.toMatchObject({ kind: 'refused' });
  expect([await slots.release({ owner: 'a' }), await slots.release()]).toEqual([true, false]);
  expect(await slots.status()).toMatchObject({ used: 0, queue: [] });
});
