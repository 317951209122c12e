// Panes, `sb` servers and the intercom broker are spared even if an ended worker started them.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readLog, sendRequest, startAgent, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import { openTerminalPane, waitForPaneTracked } from '../../support/panes.mjs';
import { test } from '../../support/test.mjs';

const waitForPidFile = (file) => waitUntil(() => Number(readFileSync(file, { encoding: 'utf8', flag: 'a+' })), file);
const readStartTime = (pid) =>
  execFileSync('ps', ['-o', 'lstart=', '-p', String(pid)], { env: { ...process.env, TZ: 'UTC', LC_ALL: 'C' } })
    .toString()
    .trim();

/** Opens a pane with the marker of `worker`, as if the worker had started Herdr, and a foreground job. */
async function openMarkedPane(environment, herdr, worker) {
  const pane = await openTerminalPane(environment, herdr, undefined, [`STRAW_BOSS_OWNER=${worker.id}`]);
  pane.type(`sh -c 'echo $$ >job; exec sleep 300'`);
  const job = await waitForPidFile(join(environment.root, 'job'));
  pane.foreground = [{ pid: job, name: 'sleep' }];
  return { pane: await waitForPaneTracked(herdr, pane), job };
}

async function startWorker(environment) {
  await startDaemon(environment, { grace: '200ms' });
  return startAgent(environment);
}

test("a live pane's shell and foreground job are spared, and the shell cannot register as an owner", async ({
  environment,
}) => {
  const worker = await startWorker(environment);
  const herdr = await FakeHerdr.start(environment);
  const { pane, job } = await openMarkedPane(environment, herdr, worker);
  const leak = await worker.leak('sleep 300');
  expect(await sendRequest(environment, { cmd: 'procs-hello', id: 'x', pid: pane.shellPid })).toMatchObject({
    refused: true,
  });
  await worker.kill();
  await waitForReap(environment, worker.id);
  expect([pane.shellPid, job, leak].filter(isAlive)).toEqual([pane.shellPid, job]);
  const { decisions } = await sendRequest(environment, { cmd: 'procs-reap', owner: worker.id, dryRun: true });
  expect(decisions).toMatchObject([
    { pid: pane.shellPid, rule: 'protected', reason: `the shell of the live pane ${pane.id}` },
    { pid: job, rule: 'protected', reason: `the foreground of the live pane ${pane.id}` },
  ]);
});

test('a reap defers possible pane processes while Herdr hangs and evaluates them once it replies', async ({
  environment,
}) => {
  const worker = await startWorker(environment);
  const herdr = await FakeHerdr.start(environment);
  const { pane, job } = await openMarkedPane(environment, herdr, worker);
  pane.foreground = undefined;
  const leak = await worker.leak('sleep 300');
  await sendRequest(environment, { cmd: 'procs-list' });
  herdr.isUnresponsive = true;
  await worker.kill();
  await waitForExit(leak);
  expect((await waitUntil(() => readLog(environment, 'procs-deferred')[0])).why).toContain('did not answer');
  expect([pane.shellPid, job].every(isAlive)).toBe(true);
  herdr.isUnresponsive = false;
  await waitForExit(job);
  expect(isAlive(pane.shellPid)).toBe(true);
});

test('`sb` servers and the broker are spared with their launchers and children, unless the record is stale', async ({
  environment,
}) => {
  const worker = await startWorker(environment);
  const server = `require('fs').writeFileSync(process.argv[2], String(child_process.spawn('sleep', ['300']).pid))`;
  writeFileSync(join(environment.root, 'server.cjs'), `const child_process = require('child_process'); ${server}`);
  const launchServer = async (name) => {
    const launcher = await worker.leak(
      `sh -c '"${process.execPath}" server.cjs ${name}.child & echo $! >${name}; wait'`,
    );
    const [pid, child] = [
      await waitForPidFile(join(environment.root, name)),
      await waitForPidFile(join(environment.root, `${name}.child`)),
    ];
    return { pid, all: [launcher, pid, child] };
  };
  const [sb, named, broker, stale] = [
    await launchServer('sb'),
    await launchServer('named'),
    await launchServer('broker'),
    await launchServer('stale'),
  ];
  const writeServerRecord = (slot, { pid }, started = readStartTime(pid)) =>
    writeFileSync(
      join(environment.createDirectory('home/.pi/agent/straw-boss', slot), 'server.json'),
      JSON.stringify({ pid, started }),
    );
  writeServerRecord('', sb);
  writeServerRecord('servers/0a', named);
  writeServerRecord('servers/0b', stale, 'Mon Jan  1 00:00:00 2001');
  writeFileSync(join(environment.createDirectory('home/.pi/agent/intercom'), 'broker.pid'), String(broker.pid));
  for (const { pid } of [sb, broker]) {
    expect(await sendRequest(environment, { cmd: 'procs-hello', id: 'x', pid })).toMatchObject({ refused: true });
  }

  await worker.kill();
  await waitForReap(environment, worker.id);
  const spared = [...sb.all, ...named.all, ...broker.all];
  expect([...spared, ...stale.all].filter(isAlive)).toEqual(spared);
});
