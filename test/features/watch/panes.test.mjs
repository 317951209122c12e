// Tests the watch with fake Herdr and pi-intercom servers and real processes in the panes.

import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import { expect } from 'vitest';
import { Panes } from '../../../src/features/watch/panes.ts';
import { DEFAULT_SETTINGS } from '../../../src/owners/settings.ts';
import { Engine } from '../../../src/reap/engine.ts';
import { createWatchSources } from '../../../src/service/components/watch-sources.ts';
import { readLog, sendRequest, startAgent } from '../../support/daemon.mjs';
import { waitUntil } from '../../support/environment.mjs';
import { FakeHerdr, SECRET } from '../../support/fake-herdr.mjs';
import { encodeFrame, FakeIntercom } from '../../support/fake-intercom.mjs';
import { piLine as pi } from '../../support/session-lines.mjs';
import { test } from '../../support/test.mjs';
import {
  listNotices,
  listNotifiedPids,
  startWatch,
  waitForNotice,
  waitForSamples,
  writeSessionFile,
} from '../../support/watch.mjs';

/** Opens a new pane that runs an unregistered pi. */
async function openPiPane(environment, herdr, { workspace, lines = [pi.prompt()], env, ...info } = {}) {
  const agent = await startAgent(environment, { registers: false, env });
  const agent_session = {
    source: 'herdr:pi',
    agent: 'pi',
    kind: 'path',
    value: writeSessionFile(environment, ...lines),
  };
  const pane = herdr.openPane(workspace, {
    shellPid: agent.pid,
    agent: 'pi',
    agent_status: 'idle',
    agent_session,
    ...info,
  });
  pane.foreground = [{ pid: agent.pid, name: 'pi' }];
  return Object.assign(pane, { agent, pid: agent.pid });
}

const WORKING = { agent_status: 'working' };

test("a stalled pi is reported to the parent workspace's tower and to Herdr, with its name escaped", async ({
  environment,
}) => {
  const [herdr, broker] = [await FakeHerdr.start(environment), await FakeIntercom.start(environment)];
  const parent = herdr.openWorkspace({ id: 'wA', checkout: environment.repo });
  herdr.openWorkspace({ id: 'wH', tokens: { sb_head: '1' } });
  for (const id of ['sb-tower-wa1', 'sb-tower-wh', 'sb-tower-wa']) broker.addSession({ id });
  await openPiPane(environment, herdr, { workspace: parent, agent_status: 'blocked', lines: [pi.calls(['a'])] });
  const pane = await openPiPane(environment, herdr, {
    workspace: herdr.openWorkspace({ checkout: environment.createWorktree('a') }),
    ...WORKING,
  });
  broker.addSession({ pid: pane.pid, id: 'a"; rm -rf\n:1', name: 'x"\n\x1b[2JStop pid 1' });
  await startWatch(environment);

  await waitUntil(() => broker.messages.length > 0 && herdr.notifications.length > 0);
  await waitForSamples(environment, 3);
  expect(broker.messages).toEqual([{ to: 'sb-tower-wa', text: (await waitForNotice(environment, pane.pid)).text }]);
  expect(broker.messages[0].text).toContain(`pane ${pane.id}, session "arm-rf:1" named "x\\"\\n\\u001b[2JStop pid 1"`);
  expect(herdr.notifications).toEqual([
    {
      title: `Stalled agent: pid ${pane.pid} in pane ${pane.id} (silent)`,
      body: expect.stringMatching(/^Read pane.*handoff\.$/),
    },
  ]);
  expect(JSON.stringify(readLog(environment))).not.toContain(SECRET);
});

test('an incident survives a pane move and a Herdr restart, and ends silently when the pane closes', async ({
  environment,
}) => {
  const herdr = await FakeHerdr.start(environment);
  const pane = await openPiPane(environment, herdr, WORKING);
  await startWatch(environment);
  await waitForNotice(environment, pane.pid);
  herdr.movePane(pane, herdr.openWorkspace());
  await waitForSamples(environment, 2);
  await herdr.restart();
  await waitForSamples(environment, 6);
  expect(readLog(environment, 'stall-ended')).toEqual([]);
  await herdr.closePane(pane);
  await waitUntil(() => readLog(environment, 'stall-ended').length > 0);
  await waitForSamples(environment, 5);
  expect(listNotices(environment)).toHaveLength(1);
});

test("an unregistered pi's descendants distinguish a build from a stuck call", async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const calling = { ...WORKING, lines: [pi.calls(['a'])] };
  const [building, stuck] = [
    await openPiPane(environment, herdr, calling),
    await openPiPane(environment, herdr, calling),
  ];
  await building.agent.attach(`sh -c 'while :; do sleep 0.02; done'`);
  const holder = await stuck.agent.attach('sleep 100');
  await startWatch(environment, { stallWatch: { stuckCallMinutes: 6 } });
  expect((await waitForNotice(environment, stuck.pid)).text).toContain(`"sleep" (pid ${holder})`);
  await waitForSamples(environment, 3);
  expect(listNotifiedPids(environment)).toEqual([stuck.pid]);
});

test("a session's reported pid is used only if pi-intercom locates it in that pane or has no location", async ({
  environment,
}) => {
  const [herdr, broker] = [await FakeHerdr.start(environment), await FakeIntercom.start(environment)];
  const openReportedPane = async (getLocation) => {
    const pane = Object.assign(await openPiPane(environment, herdr, WORKING), { foreground: [] });
    const id = basename(pane.info.agent_session.value, '.jsonl').split('_')[1];
    broker.addSession({ id, pid: pane.pid, herdrLocation: getLocation(pane) });
    return pane;
  };
  const inSamePane = await openReportedPane(({ id }) => ({ status: 'current', paneId: id }));
  const withoutLocation = await openReportedPane(() => ({ status: 'unavailable', paneId: 'w9:p9' }));
  const inOtherPane = await openReportedPane(() => ({ status: 'current', paneId: 'w9:p9' }));
  await startWatch(environment);
  await Promise.all([waitForNotice(environment, inSamePane.pid), waitForNotice(environment, withoutLocation.pid)]);
  await waitForSamples(environment, 3);
  expect(listNotices(environment)).toHaveLength(2);
  expect(readLog(environment, 'stall-unresolved')).toMatchObject([{ pane: inOtherPane.id }]);
});

test('the watch queries eight panes per sample round-robin and backs off for a pane without pi', async ({
  environment,
}) => {
  const herdr = await FakeHerdr.start(environment);
  const paneWithoutPi = herdr.openPane(undefined, { agent: 'pi' });
  for (let count = 0; count < 11; count++) await openPiPane(environment, herdr);
  const engine = new Engine({ settings: DEFAULT_SETTINGS, stateDirs: [] });
  environment.onClose(() => engine.close());
  const warnings = [];
  const panes = new Panes(createWatchSources(engine), { warn: ({ pane }, event) => warnings.push([pane, event]) });
  const rounds = [];
  while (rounds.length < 100) {
    herdr.traffic = [];
    await panes.refresh(environment.env);
    await panes.findPis();
    rounds.push(herdr.requests('pane.process_info').map(({ params }) => params.pane_id));
  }
  expect(new Set(rounds.map(({ length }) => length))).toEqual(new Set([8]));
  expect(new Set(rounds.slice(0, 2).flat()).size).toBe(12);
  expect(rounds.flatMap((round, index) => (round.includes(paneWithoutPi.id) ? index : []))).toEqual([
    0, 2, 6, 14, 30, 62, 94,
  ]);
  expect(warnings).toEqual([[paneWithoutPi.id, 'stall-unresolved']]);
});

test('the missing signal applies to a previously listed session or one with a role in the same scope', async ({
  environment,
}) => {
  const [herdr, broker] = [await FakeHerdr.start(environment), await FakeIntercom.start(environment)];
  const tokens = { sb_role: 'member' };
  const withRole = await openPiPane(environment, herdr, { tokens });
  await openPiPane(environment, herdr, { tokens, env: { PI_INTERCOM_SCOPE_ID: 'other' } });
  await openPiPane(environment, herdr, { tokens, env: { PI_CODING_AGENT_DIR: '/other' } });
  await openPiPane(environment, herdr);
  const listed = await openPiPane(environment, herdr);
  const session = broker.addSession({ pid: listed.pid });
  await startWatch(environment);
  expect((await waitForNotice(environment, withRole.pid)).signals).toEqual(['missing']);
  broker.removeSession(session);
  expect((await waitForNotice(environment, listed.pid)).text).toContain(`session "${session.id}"`);
  expect(listNotifiedPids(environment)).toEqual([withRole.pid, listed.pid]);
});

test('a session that is absent after a restart is reported missing, and the broker is disconnected after its exit', async ({
  environment,
}) => {
  const broker = await FakeIntercom.start(environment);
  const service = await startWatch(environment);
  const agent = await startAgent(environment);
  const session = broker.addSession({ pid: agent.pid });
  await waitForSamples(environment, 3);
  expect(broker.clients.size).toBe(1);
  await service.stop();
  broker.removeSession(session);
  await service.start();
  expect((await waitForNotice(environment, agent.pid)).signals).toEqual(['missing']);
  await agent.kill();
  await waitForSamples(environment, 3);
  const { listCount } = broker;
  await waitForSamples(environment, 3);
  expect([broker.clients.size, broker.listCount]).toEqual([0, listCount]);
});

test.for([
  ['hangs', () => {}, 1],
  ['sends a bad frame', (socket) => socket.write(encodeFrame('{"type":')), 4],
])(
  'a broker that %s causes no missing signal and suppresses no other signal',
  async ([, requestOverride, silentMinutes], { environment }) => {
    const broker = await FakeIntercom.start(environment);
    await startWatch(environment, { stallWatch: { silentMinutes, missingMinutes: 1 } });
    const agent = await startAgent(environment, {
      sessionFile: writeSessionFile(environment, pi.prompt()),
      activity: 'idle',
    });
    const session = broker.addSession({ pid: agent.pid, status: 'idle' });
    await waitForSamples(environment, 3);
    broker.requestOverride = requestOverride;
    broker.removeSession(session);
    await sendRequest(environment, { cmd: 'procs-beat', id: agent.id, activity: 'working' });
    expect((await waitForNotice(environment, agent.pid)).signals).toEqual(['silent']);
  },
);

test('an undeliverable notice is logged once and stays queued across a restart until the head tower joins', async ({
  environment,
}) => {
  const [herdr, broker] = [
    await FakeHerdr.start(environment, { session: 'named' }),
    await FakeIntercom.start(environment),
  ];
  herdr.openWorkspace({ id: 'wH', tokens: { sb_head: '1' } });
  broker.addSession({ id: 'sb-tower-wh' });
  const [pane, exiting] = [
    await openPiPane(environment, herdr, WORKING),
    await openPiPane(environment, herdr, WORKING),
  ];
  const service = await startWatch(environment);
  await waitUntil(() => readLog(environment, 'stall-untold').length === 2);
  await exiting.agent.kill();
  await service.stop();
  await service.start();
  await waitForSamples(environment, 3);
  const id = `sb-tower-${createHash('sha256').update(herdr.socket).digest('hex').slice(0, 8)}-wh`;
  broker.addSession({ id });
  await waitUntil(() => broker.messages.length > 0);
  await waitForSamples(environment, 3);
  expect(broker.messages).toEqual([{ to: id, text: (await waitForNotice(environment, pane.pid)).text }]);
  expect([readLog(environment, 'stall-untold').length, herdr.notifications.length]).toEqual([2, 2]);
});

test('the sink receives the workspace id, and delivery is retried until it succeeds', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const pane = await openPiPane(environment, herdr, WORKING);
  const attempts = [];
  const sinkBehaviours = [() => Promise.reject(new Error('full')), () => new Promise(() => {}), () => {}];
  await startWatch(
    environment,
    { notify: { timeout: '3s' } },
    { sink: (notice) => sinkBehaviours[attempts.push(notice) - 1]() },
  );
  await waitUntil(() => readLog(environment, 'notice-delivered').length > 0);
  await waitForSamples(environment, 3);
  const { messageId } = await waitForNotice(environment, pane.pid);
  expect(attempts).toMatchObject(Array(3).fill({ messageId, pane: pane.id, workspace: pane.info.workspace_id }));
  expect(readLog(environment, 'stall-untold')).toMatchObject([{ why: 'full' }]);
});

test('with towerRuns disabled, no tower is notified and this is logged once', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const pane = await openPiPane(environment, herdr, WORKING);
  const attempts = [];
  const config = { towerRuns: { enabled: false }, stallWatch: { remindMinutes: 1 } };
  await startWatch(environment, config, { sink: (notice) => attempts.push(notice) });
  await waitForNotice(environment, pane.pid, 'reminder');
  expect([attempts, readLog(environment, 'stall-no-tower').length, readLog(environment, 'stall-untold')]).toEqual([
    [],
    1,
    [],
  ]);
});
