import { chownSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { describe, expect } from 'vitest';
import { resolveRun } from '../../../src/features/sweep/options.ts';
import { readTaskYou } from '../../../src/features/sweep/taskyou.ts';
import { createExemptionRule } from '../../../src/policy/sweep/scratchpads.ts';
import { parseConfig } from '../../../src/service/config-schema.ts';
import { isAlive } from '../../support/environment.mjs';
import {
  createEndedSession,
  createPidFile,
  createScratchpad,
  HOUR_MS,
  PROJECT,
  readPort,
  runAgedSweep,
  runSweepCli,
  startNodeOrphan,
  startShellOrphan,
  writeAgedFile,
  writeClaudeSessionFile,
  writeIdleScript,
  writeLiveSessionFile,
  writeTranscript,
} from '../../support/sweep.mjs';
import { test } from '../../support/test.mjs';

const reapAged = (environment, options, config) =>
  runAgedSweep(environment, 3 * HOUR_MS, { reap: true, ...options }, config);
const getUserTempDirectory = (environment) => join(environment.env.TMPDIR, `claude-${process.getuid()}`);

async function expectKept(environment, pid, rule, reason) {
  const decision = (await reapAged(environment)).getDecision(pid);
  expect(decision).toMatchObject({ reap: false, rule });
  expect(decision.reason).toMatch(reason);
  expect(isAlive(pid)).toBe(true);
}

describe("an orphan in an ended session's scratchpad", () => {
  test('is reported by default and reaped with its child when reap is set', async ({ environment }) => {
    const root = createEndedSession(environment, 's1');
    const childFile = createPidFile(environment);
    const pid = await startShellOrphan(environment, root, {
      work: `(cd ${environment.root}; exec sleep 600) & echo $! >${childFile.path}; wait`,
    });
    const child = await childFile.read();
    const inParentDirectory = await startShellOrphan(environment, dirname(root));
    const lookalike = await startShellOrphan(
      environment,
      environment.createDirectory('tmp', `claude-${process.getuid()}`, PROJECT, 's1', 'scratchpad2'),
    );

    const report = await runAgedSweep(environment, 3 * HOUR_MS);
    expect(report.getDecision(pid)).toMatchObject({
      reap: true,
      rule: 'scratchpad',
      origin: { kind: 'session', name: 's1' },
    });
    expect(report.getDecision(child)).toMatchObject({ reap: true, rule: 'child', origin: { name: 's1' } });
    expect([report.getDecision(inParentDirectory), report.getDecision(lookalike), report.dryRun, isAlive(pid)]).toEqual(
      [undefined, undefined, true, true],
    );

    expect(await reapAged(environment)).toMatchObject({ termed: 2, killed: 0, left: [] });
    expect([pid, child, inParentDirectory, lookalike].map(isAlive)).toEqual([false, false, true, true]);
  });

  test('gets SIGKILL if it ignores SIGTERM', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'), { prelude: 'trap "" TERM' });
    expect(await reapAged(environment, { grace: '50ms' })).toMatchObject({ termed: 1, killed: 1 });
    expect(isAlive(pid)).toBe(false);
  });

  test('gets no SIGKILL once it has left the scratchpad', async ({ environment }) => {
    const prelude = `trap 'cd ${environment.root}; trap "" TERM; exec sleep 600' TERM`;
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'), {
      prelude,
      work: 'sleep 600 & wait',
    });
    expect((await reapAged(environment, { grace: '20s' })).killed).toBe(0);
    expect(isAlive(pid)).toBe(true);
  });

  test('is reaped together with a child that it forks on SIGTERM', async ({ environment }) => {
    const prelude = "trap 'sleep 600 & exit' TERM";
    await startShellOrphan(environment, createEndedSession(environment, 's1'), { prelude, work: 'sleep 600 & wait' });
    await reapAged(environment);
    expect(environment.listPids()).toEqual([]);
  });

  test('is kept below the minimum age, and always when minAge is disabled', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    expect((await runSweepCli(environment, '--reap')).getDecision(pid)).toMatchObject({
      reap: false,
      rule: 'too-young',
    });
    expect((await runSweepCli(environment, '--min-age', '0')).getDecision(pid)).toMatchObject({
      reap: true,
      rule: 'scratchpad',
    });
    for (const minAge of [0, 'disabled']) {
      expect((await reapAged(environment, {}, { sweep: { minAge } })).getDecision(pid).rule).toBe('too-young');
    }
    expect(isAlive(pid)).toBe(true);
  });

  test.for(['tcp', 'udp'])('is kept when its group holds a %s socket', async (socket, { environment }) => {
    const server = writeIdleScript(environment, 'server.js', socket);
    const ready = createPidFile(environment);
    const prelude = `(cd ${environment.root}; READY=${ready.path} node ${server} &)`;
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'), { prelude });
    await ready.read();
    await expectKept(environment, pid, 'holds-socket', `${socket.toUpperCase()} port ${readPort(server)}`);
  });

  test.for([
    ['mcp-server-git.js', 'exempt-program', 'MCP server'],
    ['voice-agent.js', 'exempt-program', 'Sutando service'],
    ['sutando-relay/index.js', 'exempt-program', 'Sutando service'],
    ['codex.js', 'agent-spared', 'agent'],
  ])('is kept when it runs %s', async ([name, rule, reason], { environment }) => {
    await expectKept(
      environment,
      await startNodeOrphan(environment, createEndedSession(environment, 's1'), writeIdleScript(environment, name)),
      rule,
      reason,
    );
  });

  test.for([
    ['claude', 'agent-spared'],
    ['tmux', 'shared-service'],
  ])('is kept when it runs through a link named %s', async ([name, rule], { environment }) => {
    const root = createEndedSession(environment, 's1');
    const link = join(environment.root, name);
    symlinkSync(process.execPath, link);
    const ready = createPidFile(environment);
    await startShellOrphan(environment, root, {
      work: `READY='${ready.path}' exec '${link}' '${writeIdleScript(environment, 'idle.js')}'`,
    });
    const pids = [await ready.read(), await startShellOrphan(environment, root)];
    expect((await reapAged(environment)).getDecision(pids[0])).toMatchObject({ reap: false, rule });
    expect(pids.map(isAlive)).toEqual([true, false]);
  });

  test('is kept when its working directory was deleted', async ({ environment }) => {
    const root = createEndedSession(environment, 's1');
    const directory = join(root, 'build');
    mkdirSync(directory);
    const [pid, leak] = [await startShellOrphan(environment, directory), await startShellOrphan(environment, root)];
    rmSync(directory, { recursive: true });
    await expectKept(environment, pid, 'removed-folder', 'deleted');
    expect(isAlive(leak)).toBe(false);
  });

  test("is kept as a Sutando service also when ended sessions' processes are reaped", async ({ environment }) => {
    const root = createEndedSession(environment, 's1');
    const env = { CLAUDE_CODE_SESSION_ID: 's1' };
    const service = await startNodeOrphan(environment, root, writeIdleScript(environment, 'core_heartbeat.js'), env);
    const leak = await startShellOrphan(environment, environment.root, { env });
    await reapAged(environment, { ended: true });
    expect([service, leak].map(isAlive)).toEqual([true, false]);
  });

  test('is kept when it is a headless browser', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'), {
      work: 'sleep 600; :',
      args: ['--headless'],
    });
    await expectKept(environment, pid, 'exempt-program', 'headless browser');
  });

  test('is kept when the sockets of a process group member are unreadable', () => {
    const process = { pid: 7, pgid: 7, classification: { categories: [] }, sockets: [] };
    const getRuleForFault = (fault) =>
      createExemptionRule([process, { pid: 8, pgid: 7, sockets: { fault } }])(process, {})?.rule;
    expect(['hidden', 'failed', 'gone'].map(getRuleForFault)).toEqual([
      'sockets-unknown',
      'sockets-unknown',
      undefined,
    ]);
  });

  test('is kept by GLEANER_KEEP and by `protect`', async ({ environment }) => {
    const root = createEndedSession(environment, 's1');
    const kept = await startShellOrphan(environment, root, { env: { GLEANER_KEEP: '1' } });
    const named = await startNodeOrphan(environment, root, writeIdleScript(environment, 'precious.js'));
    const report = await reapAged(environment, {}, { protect: { patterns: ['precious'] } });
    expect([kept, named].map((pid) => [report.getDecision(pid).rule, isAlive(pid)])).toEqual([
      ['kept', true],
      ['protected', true],
    ]);
  });

  test('is only reported in observe mode', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    expect(await reapAged(environment, {}, { mode: 'observe' })).toMatchObject({ dryRun: true, termed: 0 });
    expect(isAlive(pid)).toBe(true);
  });
});

test('sweep spares a scratchpad process whose parent is running', async ({ environment }) => {
  const { pid } = environment.spawn('sleep', ['600'], { cwd: createEndedSession(environment, 's1'), detached: true });
  const { rule } = (await reapAged(environment)).getDecision(pid);
  // The test runner may have a terminal.
  expect(['not-orphan', 'live-pane']).toContain(rule);
  expect(isAlive(pid)).toBe(true);
});

describe('sweep of a Claude Code session', () => {
  const spawnAgentProcess = (environment) => environment.spawn('sleep', ['600']).pid;
  const cases = {
    'whose session file names a running pid': [
      (environment) => writeLiveSessionFile(environment, spawnAgentProcess(environment), 's1'),
      'session-alive',
      'runs as pid',
    ],
    'that wrote recently': [
      (environment) => writeTranscript(environment, 's1', HOUR_MS),
      'session-alive',
      'last wrote',
    ],
    'whose subagent wrote recently': [
      (environment) =>
        writeAgedFile(join(environment.env.HOME, '.claude/projects', PROJECT, 's1/subagents/agent-1.jsonl'), '{}'),
      'session-alive',
      'last wrote',
    ],
    'with no transcript': [
      (environment) => rmSync(writeTranscript(environment, 's1', 0)),
      'session-unknown',
      'no transcript',
    ],
    'with no sessions directory': [
      (environment) => rmSync(join(environment.env.HOME, '.claude/sessions'), { recursive: true }),
      'session-unknown',
      'there is no',
    ],
    'when a session file is corrupt': [
      (environment) => writeClaudeSessionFile(environment, '7.json', '{"pid":'),
      'session-unknown',
      'not valid JSON',
    ],
    'when a session file is unreadable': [
      (environment) => environment.createDirectory('home/.claude/sessions/7.json'),
      'session-unknown',
      '7.json',
    ],
    'whose session file has no start time': [
      (environment) => writeClaudeSessionFile(environment, '7.json', { pid: 2 ** 30, sessionId: 's1' }),
      'session-unknown',
      'no start time',
    ],
    'recorded in another pid namespace': [
      (environment) =>
        writeClaudeSessionFile(environment, '7.json', {
          pid: 2 ** 30,
          sessionId: 's1',
          procStart: '1',
          pidDomain: 'linux:x:pid:[1]',
        }),
      'session-unknown',
      'pid namespace',
    ],
    'that may have preceded /clear in a live session': [
      (environment) => writeLiveSessionFile(environment, spawnAgentProcess(environment), 's2'),
      'session-unknown',
      '/clear',
    ],
  };

  test.for(Object.keys(cases))('keeps the processes of a session %s', async (name, { environment }) => {
    const [arrange, rule, reason] = cases[name];
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    arrange(environment);
    await expectKept(environment, pid, rule, reason);
  });

  test('treats a session as ended despite a session file with a reused pid and a live session in another project', async ({
    environment,
  }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    writeLiveSessionFile(environment, spawnAgentProcess(environment), 's1', { procStart: '1' });
    writeLiveSessionFile(environment, spawnAgentProcess(environment), 's2', { cwd: '/src/other' });
    expect((await reapAged(environment)).getDecision(pid)).toMatchObject({ reap: true, rule: 'scratchpad' });
    expect(isAlive(pid)).toBe(false);
  });
});

describe('a scratchpad root', () => {
  test.for([0, 1, 2, 3])(
    'is rejected if the path component %i levels up is a symlink',
    async (levels, { environment }) => {
      const root = createEndedSession(environment, 's1');
      const link = join(root, ...Array(levels).fill('..'));
      renameSync(link, join(environment.root, 'elsewhere'));
      symlinkSync(join(environment.root, 'elsewhere'), link);
      await expectKept(environment, await startShellOrphan(environment, root), 'not-a-scratchpad', 'is a symlink');
    },
  );

  test("is rejected in another user's directory", async ({ environment, skip }) => {
    if (process.getuid() !== 0) skip('chown requires root');
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    chownSync(getUserTempDirectory(environment), 65534, 65534);
    await expectKept(environment, pid, 'not-a-scratchpad', "another user's");
  });

  test('is found under a symlinked --tmp-base with --claude-config-dir', async ({ environment }) => {
    const pid = await startShellOrphan(environment, createEndedSession(environment, 's1'));
    const [base, config, empty] = [
      join(environment.root, 'link'),
      join(environment.root, 'config'),
      environment.createDirectory('empty'),
    ];
    symlinkSync(environment.env.TMPDIR, base);
    renameSync(join(environment.env.HOME, '.claude'), config);
    const named = ['--min-age', '0', '--claude-config-dir', config, '--tmp-base', empty];
    expect((await runSweepCli(environment, ...named)).getDecision(pid)).toBeUndefined();
    expect((await runSweepCli(environment, ...named, '--tmp-base', 'link/')).getDecision(pid).rule).toBe('scratchpad');
  });

  test('gets a Spotlight exclusion file unless one exists or the root is a symlink', async ({ environment }) => {
    const [firstScratchpad, secondScratchpad] = [
      createScratchpad(environment, 's1'),
      createScratchpad(environment, 's2'),
    ];
    const present = writeAgedFile(join(secondScratchpad, '.metadata_never_index'), 'mine');
    symlinkSync(
      environment.createDirectory('elsewhere'),
      join(environment.createDirectory('tmp', `claude-${process.getuid()}`, PROJECT, 's3'), 'scratchpad'),
    );
    expect((await runSweepCli(environment, '--spotlight')).spotlight).toBe(2);
    const hasSpotlightFile = (directory) => existsSync(join(directory, '.metadata_never_index'));
    expect(
      [firstScratchpad, getUserTempDirectory(environment), join(environment.root, 'elsewhere')].map(hasSpotlightFile),
    ).toEqual([true, true, false]);
    expect(readFileSync(present, 'utf8')).toBe('mine');
  });
});

test("sweep under SB_TEST_ROOT excludes the system's temporary and home directories", async ({ environment }) => {
  process.env.TMPDIR = '/tmp';
  process.env.HOME = userInfo().homedir;
  const run = await resolveRun({}, parseConfig({}, 'the test').sweep, environment.root);
  expect([run.tmpBases, run.claudeConfigDirs]).toEqual([[], []]);
  expect((await readTaskYou(['1'], {})).readError).toMatch('SB_TEST_ROOT');
});

test('sweep spares the launcher of an exempt program', async ({ environment }) => {
  const ready = createPidFile(environment);
  const server = writeIdleScript(environment, 'node_modules/@modelcontextprotocol/server-x/index.js');
  const start = writeAgedFile(join(environment.root, 'start.sh'), `READY='${ready.path}' exec node '${server}'`);
  const scratchpad = createEndedSession(environment, 'aaaaaaaa-0000-4000-8000-000000000001');
  const launcher = await startShellOrphan(environment, scratchpad, { work: `exec timeout 600 sh '${start}'` });
  const pids = [launcher, await ready.read()];
  const report = await runAgedSweep(environment, 3 * HOUR_MS, { reap: true });
  expect(report.getDecision(launcher)).toMatchObject({ reap: false, rule: 'exempt-program' });
  expect(pids.map(isAlive)).toEqual([true, true]);
});
