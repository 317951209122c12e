// Tests the built library as an embedder uses it.
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { describe, expect } from 'vitest';
import { connect, createService, withoutMarker } from '../../dist/index.mjs';
import { startAgent, startDaemon } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { LIBRARY_SPECIFIER, runEmbedder, startEmbeddedService } from '../support/library.mjs';
import { createLeakCommand, IGNORE_SIGTERM, waitForLeakPid } from '../support/run.mjs';
import { test } from '../support/test.mjs';

describe('a spawned worker', () => {
  test('is reaped when it crashes immediately, for 20 concurrent workers', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    const workers = Array.from({ length: 20 }, () => service.sh('sleep 120 & kill -KILL $$'));
    const reports = await Promise.all(workers.map(({ reaped }) => reaped));
    expect(reports).toMatchObject(workers.map(({ id }) => ({ owner: id, targets: 1, left: [] })));
    expect(environment.listPids()).toEqual([]);
  });

  test('is terminated by stop() with its descendants, without affecting other workers', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    const worker = service.sh(`trap "" TERM; ${createLeakCommand('leak', IGNORE_SIGTERM)}; exec sleep 120`, {
      grace: '50ms',
    });
    const otherWorker = service.sh('exec sleep 120');
    await waitForLeakPid(environment);
    const report = await worker.stop();
    expect(report).toMatchObject({ reason: 'stopped', killed: expect.any(Number), left: [] });
    expect([await worker.reaped, await worker.stop()]).toEqual([report, report]);
    expect(environment.listPids()).toEqual([otherWorker.child.pid]);
  });

  test.for([
    ['in the event loop turn of its spawn', {}, {}],
    ['in observe mode', { mode: 'observe' }, {}],
    ['when it is kept', {}, { GLEANER_KEEP: '1' }],
  ])('is terminated by stop() %s', async ([, config, env], { environment }) => {
    const worker = (await startEmbeddedService(environment, { config })).sh('trap "" TERM; exec sleep 120', {
      grace: 0.05,
      env: { ...environment.env, ...env },
    });
    await worker.stop();
    expect(isAlive(worker.child.pid)).toBe(false);
  });

  test("receives the marker and Node's spawn options", async ({ environment }) => {
    const service = await startEmbeddedService(environment, { config: { markerKey: 'MINE' } });
    const { child } = service.spawn('echo $MINE $GIVEN', [], { id: 'w7', shell: true, env: { GIVEN: 'yes' } });
    expect(String(await once(child.stdout, 'data'))).toBe('w7 yes\n');
    expect(withoutMarker({ MINE: 'w7', A: '1' }, 'MINE')).toEqual({ A: '1' });
    expect(withoutMarker({ STRAW_BOSS_OWNER: 'w7', A: '1' })).toEqual({ A: '1' });
  });

  test('reports a spawn failure', async ({ environment }) => {
    const worker = (await startEmbeddedService(environment)).spawn('./no-such-command');
    expect(await once(worker.child, 'error')).toMatchObject([{ code: 'ENOENT' }]);
    expect(await worker.stop()).toMatchObject({ reason: 'did not start', targets: 0 });
  });

  test('survives a service stop and is reaped after the next start', async ({ environment }) => {
    const service = await startEmbeddedService(environment);
    const worker = service.sh(`${createLeakCommand()}; exec sleep 120`);
    const pid = await waitForLeakPid(environment);
    await service.procs();
    await service.stop();
    await expect(worker.reaped).rejects.toThrow(/service was stopped/);
    worker.child.kill();
    await once(worker.child, 'exit');
    expect(isAlive(pid)).toBe(true);
    const [[report]] = await Promise.all([once(service, 'reaped'), service.start()]);
    expect([report.owner, isAlive(pid)]).toEqual([worker.id, false]);
  });
});

test("service.handle accepts socket messages, and the service emits events and uses the embedder's logger", async ({
  environment,
}) => {
  const [lines, events] = [[], []];
  const logger = pino({}, { write: (line) => lines.push(JSON.parse(line)) });
  const service = await startEmbeddedService(environment, { logger, socket: false });
  for (const name of ['registered', 'ended', 'reaped']) service.on(name, (value) => events.push([name, value]));
  const agent = await startAgent(environment, { registers: false });
  const { id, pid, cwd } = agent;
  expect(await service.handle({ cmd: 'procs-hello', id, pid, cwd })).toEqual({ ok: true, id });
  expect(await service.handle(null)).toMatchObject({ ok: false, refused: true });
  expect(await service.procs()).toMatchObject({ owners: [{ id, live: true }] });
  await expect(service.reap({ owner: id })).rejects.toMatchObject({ kind: 'refused' });
  await agent.leak('tail -f /dev/null');
  await Promise.all([once(service, 'reaped'), agent.kill()]);
  expect(events).toMatchObject([
    ['registered', { id, live: true }],
    ['ended', { id, endedReason: 'exited' }],
    ['reaped', { owner: id, termed: 1 }],
  ]);
  expect(lines).toContainEqual(expect.objectContaining({ msg: 'procs-reaped', owner: id }));
  expect(readdirSync(environment.createDirectory('embedded')).filter((name) => /log|sock/.test(name))).toEqual([]);
});

test('the protect callback spares its pids, and an invalid result defers the reap', async ({ environment }) => {
  let protectedPids = [];
  const service = await startEmbeddedService(environment, { protect: () => protectedPids });
  const worker = service.sh(`${createLeakCommand('one')}; ${createLeakCommand('two')}; exec sleep 120`);
  const pids = [await waitForLeakPid(environment, 'one'), await waitForLeakPid(environment, 'two')];
  await service.procs();
  protectedPids = undefined;
  worker.child.kill();
  expect((await worker.reaped).deferred).toMatch(/^protect: /);
  expect(pids.map(isAlive)).toEqual([true, true]);
  protectedPids = [pids[0]];
  const [{ decisions }] = await once(service, 'reaped');
  expect(decisions).toContainEqual(expect.objectContaining({ pid: pids[0], reap: false, rule: 'protected' }));
  expect(pids.map(isAlive)).toEqual([true, false]);
});

test('two services and a daemon manage their owners independently', async ({ environment }) => {
  await startDaemon(environment);
  const [firstService, secondService] = [
    await startEmbeddedService(environment),
    await startEmbeddedService(environment, { stateDir: environment.createDirectory('second') }),
  ];
  await expect(startEmbeddedService(environment)).rejects.toThrow(/already runs .* stateDir/);
  const workers = [firstService, secondService].map((service, index) =>
    service.sh(`${createLeakCommand(`leak${index}`)}; exec sleep 120`),
  );
  const pids = [await waitForLeakPid(environment, 'leak0'), await waitForLeakPid(environment, 'leak1')];
  await secondService.procs();
  await workers[0].stop();
  await firstService.stop();
  expect(pids.map(isAlive)).toEqual([false, true]);

  const client = await connect({ stateDir: environment.createDirectory('second'), start: true });
  expect(await client.request({ cmd: 'version' })).toMatchObject({ pid: process.pid, standalone: false, owners: 1 });
  await expect(client.request({ cmd: 'shutdown' })).rejects.toThrow(/part of another program/);
  workers[1].child.kill();
  await waitForExit(pids[1]);
});

test('importing the library starts nothing, and a service adds no signal handler and leaves no handle after stop()', async ({
  environment,
}) => {
  const { result } = await runEmbedder(
    environment,
    `const imported = process.getActiveResourcesInfo().filter((name) => !/Req/.test(name));
    const state = () => ({
      handles: process.getActiveResourcesInfo().filter((name) => name !== 'Timeout' && !/Req/.test(name)),
      listeners: process.eventNames().map(String),
      descriptors: process.getBuiltinModule('fs').readdirSync('/dev/fd').length,
    });
    const service = gleaner.createService({ stateDir: 'embedded' });
    const life = async () => {
      await Promise.all([service.start(), service.start()]);
      await service.spawn('sh', ['-c', 'sleep 120 &'], { stdio: 'ignore' }).reaped;
      service.spawn('sleep', ['120'], { stdio: 'ignore' }).child.unref();
      await gleaner.connect({ stateDir: 'embedded' }).then((client) => client.request({ cmd: 'version' }));
      const running = state();
      await Promise.all([service.stop(), service.stop()]);
      // The client's end of the connection takes a few turns of the event loop to close.
      const deadline = Date.now() + 20_000;
      do await new Promise((resolve) => setTimeout(resolve, 50));
      while (state().handles.length > before.handles.length && Date.now() < deadline);
      return running;
    };
    const before = state();
    const running = await life();
    const stopped = state();
    await life();
    printResult({ bare, imported, before, running, stopped, again: state() });`,
    // Node opens these on first use.
    'process.stdout, process.stderr; const bare = process.getActiveResourcesInfo().filter((name) => !/Req/.test(name))',
  );
  expect(result).toMatchObject({
    imported: result.bare,
    stopped: { handles: result.before.handles },
    running: { listeners: result.before.listeners },
    again: result.stopped,
  });
  expect(existsSync(join(environment.root, 'embedded/control.sock'))).toBe(false);
});

test.for(['stopped', 'terminated'])(
  'a service works in a worker thread, which is then %s',
  async (stopMethod, { environment }) => {
    const inThread = `import(${LIBRARY_SPECIFIER}).then(async ({ createService }) => {
    const service = createService({ stateDir: 'embedded' });
    await service.start();
    const report = await service.spawn('sh', ['-c', 'sleep 120 &'], { stdio: 'ignore' }).reaped;
    service.spawn('sleep', ['120'], { stdio: 'ignore' }).child.unref();
    if (${stopMethod === 'stopped'}) await service.stop();
    process.getBuiltinModule('worker_threads').parentPort.postMessage(report);
  })`;
    const { result } = await runEmbedder(
      environment,
      `const { Worker } = await import('node:worker_threads');
    const { once } = await import('node:events');
    const thread = new Worker(${JSON.stringify(inThread)}, { eval: true });
    const exit = once(thread, 'exit');
    const [report] = await once(thread, 'message');
    if (${stopMethod === 'terminated'}) thread.terminate();
    await exit;
    const successor = gleaner.createService({ stateDir: 'embedded' });
    await successor.start();
    await successor.stop();
    printResult(report);`,
    );
    expect(result).toMatchObject({ termed: 1, left: [] });
  },
);

test('the library names the invalid option in each validation error', async ({ environment }) => {
  const stateDir = environment.createDirectory('embedded');
  const cases = [
    [undefined, /stateDir: is missing/],
    [{ stateDir: '' }, /stateDir: /],
    [{ stateDir, statedir: '' }, /statedir: unknown key/],
    [{ stateDir, socket: 'no' }, /socket: /],
    [{ stateDir, logger: {} }, /logger: expected a pino logger/],
    [{ stateDir, protect: ['tmux'] }, /protect/],
    [{ stateDir, sink: true }, /sink: /],
    [{ stateDir, config: { grace: 'soon' } }, /config.grace: /],
  ];
  for (const [options, expectedError] of cases) expect(() => createService(options)).toThrow(expectedError);
  expect(() => createService({ stateDir }).spawn('true')).toThrow(/await start\(\) first/);

  const service = await startEmbeddedService(environment);
  expect(() => service.spawn('true', { cwd: '/' })).toThrow(/args: expected an array/);
  expect(() => service.spawn('true', [], { grase: 1 })).toThrow(/grase: unknown key/);
  expect(() => service.spawn('true', [], { id: 'a b' })).toThrow(/id: expected/);
  service.sh('exec sleep 120', { id: 'taken' });
  expect(() => service.sh('exec sleep 120', { id: 'taken' })).toThrow(/taken belongs to the live pid/);
  await expect(service.reap({ pid: 7 })).rejects.toThrow(/pid: unknown key/);
  await expect(service.keep(7, { for: 'ever' })).rejects.toThrow(/for: expected/);
  await expect(service.sweep({ tasks: () => [] })).rejects.toThrow(/^tasks: expected a list/);
  expect((await service.handle({ cmd: 'procs-bye', id() {} })).error).toMatch(/^bad message: id: is missing/);
  expect((await service.handle(new (class {})())).error).toMatch(/^bad message: expected a plain object/);
  await expect(connect({ statedir: stateDir })).rejects.toThrow(/statedir/);
  await expect(connect({ stateDir: 7 })).rejects.toThrow(/stateDir/);
});

test('on Windows the library loads, is a no-op and warns once', async ({ environment }) => {
  const { result, stderr } = await runEmbedder(
    environment,
    `const services = [1, 2].map(() => gleaner.createService({ stateDir: 'embedded', config: { protect: { patterns: ['x'] } } }));
    for (const service of services) await service.start();
    const worker = services[0].spawn('true');
    printResult([await gleaner.readTable(), await services[0].handle({ cmd: 'procs-list' }), await worker.reaped, worker.child.exitCode]);
    for (const service of services) await service.stop();`,
    `Object.defineProperty(process, 'platform', { value: 'win32' }); process.dlopen = () => process.exit(9)`,
  );
  expect(result).toMatchObject([[], { ok: false, refused: true }, { targets: 0 }, 0]);
  expect(stderr.match(/on win32 it does nothing/g)).toHaveLength(1);
  expect(existsSync(join(environment.root, 'embedded'))).toBe(false);
});

test('examples/embed.ts reaps its jobs and exits', async ({ environment }) => {
  const { transform } = await import('esbuild');
  const { code } = await transform(readFileSync(join(REPOSITORY_ROOT, 'examples/embed.ts'), 'utf8'), { loader: 'ts' });
  const result = await environment.run(process.execPath, ['--input-type=module'], {
    input: code.replace('"proc-gleaner"', LIBRARY_SPECIFIER),
  });
  const stdout =
    '/tidy: exited, 0 reaped, 0 left\n/crashes: exited, 1 reaped, 0 left\n/hangs: stopped, 2 reaped, 0 left\n';
  expect(result).toMatchObject({ status: 0, stdout, stderr: '' });
  await waitUntil(() => environment.listPids().length === 0);
});
