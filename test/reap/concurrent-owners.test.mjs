// Processes that must survive although they descend from a leak, share its worktree, or reuse its owner's id.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import { sendRequest, startAgent, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { findRule, runJsonCommand, test } from '../support/scenario-test.mjs';
import { commandSucceeds, requireCapability } from '../support/test.mjs';

const NO_FAILURES = { missed: [], killed: [] };

async function startLeakingWorker(scenario) {
  await scenario.open();
  const worker = await scenario.startWorker();
  await scenario.startLeak(worker);
  return worker;
}

test('a reap does not make `timeout` forward SIGTERM to a live worker or to a kept process in its group', async ({
  scenario,
  environment,
  skip,
}) => {
  requireCapability({ skip }, commandSucceeds('timeout', '1', 'true'), 'timeout');
  const worker = await startLeakingWorker(scenario);
  const inner = await scenario.startSurvivor(worker, 'idle', { via: 'timeout 120' });
  await sendRequest(environment, { cmd: 'procs-hello', id: 'inner', pid: inner.pid });
  const [kept, leak] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  await worker.leak(`timeout 120 sh -c ${shellQuote(`GLEANER_KEEP=1 ${kept.line} & ${leak.line}; :`)}`);
  scenario.expectAlive(await kept.waitUntilReady());
  scenario.expectTerminated(await leak.waitUntilReady());
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test('a nested worker keeps the processes that it detached before its hello, and is not a target after its bye', async ({
  scenario,
  environment,
}) => {
  const outer = await startLeakingWorker(scenario);
  const [early, agent] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  const script = `sh -c ${shellQuote(`${early.line} & echo $$ > launcher; wait`)} & exec ${agent.line}`;
  await outer.attach(`env -i -C .. sh -c ${shellQuote(script)}`);
  scenario.expectAlive(await agent.waitUntilReady());
  await scenario.waitForTracked(await early.waitUntilReady());
  const launcher = Number(await waitUntil(() => outer.sh('cat ../launcher')));
  process.kill(launcher);
  await waitForExit(launcher);
  await sendRequest(environment, { cmd: 'procs-hello', id: 'inner', pid: agent.pid });
  await scenario.endWorker(outer);
  expect(early.isRunning()).toBe(true);
  await sendRequest(environment, { cmd: 'procs-bye', id: 'inner' });
  expect(findRule(await sendRequest(environment, { cmd: 'procs-reap', owner: outer.id }), agent)).toBe('live-owner');
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test('a keep record covers an orphan whose parent exited since the last tick', async ({ scenario, environment }) => {
  await scenario.open({ tick: '1h' });
  const worker = await scenario.startWorker();
  const [orphan, kept] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
  await worker.attach(
    `sh -c ${shellQuote(`sh -c ${shellQuote(`${orphan.line} & echo $$ > parent; wait`)} & exec ${kept.line}`)}`,
  );
  await environment.runGleaner(['keep', String((await kept.waitUntilReady()).pid)]);
  await scenario.waitForTracked(scenario.expectAlive(await orphan.waitUntilReady()));
  const parent = Number(await waitUntil(() => worker.sh('cat parent')));
  process.kill(parent);
  await waitForExit(parent);
  await scenario.startLeak(worker);
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

const CLUSTER = `
  const { writeFileSync } = require('node:fs');
  const cluster = require('node:cluster');
  const address = process.argv[2] === '0' ? { port: 0, host: '127.0.0.1' } : { path: process.argv[2] };
  if (cluster.isPrimary) cluster.fork();
  else {
    const server = require('node:net').createServer((client) => {
      writeFileSync('accepted', String(process.pid));
      client.on('error', () => {}).write('.');
    });
    server.listen(address, () => writeFileSync('address', String(server.address().port ?? address.path)));
  }`;

test.for(['0', 'cluster.sock'])(
  'a server on %s that passed a connection to its child is in use until the client exits',
  async (address, { scenario, environment }) => {
    const worker = await startLeakingWorker(scenario);
    const other = await scenario.startWorker();
    writeFileSync(join(environment.root, 'cluster.cjs'), CLUSTER);
    const primary = await worker.leak(`env -C .. ${shellQuote(process.execPath)} cluster.cjs ${address}`);
    const read = (name) => waitUntil(() => other.sh(`cat ../${name} 2>/dev/null`));
    await scenario.startProcess(other, 'connect', { argument: await read('address'), via: 'env -C ..' });
    const child = Number(await read('accepted'));
    await scenario.endWorker(worker);
    expect(findRule(await runJsonCommand(environment, ['reap', '--owner', worker.id]), { pid: primary })).toBe(
      'in-use',
    );
    expect([primary, child].every(isAlive)).toBe(true);
    await other.kill();
    await waitForExit(primary, child);
  },
);

test("the cwd rule skips a live worker's session, a live worker's nested worktree, and a pane's job", async ({
  scenario,
  environment,
}) => {
  const worker = await startLeakingWorker(scenario);
  await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
  const otherWorker = await scenario.startWorker({ cwd: environment.repo });
  await scenario.startSurvivor(otherWorker, 'idle', { via: `env -i -C ${worker.cwd}` });
  const nestedWorker = await scenario.startWorker({
    cwd: environment.createWorktree(`${worker.cwd.split('/').at(-1)}/trees/inner`),
  });
  await scenario.startSurvivor(nestedWorker, 'idle', { via: 'env -i setsid' });
  await scenario.startSurvivor(scenario.startUnownedShell(worker.cwd, { TMUX: '/tmp/tmux,1,0', TMUX_PANE: '%3' }));
  await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test('the cwd rule skips the orphans of a worker that changed into the worktree, or that holds its removed predecessor', async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const holder = await scenario.startWorker({ cwd: environment.createWorktree('tree') });
  environment.runGit(environment.repo, 'worktree', 'remove', holder.cwd);
  const recreated = await scenario.startWorker({ cwd: environment.createWorktree('tree') });
  await scenario.startSurvivor(holder, 'idle', { via: 'env -i setsid' });
  await scenario.startLeak(recreated, 'idle', { via: 'env -i setsid' });
  const shared = await scenario.startWorker();
  const movedWorker = scenario.startUnownedShell(shared.cwd);
  await sendRequest(environment, { cmd: 'procs-hello', id: 'moved', pid: movedWorker.pid, cwd: environment.repo });
  await scenario.startSurvivor(movedWorker, 'idle', { via: 'env -i setsid' });
  for (const worker of [recreated, shared]) await scenario.endWorker(worker);
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test("a session's end spares a server below a launcher whose stdin comes from the session", async ({
  scenario,
  environment,
  skip,
}) => {
  requireCapability({ skip }, commandSucceeds('timeout', '1', 'true'), 'timeout');
  await scenario.open();
  const [server, helper] = [
    scenario.createFixtureProcess('listen', { argument: '0' }),
    scenario.createFixtureProcess('idle'),
  ];
  const script = `for (const line of process.argv.slice(1)) child_process.exec('exec timeout 120 ' + line)`;
  const session = environment.spawn(process.execPath, ['-e', script, server.line, helper.line]);
  scenario.expectAlive(await server.waitUntilReady());
  scenario.expectTerminated(await helper.waitUntilReady());
  await sendRequest(environment, { cmd: 'procs-hello', id: 'session', pid: session.pid, role: 'session' });
  session.kill('SIGKILL');
  await waitForReap(environment, 'session');
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test('an orphan that was spared for a `gleaner run` in the same worktree is reaped when the run ends', async ({
  scenario,
  environment,
}) => {
  await scenario.open({ tick: '1h' });
  const worker = await scenario.startWorker();
  const command = scenario.createFixtureProcess('idle');
  const run = environment.runGleaner(['run', '--', 'sh', '-c', `exec ${command.line}`], { cwd: worker.cwd });
  await command.waitUntilReady();
  await waitUntil(async () => (await sendRequest(environment, { cmd: 'procs-list' })).owners.length === 2);
  const orphan = await scenario.startProcess(worker, 'idle', { via: 'env -i setsid' });
  await scenario.endWorker(worker);
  expect(orphan.isRunning()).toBe(true);
  process.kill(command.pid);
  await run;
  await waitForExit(orphan.pid);
});

test("an agent that reuses an ended owner's id is spared temporarily, and reaped if it sends no hello", async ({
  scenario,
  environment,
}) => {
  await scenario.open();
  const first = await startAgent(environment, { id: 'builder' });
  await scenario.startSurvivor(first, 'idle', { via: 'GLEANER_KEEP=1 setsid' });
  await first.kill();
  await waitForReap(environment, 'builder');
  const second = await startAgent(environment, { id: 'builder', registers: false });
  const report = await sendRequest(environment, { cmd: 'procs-reap', owner: 'builder', dryRun: true });
  expect(findRule(report, second)).toBe('live-owner');
  await waitForExit(second.pid);
});
