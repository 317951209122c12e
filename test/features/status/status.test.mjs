import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { describe, expect } from 'vitest';
import { createService } from '../../../dist/index.mjs';
import { formatStatus } from '../../../src/features/status/format.ts';
import { wrapCommandLine, wrapText } from '../../../src/features/sweep/process-listing.ts';
import { getBootScope } from '../../../src/owners/boot-scope.ts';
import { readProcess } from '../../../src/process/table.ts';
import { killChild, startAgent, startDaemon } from '../../support/daemon.mjs';
import { isAlive, waitUntil } from '../../support/environment.mjs';
import { CLI_PATH } from '../../support/fixtures.mjs';
import {
  BUSY_LOOP_COMMAND,
  createEndedSession,
  createPidFile,
  readPort,
  startInRemovedWorktree,
  startNodeOrphan,
  startShellOrphan,
  writeAgedFile,
  writeIdleScript,
  writeLiveSessionFile,
} from '../../support/sweep.mjs';
import { commandSucceeds, requireCapability, test } from '../../support/test.mjs';

const findGroup = (groups, pid) => groups.find(({ processes }) => processes.some((member) => member.pid === pid));
const getSortedPids = ({ processes }) => processes.map(({ pid }) => pid).sort();
const readStatus = async (environment) => JSON.parse((await environment.runGleaner(['--json'])).stdout);
const runCommand = (environment, command) => environment.runGleaner(command.split(' ').slice(1));

describe('status leftovers', () => {
  test('are grouped by origin and sorted by cost, with totals and a reap command', async ({ environment }) => {
    // Groups span all processes with a session id, so `listed` must be unique among test files.
    createEndedSession(environment, 'listed');
    const server = writeIdleScript(environment, 'server.js', 'tcp');
    const listener = await startNodeOrphan(environment, environment.root, server, { CLAUDE_CODE_SESSION_ID: 'listed' });
    const busy = await startInRemovedWorktree(environment, 'fix', { work: BUSY_LOOP_COMMAND });
    const unrelatedPid = await startShellOrphan(environment, environment.root);

    const { leftovers, reclaimable } = await waitUntil(async () => {
      const status = await readStatus(environment);
      return findGroup(status.leftovers, busy.pid).total.cpuPercent >= 10 && status;
    });
    const [first, second] = [findGroup(leftovers, busy.pid), findGroup(leftovers, listener)];
    expect(leftovers.indexOf(first)).toBeLessThan(leftovers.indexOf(second));
    expect(first).toMatchObject({ swept: true, origin: { kind: 'checkout', name: busy.path } });
    expect(second).toMatchObject({ origin: { name: 'listed' }, total: { processes: 1, ports: [readPort(server)] } });
    expect(second.total.residentBytes).toBeGreaterThan(10e6);
    expect(findGroup(leftovers, unrelatedPid)).toBeUndefined();
    expect(reclaimable).toMatchObject({
      command: 'gleaner sweep --reap --ended',
      ports: expect.arrayContaining([readPort(server)]),
    });
    expect(readdirSync(environment.home)).toEqual([]);

    await runCommand(environment, reclaimable.command);
    expect([listener, busy.pid, unrelatedPid].map(isAlive)).toEqual([false, false, true]);
  });

  test('get a reap-by-pid command if unverified, and exclude protected processes', async ({ environment }) => {
    const env = { CODEX_THREAD_ID: 'unproven' };
    const unproven = await startShellOrphan(environment, environment.root, { env, work: 'sleep 600; :' });
    const kept = await startShellOrphan(environment, environment.root, { env: { ...env, GLEANER_KEEP: '1' } });
    const busy = await startShellOrphan(environment, environment.createDirectory('busy'), { work: BUSY_LOOP_COMMAND });
    const { leftovers } = await waitUntil(async () => {
      const status = await readStatus(environment);
      return findGroup(status.leftovers, busy) && status;
    });
    expect(findGroup(leftovers, busy)).toMatchObject({
      swept: false,
      origin: { kind: 'unknown' },
      command: `gleaner reap ${busy}`,
    });
    expect(findGroup(leftovers, kept)).toBeUndefined();
    const group = findGroup(leftovers, unproven);
    expect(group).toMatchObject({ swept: false, command: `gleaner reap ${unproven}`, total: { processes: 2 } });
    await runCommand(environment, group.command);
    expect(getSortedPids(group).some(isAlive)).toBe(false);
  });
});

describe('status agents', () => {
  test('an unregistered agent lists its children and orphans and is not covered', async ({ environment }) => {
    const claude = await startAgent(environment, { registers: false, env: { STRAW_BOSS_OWNER: '' } });
    writeLiveSessionFile(environment, claude.pid, 'live');
    const ownedPids = [await claude.attach('sleep 600'), await claude.leak('CLAUDE_CODE_SESSION_ID=live sleep 600')];
    const codex = await startNodeOrphan(
      environment,
      environment.root,
      writeIdleScript(environment, 'mcp-tools/codex.js'),
    );
    const { agents, leftovers } = await readStatus(environment);
    expect(findGroup(agents, claude.pid)).toMatchObject({
      covered: false,
      cwd: environment.root,
      atEnd: expect.stringMatching('gleaner setup'),
    });
    expect(getSortedPids(findGroup(agents, claude.pid))).toEqual([claude.pid, ...ownedPids].sort());
    expect(findGroup(agents, codex).name).toBe('codex');
    expect(findGroup(leftovers, ownedPids[1])).toBeUndefined();
  });

  test('an agent identified only by CLAUDE_PID lists its orphans', async ({ environment }) => {
    const claude = environment.spawn('sleep', ['600']).pid;
    const env = { CLAUDE_PID: String(claude), CLAUDE_CODE_SESSION_ID: 'unmarked' };
    const pid = await startShellOrphan(environment, environment.root, { env });
    expect(findGroup((await readStatus(environment)).agents, pid).pid).toBe(claude);
  });

  test('a registered agent shows what its exit will reap, or why it is not covered', async ({ environment }) => {
    const daemon = await startDaemon(environment);
    const [worker, main] = [
      await startAgent(environment, { id: 'shown' }),
      await startAgent(environment, { id: 'shown-main', role: 'main' }),
    ];
    const leak = await worker.leak('sleep 600');
    await worker.leak('GLEANER_KEEP=1 sleep 600');
    const { agents } = await waitUntil(async () => {
      const status = await readStatus(environment);
      return findGroup(status.agents, main.pid) && status;
    });
    const atEnd = 'Its end will stop 1 process, and leave 1.';
    expect(findGroup(agents, leak)).toMatchObject({
      owner: 'shown',
      role: 'worker',
      covered: true,
      reaps: [leak],
      atEnd,
    });
    expect(findGroup(agents, main.pid)).toMatchObject({ covered: false, atEnd: expect.stringMatching('main agent') });

    await killChild(daemon);
    expect(findGroup((await readStatus(environment)).agents, leak)).toMatchObject({
      covered: false,
      atEnd: expect.stringMatching('daemon start'),
    });
  });

  test('`gleaner run` with no daemon is covered', async ({ environment }) => {
    const ready = createPidFile(environment);
    environment.spawn('node', [
      CLI_PATH,
      'run',
      '--',
      'sh',
      '-c',
      `(sleep 600 & echo $! >${ready.path}); sleep 600; :`,
    ]);
    const leak = await ready.read();
    expect(findGroup((await readStatus(environment)).agents, leak)).toMatchObject({
      covered: true,
      total: { processes: 3 },
    });
  });

  test("service.status lists the service's own workers", async ({ environment }) => {
    const service = createService({ stateDir: environment.home, socket: false });
    await service.start();
    environment.onClose(() => service.stop());
    const { child } = service.spawn('sleep', ['600'], { id: 'embedded', cwd: environment.root });
    const { agents, daemon } = await service.status();
    expect([daemon, findGroup(agents, child.pid)]).toMatchObject(['reap', { owner: 'embedded', covered: true }]);
  });
});

describe('status text output', () => {
  test('shows open incidents and reports unreadable state files', async ({ environment }) => {
    const { pid, start } = readProcess(await startShellOrphan(environment, environment.root));
    const texts = { title: 'sleep has run away', text: 'It is busy.', steps: `Stop it: gleaner reap ${pid}` };
    const incident = {
      kind: 'runaway',
      pid,
      start,
      program: 'sleep',
      signals: [],
      openedAt: 1,
      toldAt: 1,
      reminders: 0,
      goneFor: 0,
      ...texts,
    };
    const file = join(environment.home, 'procs/stallwatch.json');
    writeAgedFile(file, { v: 1, domain: getBootScope(), sessions: [], incidents: [incident], untold: [] });
    expect((await environment.runGleaner([])).stdout).toMatch(`INCIDENTS\n${texts.title}\n  ${texts.steps}\n`);

    writeAgedFile(file, '{');
    writeAgedFile(join(environment.home, 'procs/owners.json'), '{');
    const { status, stdout } = await environment.runGleaner(['status']);
    expect([status, stdout]).toEqual([
      0,
      expect.stringMatching(/cannot see every registered agent.*cannot see the incidents/s),
    ]);
  });

  test('fits 80 columns and escapes control characters in names', async ({ environment }) => {
    const { pid } = await startInRemovedWorktree(environment, `${'long-'.repeat(30)}\x1b[31m\nname`, {
      work: BUSY_LOOP_COMMAND,
    });
    const { stdout } = await environment.runGleaner([]);
    expect(stdout).toMatch(new RegExp(`^ +${pid} \\w+ +\\d+% +[\\d.]+ MB +\\w+$`, 'm'));
    expect(stdout.split('\n').filter((line) => line.length > 80 || line.includes('\x1b'))).toEqual([]);
  });

  test("shows a cgroup's CPU total and marks unreadable values", () => {
    const processes = [{ pid: 7, program: 'pi', cpuPercent: null, residentBytes: null, ports: null, ageSeconds: 5 }];
    const agent = { name: 'pi', cwd: null, covered: true, atEnd: 'Ends.', cpuSeconds: 125, processes };
    const { body } = formatStatus({ agents: [agent], leftovers: [], incidents: [], problems: [], reclaimable: {} });
    expect(body.join('\n')).toMatch(/7 pi +\? +\? +5s \?.*used 2m05s of CPU.*cannot see/s);
  });

  test('wraps without losing characters and keeps a wrapped command valid', async () => {
    const words = fc.array(fc.stringMatching(/^[a-z\u4e00-\u4e20]{1,100}$/, { size: 'max' }), { minLength: 1 });
    const getDisplayWidth = (line) => line.length + line.replace(/[ -~]/g, '').length;
    await fc.assert(
      fc.property(words, (wordList) => {
        const lines = wrapText(wordList.join(' '), '  ');
        expect(Math.max(...lines.map(getDisplayWidth))).toBeLessThanOrEqual(80);
        expect(lines.join('').replaceAll(' ', '')).toBe(wordList.join(''));
        expect(wrapCommandLine(wordList, '').join('\n').replaceAll('\\\n', '')).toBe(wordList.join(' '));
      }),
      { seed: 1 },
    );
  });
});

describe('status --watch', () => {
  test('redraws in place on a terminal', async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
    const runTmux = async (...args) =>
      (await environment.run('tmux', ['-S', join(environment.root, 'tmux.sock'), '-f', '/dev/null', ...args])).stdout;
    await runTmux('new', '-d', '-x', '80', '-y', '200', `node ${CLI_PATH} status --watch --interval 50ms`);
    const captureScreen = () => runTmux('capture-pane', '-p', '-S', '-');
    const pid = await startShellOrphan(environment, environment.root, {
      env: { CODEX_THREAD_ID: 'watched' },
      work: BUSY_LOOP_COMMAND,
    });
    await waitUntil(async () => (await captureScreen()).includes('Codex session watched'));
    process.kill(pid);
    await waitUntil(async () => !(await captureScreen()).includes('Codex session watched'));
  });

  test('prints one JSON line per refresh and exits when stdout closes', async ({ environment }) => {
    const { stdout } = await environment.run('sh', ['-c', `node ${CLI_PATH} --json --watch --interval 0 | head -2`]);
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).daemon),
    ).toEqual(['absent', 'absent']);
  });
});
