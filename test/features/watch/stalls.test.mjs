// Tests each watch signal with real processes and without Herdr.

import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, vi } from 'vitest';
import { killChild, readLog, sendRequest, startAgent, startDaemon, writeConfig } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { startInThisThread } from '../../support/runtime.mjs';
import { claudeLine as claude, piLine as pi } from '../../support/session-lines.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';
import {
  BUSY_LOOP_BINARY,
  BUSY_LOOP_THRESHOLDS,
  createFastConfig,
  getSampleCount,
  listNotices,
  listNotifiedPids,
  startWatch,
  waitForNotice,
  waitForSamples,
  writeSessionFile,
} from '../../support/watch.mjs';

const startSilentAgent = (environment, hello) =>
  startAgent(environment, { sessionFile: writeSessionFile(environment, pi.prompt()), ...hello });

test('a busy-looping agent is reported as cpu but not signalled, and its exit ends the incident silently', async ({
  environment,
}) => {
  await startDaemon(environment, createFastConfig({ stallWatch: { ...BUSY_LOOP_THRESHOLDS, sample: '300ms' } }));
  const child = environment.spawn(BUSY_LOOP_BINARY);
  await sendRequest(environment, { cmd: 'procs-hello', id: 'w1', pid: child.pid, aliases: ['abc-1'] });
  const notice = await waitForNotice(environment, child.pid);
  expect(notice).toMatchObject({ kind: 'stall', owner: 'w1', signals: ['cpu'] });
  expect(notice.text).toMatch(/"busy-loop".*session "abc-1", started \d{4}-.*CPU minutes.*press Esc.*handoff/s);
  expect((await sendRequest(environment, { cmd: 'incidents' })).incidents).toMatchObject([
    { pid: child.pid, signals: ['cpu'] },
  ]);
  await waitForSamples(environment, 2);
  expect([isAlive(child.pid), child.output.stdout]).toEqual([true, '']);

  await killChild(child);
  await waitUntil(() => readLog(environment, 'stall-ended').length > 0);
  expect(listNotices(environment)).toHaveLength(1);
  expect((await sendRequest(environment, { cmd: 'incidents' })).incidents).toEqual([]);
});

test('a silent agent is reported once and recovers when it makes a tool call', async ({ environment }) => {
  const service = await startWatch(environment, { stallWatch: { stuckCallMinutes: 0 } });
  const events = [];
  service.on('notice', (notice) => events.push(notice));
  const file = writeSessionFile(environment, pi.prompt());
  const agent = await startAgent(environment, { sessionFile: file, activity: 'working' });
  const housekeeping = setInterval(() => appendFileSync(file, pi.housekeeping()), 20);
  await waitForNotice(environment, agent.pid).finally(() => clearInterval(housekeeping));
  expect(await service.incidents()).toMatchObject({ incidents: [{ owner: agent.id, signals: ['silent'] }] });
  appendFileSync(file, pi.calls(['a']));
  expect((await waitForNotice(environment, agent.pid, 'recovered')).text).toContain('Do not stop it');
  // The service's thread writes the log, so the log can precede `events`.
  await waitUntil(() => events.length >= 2);
  expect(events.map(({ occasion }) => occasion)).toEqual(['opened', 'recovered']);
  expect(await service.incidents()).toEqual({ incidents: [] });
});

test('agents that are idle, building, waiting for the user or resumed are not reported', async ({ environment }) => {
  await startWatch(environment, { stallWatch: { silentMinutes: 6, stuckCallMinutes: 6 } });
  const createPendingCallFile = () => writeSessionFile(environment, pi.prompt(), pi.calls(['a']));
  const backdateLine = (line) => line.replace(/"timestamp":"\d{4}/, '"timestamp":"2020');
  await startAgent(environment, { sessionFile: writeSessionFile(environment, pi.prompt(), pi.calls([], '', 'stop')) });
  await startAgent(environment, { sessionFile: join(environment.root, 'missing.jsonl') });
  await startAgent(environment, { sessionFile: createPendingCallFile(), activity: 'idle' });
  await startAgent(environment, { sessionFile: writeSessionFile(environment, backdateLine(pi.calls(['a']))) });
  await startAgent(environment, { sessionFile: writeSessionFile(environment, backdateLine(pi.prompt())) });
  await startAgent(environment, { sessionFile: writeSessionFile(environment, claude.prompt(), claude.call('a', 'r')) });
  const escaped = writeSessionFile(environment, claude.call('a', 'r'), claude.prompt('[Request interrupted by user]'));
  await startAgent(environment, { sessionFile: escaped, activity: 'working' });
  const builder = await startAgent(environment);
  await builder.attach(`sh -c 'while :; do sleep 0.02; done'`);
  await sendRequest(environment, {
    cmd: 'procs-hello',
    id: builder.id,
    pid: builder.pid,
    sessionFile: createPendingCallFile(),
  });

  const stalled = await startSilentAgent(environment);
  await waitForNotice(environment, stalled.pid);
  await waitForSamples(environment, 3);
  expect(listNotifiedPids(environment)).toEqual([stalled.pid]);
});

test("Claude Code's session file distinguishes a permission prompt from a stuck call", async ({ environment }) => {
  await startWatch(environment);
  const transcript = join(environment.createDirectory('claude/projects/repo'), 'id.jsonl');
  const agent = await startAgent(environment);
  const writeSessionStatus = (status) =>
    writeFileSync(join(environment.createDirectory('claude/sessions'), `${agent.pid}.json`), `{"status":"${status}"}`);
  writeFileSync(transcript, claude.call('a', 'r'));
  writeSessionStatus('waiting');
  await agent.attach('sleep 100');
  await sendRequest(environment, { cmd: 'procs-hello', id: agent.id, pid: agent.pid, sessionFile: transcript });
  await waitForSamples(environment, 8);
  expect(listNotices(environment)).toEqual([]);
  writeSessionStatus('busy');
  expect((await waitForNotice(environment, agent.pid)).signals).toEqual(['stuck-call']);
});

test('a stuck-call notice names the grandchild that holds the output open and a command that reaps it', async ({
  environment,
}) => {
  await startWatch(environment);
  const agent = await startAgent(environment);
  const holder = await agent.leak('setsid sleep 100');
  await waitUntil(async () => (await sendRequest(environment, { cmd: 'procs-list' })).owners[0].snapshot === 1);
  await sendRequest(environment, {
    cmd: 'procs-hello',
    id: agent.id,
    pid: agent.pid,
    sessionFile: writeSessionFile(environment, pi.calls(['a'])),
  });
  const { signals, text } = await waitForNotice(environment, agent.pid);
  expect([signals, isAlive(holder)]).toEqual([['stuck-call'], true]);
  expect(text).toContain(`still there: "sleep" (pid ${holder})`);
  await environment.runGleaner(/`gleaner (reap [\d ]+)`/.exec(text)[1].split(' '));
  await waitForExit(holder);
});

test('an agent that ignores SIGHUP and busy-loops after its terminal closes is reported abandoned', async ({
  environment,
  skip,
}) => {
  requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
  await startWatch(environment);
  const runTmux = (...args) =>
    environment.run('tmux', ['-S', join(environment.root, 'tmux'), '-f', '/dev/null', ...args]);
  const pid = Number((await runTmux('new-session', '-dP', '-F', '#{pane_pid}', BUSY_LOOP_BINARY, 'direct')).stdout);
  await waitUntil(
    async () => (await sendRequest(environment, { cmd: 'procs-hello', id: 'w1', pid, role: 'session' })).ok,
  );
  await waitForSamples(environment, 5);
  expect(listNotices(environment)).toEqual([]);
  await runTmux('kill-server');
  expect([(await waitForNotice(environment, pid)).signals, isAlive(pid)]).toEqual([['abandoned'], true]);
});

test('an agent whose parent owner has ended is reported abandoned until it is kept', async ({ environment }) => {
  const service = await startWatch(environment);
  const parentAgent = await startAgent(environment, { role: 'main' });
  const pid = await parentAgent.leak('setsid sleep 100');
  await waitUntil(async () => (await sendRequest(environment, { cmd: 'procs-hello', id: 'inner', pid })).ok);
  await waitForSamples(environment, 5);
  expect(listNotices(environment)).toEqual([]);
  await parentAgent.kill();
  expect((await waitForNotice(environment, pid)).signals).toEqual(['abandoned']);
  await service.keep(pid);
  await waitUntil(() => readLog(environment, 'stall-ended').length > 0);
  expect(listNotices(environment)).toHaveLength(1);
});

test('helpers that accumulate under a live agent are reported but not signalled', async ({ environment }) => {
  await startWatch(environment, { runaway: { members: 4 } });
  const agent = await startAgent(environment);
  const helpers = [];
  while (listNotices(environment).length === 0 && helpers.length < 40) {
    helpers.push(await agent.attach('sleep 100'));
    await waitForSamples(environment, 2);
  }
  expect(listNotices(environment)).toMatchObject([{ kind: 'runaway', pid: agent.pid, signals: ['members'] }]);
  expect(helpers.filter(isAlive)).toEqual(helpers);
});

test('busy detached members and orphans in worktrees are runaways, and the commands in the notice work', async ({
  environment,
}) => {
  await startWatch(environment, { stallWatch: { sample: '300ms' }, runaway: BUSY_LOOP_THRESHOLDS });
  const agent = await startAgent(environment);
  const unownedShell = await startAgent(environment, { registers: false, env: { STRAW_BOSS_OWNER: '' } });
  const startOrphanIn = (directory) => unownedShell.leak(`cd '${directory}'; setsid ${BUSY_LOOP_BINARY}`);
  const [linked, removed] = [environment.createWorktree('linked'), environment.createWorktree('removed')];
  const runaways = [await agent.leak(`${BUSY_LOOP_BINARY}`), await startOrphanIn(linked), await startOrphanIn(removed)];
  environment.runGit(environment.repo, 'worktree', 'remove', removed);
  await startOrphanIn(environment.repo);
  await agent.attach(`${BUSY_LOOP_BINARY}`);
  await agent.leak(`GLEANER_KEEP=1 ${BUSY_LOOP_BINARY}`);

  const notices = await Promise.all(runaways.map((pid) => waitForNotice(environment, pid)));
  await waitForSamples(environment, 3);
  // The test runner may be a busy orphan in a worktree too.
  const testPids = environment.listPids();
  expect(new Set(listNotifiedPids(environment).filter((pid) => testPids.includes(pid)))).toEqual(new Set(runaways));
  expect(notices.map(({ kind, owner }) => `${kind} ${owner}`)).toEqual([
    `runaway ${agent.id}`,
    ...Array(2).fill('runaway undefined'),
  ]);
  expect(notices[1].text).toContain(`in "${linked}"`);

  const runSuggestedCommand = (index, verb) =>
    environment.runGleaner(notices[index].text.match(`\`gleaner (${verb} \\d+)\``)[1].split(' '));
  await Promise.all([runSuggestedCommand(0, 'reap'), runSuggestedCommand(1, 'keep')]);
  await waitForExit(runaways[0]);
  await waitUntil(async () =>
    (await sendRequest(environment, { cmd: 'incidents' })).incidents.every(({ pid }) => pid !== runaways[1]),
  );
  expect(isAlive(runaways[1])).toBe(true);
});

test('the notice of a protected runaway does not advise a reap that would be refused', async ({ environment }) => {
  await startWatch(environment, {
    stallWatch: { sample: '300ms' },
    runaway: BUSY_LOOP_THRESHOLDS,
    protect: { programs: ['busy-loop'] },
  });
  const { text } = await waitForNotice(environment, await (await startAgent(environment)).leak(BUSY_LOOP_BINARY));
  expect(text).toMatch(/Gleaner spares it \(".*protect.*gleaner keep/);
  expect(text).not.toContain('gleaner reap');
});

test('the watch resets its counters after an 8-hour system suspend', async ({ environment }) => {
  await startInThisThread(environment, createFastConfig({ stallWatch: { silentMinutes: 20 } }));
  const agent = await startSilentAgent(environment);
  await waitForSamples(environment, 6);
  const { now } = Date;
  vi.spyOn(Date, 'now').mockImplementation(() => now() + 8 * 3_600_000);
  environment.onClose(() => vi.restoreAllMocks());
  const samplesAtResume = await getSampleCount(environment);
  await waitForNotice(environment, agent.pid);
  expect((await getSampleCount(environment)) - samplesAtResume).toBeGreaterThanOrEqual(18);
});

test('a restarted daemon repeats no notice and rereads the watch settings at each sample', async ({ environment }) => {
  const daemon = await startDaemon(environment, createFastConfig());
  const agent = await startSilentAgent(environment);
  await waitForNotice(environment, agent.pid);
  await killChild(daemon);
  expect((await environment.runGleaner(['metrics'])).stdout).toMatch(/^gleaner_up 0$.*^gleaner_incidents 1$/ms);
  expect((await environment.runGleaner(['status'])).stdout).toContain(`Stalled agent: pid ${agent.pid} (silent)`);
  await startDaemon(environment);
  await waitForSamples(environment, 8);
  expect(listNotices(environment)).toHaveLength(1);

  writeConfig(environment, createFastConfig({ stallWatch: { enabled: false } }));
  await waitUntil(() => readLog(environment, 'stall-ended').length > 0);
  await waitForSamples(environment, 5);
  expect(listNotices(environment)).toHaveLength(1);
});

test('a corrupt stallwatch.json is renamed and reported, and a newer format is refused', async ({ environment }) => {
  const path = join(environment.createDirectory('gleaner/procs'), 'stallwatch.json');
  writeFileSync(path, '{"v":2}');
  await expect(startWatch(environment)).rejects.toThrow(/stallwatch\.json has format 2/);
  expect(readFileSync(path, 'utf8')).toBe('{"v":2}');
  writeFileSync(path, '{"v":1,"sessions":[{');
  await startWatch(environment);
  await waitForNotice(environment, (await startSilentAgent(environment)).pid);
  expect(readLog(environment, 'notice')).toMatchObject([{ kind: 'store-damaged' }]);
  expect(existsSync(`${path}.damaged`)).toBe(true);
});
