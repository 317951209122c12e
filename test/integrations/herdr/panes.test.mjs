// Tests how the daemon handles panes that close, move or transfer to a new Herdr server.
import { describe, expect } from 'vitest';
import { createService } from '../../../dist/index.mjs';
import { killChild, readLog, sendRequest, startAgent, startDaemon, waitForReap } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr, SECRET } from '../../support/fake-herdr.mjs';
import {
  leakFromPane,
  openTerminalPane,
  startInPane,
  waitForPaneTracked,
  waitForSnapshot,
} from '../../support/panes.mjs';
import { test } from '../../support/test.mjs';

async function startFixture(environment, options) {
  const daemon = await startDaemon(environment, { grace: '200ms' });
  const herdr = await FakeHerdr.start(environment, options);
  const workspace = herdr.openWorkspace({ checkout: environment.createWorktree('wt') });
  return { daemon, herdr, workspace, pane: await waitForPaneTracked(herdr, herdr.openPane(workspace)) };
}

const findOwner = async (environment, id) =>
  (await sendRequest(environment, { cmd: 'procs-list' })).owners.find((candidate) => candidate.id === id);
const listPaneReaps = (environment) =>
  readLog(environment, 'procs-reaped').filter(({ owner }) => owner === 'a closed pane');
const waitForPaneReap = (environment, count = 1) =>
  waitUntil(() => listPaneReaps(environment)[count - 1], 'the reap of a pane');

/** Registers owner `id` for a process on the terminal of `pane` that ignores SIGHUP. */
async function registerInPane(environment, pane, id, background = '') {
  pane.type(`sh -c 'trap "" HUP; echo ${id}=$$.; exec sleep 300' ${background}`);
  const pid = Number((await waitUntil(() => new RegExp(`${id}=(\\d+)\\.`).exec(pane.output.stdout)))[1]);
  await waitUntil(async () => (await sendRequest(environment, { cmd: 'procs-hello', id, pid, pane: pane.id })).ok);
  return pid;
}

describe('an owner in a Herdr pane', () => {
  test.for([
    ['its pane closes', ({ herdr, pane }) => herdr.closePane(pane)],
    ['its workspace closes', ({ herdr, workspace }) => herdr.closeWorkspace(workspace)],
    ["its pane's shell exits", ({ pane }) => pane.type('exit')],
  ])('ends when %s, and is not itself a target', async ([, close], { environment }) => {
    const fixture = await startFixture(environment, { session: 'named' });
    const agent = await startAgent(environment, { pane: fixture.pane.id, terminal: fixture.pane.info.terminal_id });
    const leak = await agent.leak('sleep 300');
    await close(fixture);
    await waitForExit(leak);
    expect(await waitForReap(environment, agent.id)).toMatchObject({ reason: 'its terminal closed' });
    expect(isAlive(agent.pid)).toBe(true);
    expect(JSON.stringify(readLog(environment))).not.toContain(SECRET);
  });

  test('stays live after a replayed event, a pane move, a server restart and a malformed reply', async ({
    environment,
  }) => {
    const { herdr, pane } = await startFixture(environment);
    const agent = await startAgent(environment, { pane: pane.id, terminal: pane.info.terminal_id });
    const leak = await agent.leak('sleep 300');
    herdr.emit('pane_closed', { pane_id: pane.id, workspace_id: pane.info.workspace_id });
    herdr.movePane(pane, herdr.openWorkspace());
    await waitForSnapshot(herdr);
    expect(await findOwner(environment, agent.id)).toMatchObject({ live: true, pane: pane.id });
    await herdr.restart();
    await waitUntil(() => herdr.subscribers === 1);
    await waitForSnapshot(herdr);
    herdr.overrides['session.snapshot'] = () => '{"id":"gleaner","result":{"snapshot":{}}}\n';
    herdr.emit('pane_closed', { pane_id: pane.id, workspace_id: pane.info.workspace_id });
    await waitUntil(() => readLog(environment, 'herdr-unanswered').length > 0);
    herdr.overrides = {};
    await waitForSnapshot(herdr);
    expect([(await findOwner(environment, agent.id)).live, isAlive(leak)]).toEqual([true, true]);

    await herdr.closePane(pane);
    await waitForExit(leak);
  });

  test('ends with a pane that was in no snapshot, but not for a terminal unknown to Herdr', async ({ environment }) => {
    const { herdr } = await startFixture(environment);
    const unrelatedAgent = await startAgent(environment, { terminal: 'term_of_another_herdr' });
    herdr.overrides['session.snapshot'] = () => 'unreadable\n';
    const pane = herdr.openPane();
    const agent = await startAgent(environment, { terminal: pane.info.terminal_id });
    await herdr.closePane(pane);
    herdr.overrides = {};
    await waitUntil(async () => !(await findOwner(environment, agent.id)).live);
    expect((await findOwner(environment, unrelatedAgent.id)).live).toBe(true);
  });

  test('stays live while its shell runs, even if a new server lists no panes yet', async ({ environment }) => {
    const { herdr, pane } = await startFixture(environment);
    const agent = await startAgent(environment, { terminal: pane.info.terminal_id });
    await herdr.stop();
    herdr.panes = [];
    await herdr.listen();
    await waitUntil(() => herdr.subscribers === 1);
    for (const _ of [1, 2]) await waitForSnapshot(herdr);
    expect((await findOwner(environment, agent.id)).live).toBe(true);
    await killChild(pane.shell);
    await waitUntil(async () => !(await findOwner(environment, agent.id)).live);
  });

  test('is associated with its terminal unless it is a background job or has only the pane id', async ({
    environment,
  }) => {
    const { herdr, workspace } = await startFixture(environment);
    const pane = await waitForPaneTracked(herdr, await openTerminalPane(environment, herdr, workspace));
    await registerInPane(environment, pane, 'job', '&');
    await registerInPane(environment, pane, 'agent');
    await startAgent(environment, { id: 'detached', pane: pane.id });
    await herdr.closePane(pane);
    await waitForSnapshot(herdr);
    expect((await findOwner(environment, 'agent')).live).toBe(true);

    await killChild(pane.host);
    await waitUntil(async () => (await findOwner(environment, 'agent')).endedReason === 'its terminal closed');
    expect([(await findOwner(environment, 'job')).live, (await findOwner(environment, 'detached')).live]).toEqual([
      true,
      true,
    ]);
  });

  test('is ended at the next daemon start if its terminal closed while no daemon was running', async ({
    environment,
  }) => {
    const { daemon, herdr, workspace } = await startFixture(environment);
    const pane = await waitForPaneTracked(herdr, await openTerminalPane(environment, herdr, workspace));
    await registerInPane(environment, pane, 'agent');
    await killChild(daemon, 'SIGTERM');
    await Promise.all([herdr.closePane(pane), killChild(pane.host), waitForExit(pane.shellPid)]);
    await startDaemon(environment);
    await waitUntil(async () => (await findOwner(environment, 'agent')).endedReason === 'its terminal closed');
  });
});

describe('closing a pane without an owner', () => {
  test('reaps only the orphans started in its worktree during its lifetime', async ({ environment }) => {
    const { herdr, workspace, pane: first } = await startFixture(environment);
    const outside = herdr.openPane(herdr.openWorkspace());
    const unmarkedEnvArgs = `-u HERDR_PANE_ID -C '${workspace.checkout}'`;
    await herdr.closePane(first);
    await waitForPaneReap(environment);
    const older = await leakFromPane(outside, unmarkedEnvArgs);
    const pane = await waitForPaneTracked(herdr, herdr.openPane(workspace));
    const leaks = [await leakFromPane(pane), await leakFromPane(pane, '-u HERDR_PANE_ID')];
    const expectedSurvivors = [
      older,
      await leakFromPane(pane, `-C '${environment.root}'`),
      await leakFromPane(pane, 'GLEANER_KEEP=1'),
      await leakFromPane(pane, 'STRAW_BOSS_OWNER=other'),
      await leakFromPane(outside, `-C '${workspace.checkout}'`),
      await startInPane(outside, `env ${unmarkedEnvArgs} sleep 300`),
    ];
    await herdr.closePane(pane);
    expect(await waitForPaneReap(environment, 2)).toMatchObject({ reason: `the pane ${pane.id} closed`, targets: 2 });
    expect([...leaks, ...expectedSurvivors].filter(isAlive)).toEqual(expectedSurvivors);
  });

  test('reaps nothing in a main worktree, after a main agent, or when the pane only moved', async ({ environment }) => {
    const { herdr, workspace, pane } = await startFixture(environment);
    const inMain = await waitForPaneTracked(herdr, herdr.openPane(herdr.openWorkspace({ checkout: environment.repo })));
    const moved = await waitForPaneTracked(
      herdr,
      herdr.openPane(herdr.openWorkspace({ checkout: environment.createWorktree('other') })),
    );
    const orphans = [await leakFromPane(inMain), await leakFromPane(pane), await leakFromPane(moved)];
    const main = await startAgent(environment, { role: 'main', pane: pane.id, cwd: workspace.checkout });
    await main.kill();
    await waitForReap(environment, main.id);
    herdr.movePane(moved, herdr.openWorkspace());
    await Promise.all([herdr.closePane(inMain), herdr.closePane(pane)]);
    await waitForSnapshot(herdr);
    await herdr.closePane(
      await waitForPaneTracked(
        herdr,
        herdr.openPane(herdr.openWorkspace({ checkout: environment.createWorktree('last') })),
      ),
    );
    await waitForPaneReap(environment);
    expect([listPaneReaps(environment).length, orphans.filter(isAlive)]).toEqual([1, orphans]);
  });

  test('defers the reap while another pane uses the worktree, including one with the same id in another session', async ({
    environment,
  }) => {
    const { herdr, workspace, pane } = await startFixture(environment);
    const second = await FakeHerdr.start(environment, { session: 'second' });
    const sameIdPane = await waitForPaneTracked(
      second,
      second.openPane(second.openWorkspace({ checkout: workspace.checkout })),
    );
    expect(sameIdPane.id).toBe(pane.id);
    const orphans = [await leakFromPane(pane), await leakFromPane(sameIdPane)];
    await herdr.closePane(pane);
    expect(await waitForPaneReap(environment)).toMatchObject({ targets: 0 });
    expect(orphans.filter(isAlive)).toEqual(orphans);
    await second.closePane(sameIdPane);
    await waitForExit(...orphans);
  });

  test('reaps once an unresponsive Herdr replies, and spares processes started in the meantime', async ({
    environment,
  }) => {
    const { herdr, workspace, pane } = await startFixture(environment);
    const outside = await waitForPaneTracked(herdr, herdr.openPane(herdr.openWorkspace()));
    const leak = await leakFromPane(pane);
    herdr.isUnresponsive = true;
    await herdr.closePane(pane);
    await waitUntil(() => readLog(environment, 'herdr-unanswered').length > 0);
    const later = await leakFromPane(outside, `-u HERDR_PANE_ID -C '${workspace.checkout}'`);
    expect(isAlive(leak)).toBe(true);
    herdr.isUnresponsive = false;
    await waitForPaneReap(environment);
    expect([leak, later].filter(isAlive)).toEqual([later]);
  });

  test('reaps even if Herdr reports no shell pid or the worktree was removed', async ({ environment }) => {
    const { herdr, pane } = await startFixture(environment);
    const leaks = [await leakFromPane(pane)];
    environment.runGit(environment.repo, 'worktree', 'remove', pane.info.cwd);
    await herdr.closePane(pane);
    await waitForPaneReap(environment);
    herdr.overrides['pane.process_info'] = ({ pane_id }) => ({ type: 'pane_process_info', process_info: { pane_id } });
    const bare = await waitForPaneTracked(
      herdr,
      herdr.openPane(herdr.openWorkspace({ checkout: environment.createWorktree('other') })),
    );
    leaks.push(await leakFromPane(bare));
    await herdr.closePane(bare);
    await waitForExit(...leaks);
  });
});

test('an embedded service stops promptly while Herdr hangs and leaves no connection', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const service = createService({ stateDir: environment.home });
  environment.onClose(() => service.stop());
  await service.start();
  await waitForPaneTracked(herdr, herdr.openPane());
  herdr.isUnresponsive = true;
  const requestCount = herdr.requests('session.snapshot').length;
  herdr.openPane();
  await waitUntil(() => herdr.requests('session.snapshot').length > requestCount);
  await service.stop();
  await waitUntil(() => herdr.subscribers === 0);
  expect(readLog(environment, 'herdr-unanswered')).toEqual([]);
});
