// why, reap PID…, reap --mine and reap --checkout, with a daemon and with none.
import { describe, expect } from 'vitest';
import { shellQuote } from '../scenarios/scenario-context.mjs';
import { STRATEGIES } from '../scenarios/strategies.mjs';
import { killChild, startAgent } from '../support/daemon.mjs';
import { isAlive } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import { findRule, runJsonCommand, test } from '../support/scenario-test.mjs';
import { commandSucceeds, requireCapability } from '../support/test.mjs';

const NO_FAILURES = { missed: [], killed: [] };
const createRefusal = (pattern) => ({ status: 1, stderr: expect.stringMatching(pattern) });

describe.for(['with a daemon', 'with stored records only'])('%s', (variant) => {
  const applyVariant = (scenario) => variant === 'with a daemon' || killChild(scenario.daemon, 'SIGTERM');

  test("reap PID terminates a live owner's detached leftover and its children, and no protected process", async ({
    scenario,
    environment,
  }) => {
    await scenario.open();
    const worker = await scenario.startWorker();
    const child = scenario.createFixtureProcess('idle');
    const detached = scenario.expectTerminated(await worker.leak(`sh -c ${shellQuote(`${child.line} & wait`)}`));
    scenario.expectTerminated(await child.waitUntilReady());
    const attached = await scenario.startSurvivor(worker, 'idle', { via: '', attached: true });
    const kept = await scenario.startSurvivor(worker, 'idle', { via: 'GLEANER_KEEP=1' });
    await applyVariant(scenario);
    const named = [detached, attached.pid, kept.pid, worker.pid, process.pid, 1];
    const report = await runJsonCommand(environment, ['reap', ...named.map(String)]);
    expect(named.map((pid) => findRule(report, { pid }))).toEqual([
      'named',
      'live-owner',
      'kept',
      'live-owner',
      'protected',
      'protected',
    ]);
    expect(report).toMatchObject({ status: 1, termed: 2 });
    expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
  });

  test("reap --mine terminates only the calling agent's detached leftovers", async ({ scenario }) => {
    await scenario.open();
    const worker = await scenario.startWorker();
    await scenario.startLeak(worker);
    await scenario.startSurvivor(worker, 'idle', { via: '', attached: true });
    await scenario.startSurvivor(await scenario.startWorker());
    await applyVariant(scenario);
    expect(JSON.parse(await worker.sh(`${process.execPath} ${CLI_PATH} reap --mine`))).toMatchObject({ termed: 1 });
    expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
    expect(isAlive(worker.pid)).toBe(true);
    expect(await runJsonCommand(scenario.environment, ['reap', '--mine'])).toMatchObject(
      createRefusal(/inside a registered agent/),
    );
  });

  test('reap --checkout terminates the orphans of an existing or removed worktree', async ({
    scenario,
    environment,
  }) => {
    await scenario.open();
    const [tree, removed] = [environment.createWorktree('tree'), environment.createWorktree('removed')];
    await scenario.startLeak(scenario.startUnownedShell(tree));
    await scenario.startLeak(scenario.startUnownedShell(removed));
    const attached = await scenario.startSurvivor(scenario.startUnownedShell(tree), 'idle', {
      via: '',
      attached: true,
    });
    await scenario.startSurvivor(scenario.startUnownedShell(environment.createWorktree('tree-2')));
    await scenario.startSurvivor(scenario.startUnownedShell(environment.repo));
    const worker = await scenario.startWorker();
    await scenario.startSurvivor(worker);
    await environment.run('rm', ['-r', removed]);
    await applyVariant(scenario);

    expect(await runJsonCommand(environment, ['reap', '--checkout', worker.cwd])).toMatchObject(
      createRefusal(/in use by the live worker/),
    );
    expect(await runJsonCommand(environment, ['reap', '--checkout', environment.repo])).toMatchObject(
      createRefusal(/main checkout/),
    );
    expect(await runJsonCommand(environment, ['reap', '--checkout', 'home'])).toMatchObject(
      createRefusal(/not a linked worktree/),
    );
    expect(await runJsonCommand(environment, ['reap', '--checkout', 'tree', '--dry-run'])).toMatchObject({
      targets: 1,
      termed: 0,
    });
    const report = await runJsonCommand(environment, ['reap', '--checkout', 'tree/']);
    expect([report.checkout, report.termed, findRule(report, attached)]).toEqual([tree, 1, 'not-orphan']);
    expect(await runJsonCommand(environment, ['reap', '--checkout', 'removed'])).toMatchObject({
      status: 0,
      termed: 1,
    });
    expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
  });

  test('why reports the owner, the evidence and the planned decision, by pid and by port', async ({
    scenario,
    environment,
  }) => {
    await scenario.open({ tick: '1h' });
    const worker = await scenario.startWorker();
    const server = await scenario.startProcess(worker, 'listen', { argument: '0' });
    const unmarked = await scenario.startProcess(worker, 'idle', { via: 'env -i setsid' });
    const editor = await scenario.startProcess(worker, 'idle', { as: 'vim' });
    await applyVariant(scenario);
    const runWhy = async (target) => (await runJsonCommand(environment, ['why', String(target)])).processes[0];
    const owner = { id: worker.id, live: true };
    expect(await runWhy(`:${await server.waitForValue('.port')}`)).toMatchObject({
      pid: server.pid,
      owner,
      evidence: 'marker',
    });
    expect(await runWhy(unmarked.pid)).toMatchObject({ owner, evidence: 'cwd', atOwnersEnd: { reap: true } });
    expect(await runWhy(editor.pid)).toMatchObject({ atOwnersEnd: { reap: false, rule: 'shared-service' } });
    expect(await runWhy(scenario.startUnownedShell().pid)).not.toHaveProperty('owner');
    expect((await environment.runGleaner(['why', String(unmarked.pid)])).stdout).toContain(
      `gleaner reap ${unmarked.pid}`,
    );
    expect(await runJsonCommand(environment, ['why', '2147483647'])).toMatchObject(createRefusal(/no process has pid/));
    expect((await runJsonCommand(environment, ['why', ':http'])).status).toBe(2);
  });
});

test('why and reap --mine work inside a `run` without a daemon', async ({ scenario, environment }) => {
  scenario.strategy = STRATEGIES.run;
  const worker = await scenario.startWorker();
  const leak = await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
  const attached = await scenario.startSurvivor(worker, 'idle', { via: '', attached: true });
  for (const { pid } of [leak, attached]) {
    expect((await runJsonCommand(environment, ['why', String(pid)])).processes).toMatchObject([
      { owner: { id: worker.id } },
    ]);
  }
  expect(await runJsonCommand(environment, ['reap', '--checkout', worker.cwd])).toMatchObject({ status: 1 });
  expect(leak.isRunning()).toBe(true);
  expect(JSON.parse(await worker.sh(`${process.execPath} ${CLI_PATH} reap --mine`))).toMatchObject({ termed: 1 });
  expect(await scenario.collectResults(0)).toMatchObject(NO_FAILURES);
});

test("reap --mine is refused in a pane that a user opens in an agent's tmux server", async ({
  scenario,
  environment,
  skip,
}) => {
  requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
  await scenario.open();
  const worker = await scenario.startWorker();
  await scenario.startSurvivor(worker);
  const socket = `${environment.root}/tmux.sock`;
  await worker.sh(`tmux -S ${shellQuote(socket)} new-session -d 'sleep 600' >/dev/null 2>&1`);
  const status = scenario.createFixtureProcess('idle');
  const line = `${shellQuote(process.execPath)} ${shellQuote(CLI_PATH)} reap --mine; echo $? >${shellQuote(status.file)}`;
  await environment.run('tmux', ['-S', socket, 'new-window', line]);
  expect(await status.waitForValue('')).toBe(1);
  expect(await scenario.collectResults(0)).toMatchObject({ killed: [] });
});

test('reap --checkout refuses a main checkout at the path of a former worktree', async ({ scenario, environment }) => {
  await scenario.open();
  const path = environment.createWorktree('app');
  const main = await startAgent(environment, { cwd: path, role: 'main' });
  await scenario.startProcess(main, 'idle', { via: 'env -C ..' });
  await scenario.endWorker(main);
  environment.runGit(environment.repo, 'worktree', 'remove', path);
  environment.runGit(environment.root, 'clone', '-q', environment.repo, path);
  const orphan = await scenario.startProcess(scenario.startUnownedShell(path));
  const { status, stderr } = await runJsonCommand(environment, ['reap', '--checkout', path]);
  expect([status, stderr, orphan.isRunning()]).toEqual([1, expect.stringContaining('is a main checkout'), true]);
});

test('an unknown id whose suffix is the pid of an unrelated process does not count as live', async ({
  scenario,
  environment,
}) => {
  const cwd = environment.createWorktree('tree');
  const unrelated = environment.spawn('sleep', ['120']);
  for (const id of ['job-1', `job-${unrelated.pid}`])
    await scenario.startLeak(scenario.startUnownedShell(cwd), 'idle', { via: `STRAW_BOSS_OWNER=${id} setsid` });
  const agent = environment.spawn(process.execPath, ['-e', 'setInterval(() => {}, 1e3)']);
  await scenario.startSurvivor(scenario.startUnownedShell(cwd), 'idle', {
    via: `STRAW_BOSS_OWNER=job-${agent.pid} setsid`,
  });
  await environment.runGleaner(['reap', '--checkout', cwd]);
  expect(await scenario.collectResults(0)).toMatchObject({ missed: [], killed: [] });
});
