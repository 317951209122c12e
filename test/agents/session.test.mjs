import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { expect } from 'vitest';
import { stopDaemonAtClose, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import { listOwnersViaCli, startHookedAgent, startRecordingDaemon } from '../support/hooked-agent.mjs';
import { writeFile } from '../support/setup-files.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

const SILENT_SUCCESS = { status: 0, stdout: '', stderr: '' };
/** Uses a long `tick`, so that a leak can be attributed only by its session id, not by parentage. */
const writeSlowTickConfig = (environment, config) =>
  writeFile(join(environment.home, 'config.json'), JSON.stringify({ tick: '60s', ...config }));

test.beforeEach(({ environment }) => stopDaemonAtClose(environment));

test.for(['claude', 'codex'])(
  "a %s session's MCP server is reaped at session end, and its leak after worktree removal",
  async (host, { environment }) => {
    const worktree = environment.createWorktree('wt');
    const agent = startHookedAgent(environment, host, { cwd: worktree });
    const server = await agent.startMcpServer();
    expect(await agent.startSession()).toEqual(SILENT_SUCCESS);
    expect(await listOwnersViaCli(environment)).toMatchObject([
      { id: `${host}-${agent.pid}`, pid: agent.pid, role: 'session', roots: [worktree] },
    ]);
    const leak = await agent.leak();

    agent.kill('SIGKILL');
    await waitForExit(server);
    await waitForReap(environment, `${host}-${agent.pid}`);
    expect(isAlive(leak)).toBe(true);
    environment.runGit(environment.repo, 'worktree', 'remove', worktree);
    await waitForExit(leak);
  },
);

test('/clear and compaction do not end the owner, which keeps all of its session ids', async ({ environment }) => {
  writeSlowTickConfig(environment, { sessionRole: 'worker' });
  const agent = startHookedAgent(environment, 'claude');
  await agent.startSession();
  const before = await agent.leak();
  expect(await agent.hook('SessionEnd', { reason: 'clear' })).toEqual(SILENT_SUCCESS);
  agent.sessionId = randomUUID();
  await agent.startSession('clear');
  await agent.startSession('compact');
  const after = await agent.leak();
  const unrelatedLeak = await startHookedAgent(environment, 'claude').leak();
  expect(await listOwnersViaCli(environment)).toMatchObject([{ pid: agent.pid, role: 'worker', live: true }]);
  expect([before, after].map(isAlive)).toEqual([true, true]);

  agent.kill('SIGKILL');
  await waitForExit(before, after);
  expect(isAlive(unrelatedLeak)).toBe(true);
});

test('a session resumed in another process keeps the processes that have its session id', async ({ environment }) => {
  writeSlowTickConfig(environment, {});
  const env = { GLEANER_ROLE: 'worker' };
  const first = startHookedAgent(environment, 'claude', { env });
  await first.startSession();
  const clearedSessionLeak = await first.leak();
  first.sessionId = randomUUID();
  await first.startSession('clear');
  const transferredLeak = await first.leak();

  const second = startHookedAgent(environment, 'claude', { env, sessionId: first.sessionId });
  await second.bash('true');
  first.kill('SIGKILL');
  await second.startSession('resume');
  await waitForExit(clearedSessionLeak);
  await waitForReap(environment, `claude-${first.pid}`);
  expect(isAlive(transferredLeak)).toBe(true);
  second.kill('SIGKILL');
  await waitForExit(transferredLeak);
});

const WRAPPED = `node -e 'child_process.spawnSync("node", process.argv.slice(1), { stdio: "inherit" })' '${CLI_PATH}' hook claude; exit`;

test.for([
  ['spawned directly, with no pid variable', { exportsPid: false }, `exec node '${CLI_PATH}' hook claude`],
  [
    'behind two shells, with no pid variable',
    { exportsPid: false },
    `bash -c 'node "$0" hook claude; exit' '${CLI_PATH}'; exit`,
  ],
  ['behind a wrapper', {}, WRAPPED],
  ['with a pid variable that names no ancestor', {}, `CLAUDE_PID=4194303 node '${CLI_PATH}' hook claude; exit`],
  [
    'below another session, whose pid variable it inherited',
    { exportsPid: false, env: { CLAUDE_PID: process.pid, CLAUDE_CODE_SESSION_ID: 'outer' } },
    undefined,
  ],
])('the hook identifies the agent process when %s', async ([, options, commandLine], { environment }) => {
  const agent = startHookedAgent(environment, 'claude', options);
  expect(await agent.hook('SessionStart', { source: 'startup' }, commandLine)).toEqual(SILENT_SUCCESS);
  expect(await listOwnersViaCli(environment)).toMatchObject([{ pid: agent.pid }]);
});

test('a hook run from an interactive shell does not register the terminal as an agent', async ({
  environment,
  skip,
}) => {
  requireCapability({ skip }, process.platform === 'linux' && commandSucceeds('script', '--version'), 'script');
  const input = `echo '{"hook_event_name":"SessionStart","session_id":"s"}' | node '${CLI_PATH}' hook codex; exit\n`;
  const terminal = environment.spawn('script', ['-qc', 'bash --norc -i', '/dev/null']);
  terminal.stdin.write(input);
  expect((await terminal.done).stdout).toContain('not covered');
  expect(await listOwnersViaCli(environment)).toEqual([]);
});

test('the SessionStart hook exits with 0 and warns on stderr when the daemon cannot start', async ({ environment }) => {
  writeFile(join(environment.home, 'config.json'), '{"grase": 1}');
  const result = await startHookedAgent(environment, 'claude').startSession();
  expect(result).toMatchObject({ status: 0, stdout: '', stderr: expect.stringContaining('grase') });
});

test('Claude Code hooks report the transcript path and the activity to the daemon', async ({ environment }) => {
  const messages = await startRecordingDaemon(environment);
  const agent = startHookedAgent(environment, 'claude');
  const events = [
    ['SessionStart', { source: 'startup' }, 'idle'],
    ['UserPromptSubmit', { prompt: 'git worktree remove it' }, 'working'],
    ['SessionStart', { source: 'compact' }, undefined],
    ['Notification', { notification_type: 'permission_prompt' }, 'idle'],
    ['Stop', {}, 'idle'],
  ];
  for (const [event, fields] of events) expect(await agent.hook(event, fields)).toEqual(SILENT_SUCCESS);
  expect(messages.map(({ activity }) => activity)).toEqual(events.map((event) => event[2]));
  expect(messages[0]).toMatchObject({
    aliases: [agent.sessionId],
    sessionFile: join(environment.root, `${agent.sessionId}.jsonl`),
  });
});

test('the SessionStart hook times out when the daemon hangs', async ({ environment }) => {
  await startRecordingDaemon(environment, () => undefined);
  const result = await startHookedAgent(environment, 'codex').startSession();
  expect(result).toMatchObject({ status: 0, stdout: '', stderr: expect.stringContaining('did not answer') });
});

test('the SessionStart hook starts no daemon when autostart is false', async ({ environment }) => {
  writeFile(join(environment.home, 'config.json'), '\uFEFF{"autostart": false}\r\n');
  expect(await startHookedAgent(environment, 'claude').startSession()).toEqual(SILENT_SUCCESS);
  expect((await environment.runGleaner(['daemon', 'status'])).status).toBe(1);
});
