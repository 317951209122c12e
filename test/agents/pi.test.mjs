import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { startDaemon, stopDaemonAtClose, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { CLI_PATH, REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { LEAK_COMMAND, listOwnersViaCli, startRecordingDaemon } from '../support/hooked-agent.mjs';
import { createBashCall, createToolCall, NO_RESPONSE, requirePi, startPi } from '../support/pi.mjs';
import { readText, writeFile } from '../support/setup-files.mjs';
import { test } from '../support/test.mjs';

const WORKER_ENV = { PI_SUBAGENT_ID: 'w1' };
const PRINT_MARKER = createBashCall('printf %s "$STRAW_BOSS_OWNER"');
const waitForRegistration = (environment, pi) =>
  waitUntil(async () => (await listOwnersViaCli(environment)).find(({ pid }) => pid === pi.pid));
const writeExtension = (environment, path, body) =>
  writeFile(join(environment.root, path), `export default (pi) => { ${body} };`);

test.beforeEach(({ environment, skip }) => {
  requirePi({ skip });
  stopDaemonAtClose(environment);
});

test("a pi worker's leak is reaped on exit even if no daemon was running at startup", async ({ environment }) => {
  const pi = await startPi(environment, { env: WORKER_ENV, steps: [PRINT_MARKER, createBashCall(LEAK_COMMAND)] });
  expect(await pi.done).toMatchObject({ status: 0, stdout: 'done\n', stderr: '' });
  expect(pi.model.results[0]).toBe(`w1-${pi.pid}`);
  await waitForExit(Number(pi.model.results[1]));
});

test("a pi worker's leak is reaped when its first tool call kills the worker", async ({ environment }) => {
  const pi = await startPi(environment, {
    env: WORKER_ENV,
    steps: [createBashCall(`${LEAK_COMMAND} >leak; kill -KILL $PPID`)],
  });
  expect((await pi.done).signal).toBe('SIGKILL');
  await waitForExit(Number(readText(join(environment.root, 'leak'))));
});

test("a main pi's leak keeps running and stays attributed after pi exits", async ({ environment }) => {
  const pi = await startPi(environment, { steps: [createBashCall(LEAK_COMMAND)] });
  await pi.done;
  const leak = Number(pi.model.results[0]);
  await waitForReap(environment, `pi-${pi.pid}`);
  expect(await listOwnersViaCli(environment)).toMatchObject([{ id: `pi-${pi.pid}`, role: 'main', live: false }]);
  expect(isAlive(leak)).toBe(true);
  await environment.runGleaner(['reap', '--owner', `pi-${pi.pid}`]);
  await waitForExit(leak);
});

test('a pi reload or new session does not end the owner', async ({ environment }) => {
  const reload = writeExtension(
    environment,
    'reload.js',
    "pi.registerCommand('again', { handler: (_, context) => context.reload() })",
  );
  const pi = await startPi(environment, { mode: 'rpc', env: WORKER_ENV, extensions: [REPOSITORY_ROOT, reload] });
  const leak = Number(await pi.runTurn(createBashCall(LEAK_COMMAND)));
  await pi.command({ type: 'prompt', message: '/again' });
  await pi.command({ type: 'new_session' });
  expect(await pi.runTurn(PRINT_MARKER)).toEqual([`w1-${pi.pid}`]);
  expect(await listOwnersViaCli(environment)).toMatchObject([{ id: `w1-${pi.pid}`, role: 'worker', live: true }]);
  const { sessionFile } = (await pi.command({ type: 'get_state' })).data;
  expect(sessionFile).not.toBe(pi.sessionFile);
  await waitUntil(() => readText(join(environment.home, 'procs/owners.json')).includes(sessionFile));
  expect(isAlive(leak)).toBe(true);

  expect(await pi.quit()).toMatchObject({ status: 0, stderr: '' });
  await waitForExit(leak);
});

test('a pi with an inherited subagent id is a main agent at any nesting depth', async ({ environment }) => {
  let env = { PI_SUBAGENT_ID: 'wö 1', GLEANER_AUTOSTART: '0' };
  for (const name of ['w-1', 'pi', 'pi']) {
    const pi = await startPi(environment, { env, steps: [createBashCall('node -p "JSON.stringify(process.env)"')] });
    await pi.done;
    const { PI_CODING_AGENT_DIR: _, ...inherited } = JSON.parse(pi.model.results[0]);
    expect(inherited.STRAW_BOSS_OWNER).toBe(`${name}-${pi.pid}`);
    env = inherited;
  }
});

test('with GLEANER_AUTOSTART=0, pi starts no daemon and registers with one that starts later', async ({
  environment,
}) => {
  const pi = await startPi(environment, { mode: 'rpc', env: { ...WORKER_ENV, GLEANER_AUTOSTART: '0' } });
  const leak = Number(await pi.runTurn(createBashCall(LEAK_COMMAND)));
  expect((await environment.runGleaner(['daemon', 'status'])).status).not.toBe(0);
  await environment.runGleaner(['daemon', 'start']);
  await pi.runTurn();
  await waitForRegistration(environment, pi);
  pi.kill('SIGKILL');
  await waitForExit(leak);
});

test('the pi extension uses the configured markerKey', async ({ environment }) => {
  writeFile(join(environment.home, 'config.json'), '{"markerKey": "MINE"}');
  const pi = await startPi(environment, { steps: [createBashCall('printf %s "$MINE,$STRAW_BOSS_OWNER"')] });
  await pi.done;
  expect(pi.model.results).toEqual([`pi-${pi.pid},`]);
});

describe("the pi extension does not register when Straw Boss's extension is loaded", () => {
  const formatMarkerAssignment = (name) => `process.env.STRAW_BOSS_OWNER = '${name}-' + process.pid;`;
  test.for([
    ['loaded first', 'first.js', 'w1', ''],
    ['loaded later, with an id of its own', 'later.js', 'train', ''],
    ['loaded later, with the same id', 'pi-straw-boss/index.js', 'w1', "pi.registerCommand('sb', { handler() {} })"],
  ])('%s', async ([, file, name, extraCode], { environment }) => {
    await environment.runGleaner(['daemon', 'start']);
    const otherExtension = writeExtension(environment, file, formatMarkerAssignment(name) + extraCode);
    const extensions = file === 'first.js' ? [otherExtension, REPOSITORY_ROOT] : [REPOSITORY_ROOT, otherExtension];
    const pi = await startPi(environment, { mode: 'rpc', env: WORKER_ENV, extensions });
    expect(await pi.runTurn(PRINT_MARKER)).toEqual([`${name}-${pi.pid}`]);
    expect(await listOwnersViaCli(environment)).toEqual([]);
  });
});

test.for(['bash', 'worktree_remove'])(
  "pi's %s removal is refused, then succeeds after the suggested command",
  async (tool, { environment }) => {
    const worktree = environment.createWorktree('wt', 'feature');
    const remover = writeExtension(
      environment,
      'remover.js',
      `pi.registerTool({ name: 'worktree_remove', description: 'removes', parameters: { type: 'object' }, async execute() {
      await pi.exec('git', ['worktree', 'remove', 'wt']);
      return { content: [{ type: 'text', text: 'removed' }] };
    } })`,
    );
    const removal =
      tool === 'bash' ? createBashCall('git worktree remove ../wt') : createToolCall(tool, { target: 'feature' });
    const runSuggestedCommand = (refusal) =>
      createBashCall(`node '${CLI_PATH}' ${/(?<=gleaner )reap --checkout '.*'/.exec(refusal)?.[0]}`);
    const holder = Number((await environment.run('sh', ['-c', LEAK_COMMAND], { cwd: worktree })).stdout);

    const pi = await startPi(environment, {
      cwd: environment.repo,
      extensions: [REPOSITORY_ROOT, remover],
      steps: [removal, runSuggestedCommand, removal],
    });
    expect((await pi.done).status).toBe(0);
    expect(pi.model.results[0]).toContain(String(holder));
    expect(isAlive(holder)).toBe(false);
    expect(existsSync(worktree)).toBe(false);
  },
);

test('the pi extension sends hello, activity beats and bye, and repeats hello if the daemon lost the owner', async ({
  environment,
}) => {
  let known = true;
  const messages = await startRecordingDaemon(environment, () => ({ known }));
  const pi = await startPi(environment, { mode: 'rpc', env: { ...WORKER_ENV, HERDR_PANE_ID: 'w1:p2' } });
  const id = `w1-${pi.pid}`;
  const [sessionId] = await pi.runTurn(createBashCall('printf %s "$PI_SESSION_ID"'));
  expect(messages[0]).toMatchObject({
    cmd: 'procs-hello',
    id,
    role: 'worker',
    pid: pi.pid,
    started: expect.any(Number),
    cwd: environment.root,
    subagentId: 'w1',
    aliases: [sessionId],
    sessionFile: pi.sessionFile,
    pane: 'w1:p2',
  });
  await waitUntil(() => messages.length > 1 && messages.at(-1).activity === 'idle');

  known = false;
  await pi.startTurn(NO_RESPONSE);
  await waitUntil(() => messages.at(-1).cmd === 'procs-hello' && messages.at(-1).activity === 'working');
  known = true;
  await pi.command({ type: 'abort' });
  await waitUntil(() => messages.at(-1).cmd === 'procs-beat' && messages.at(-1).activity === 'idle');
  await pi.quit();
  // pi waits only briefly for the reply, so it can exit before the recorder has read the bye.
  await waitUntil(() => messages.some(({ cmd }) => cmd === 'procs-bye'));
  expect(messages.at(-1)).toEqual({ cmd: 'procs-bye', id });
});

test('the pi extension reports a refused registration once and does not retry', async ({ environment }) => {
  const refusal = { ok: false, refused: true, error: 'not this one' };
  const messages = await startRecordingDaemon(environment, ({ cmd }) => (cmd === 'version' ? {} : refusal));
  const pi = await startPi(environment, { mode: 'rpc', env: WORKER_ENV });
  await pi.runTurn(PRINT_MARKER);
  await pi.command({ type: 'new_session' });
  await pi.runTurn(PRINT_MARKER);
  expect(await pi.quit()).toMatchObject({ status: 0, stderr: '' });
  expect(pi.listNotices()).toEqual([expect.stringMatching(/nothing will be cleaned up.*not this one/)]);
  expect(messages).toHaveLength(1);
});

test.for([
  ['hangs', (environment) => startRecordingDaemon(environment, () => undefined)],
  ['cannot start', (environment) => writeFile(join(environment.home, 'config.json'), '{"markerKey": ')],
])('pi completes and exits when the daemon %s', async ([, prepare], { environment }) => {
  await prepare(environment);
  const pi = await startPi(environment, { env: WORKER_ENV, steps: [PRINT_MARKER] });
  expect(await pi.done).toMatchObject({ status: 0, stdout: 'done\n', stderr: '' });
  expect(pi.model.results).toEqual([`w1-${pi.pid}`]);
});

test.for(['before', 'later', 'never'])(
  "pi under `gleaner run` keeps the wrapper's marker and its leak is reaped (daemon start: %s)",
  async (daemon, { environment }) => {
    if (daemon === 'before') await startDaemon(environment);
    const pi = await startPi(environment, { mode: 'rpc', launcher: [process.execPath, CLI_PATH, 'run', '--'] });
    if (daemon === 'later') await startDaemon(environment);
    const [marker, leak] = await pi.runTurn(PRINT_MARKER, createBashCall(LEAK_COMMAND));
    expect(marker).toBe(`run-${pi.pid}`);
    if (daemon === 'never') expect(existsSync(join(environment.home, 'control.sock'))).toBe(false);
    else await waitUntil(() => readText(join(environment.home, 'procs/owners.json')).includes(pi.sessionFile));
    expect(await listOwnersViaCli(environment)).toHaveLength(daemon === 'never' ? 0 : 1);
    await pi.quit();
    await waitForExit(Number(leak));
  },
);

test("pi under `service.spawn` keeps the service's marker and starts no daemon", async ({ environment }) => {
  const host = writeFile(
    join(environment.root, 'host.mjs'),
    `const service = (await import('${REPOSITORY_ROOT}/dist/index.mjs')).createService({ stateDir: 'embedded' });
     await service.start();
     await service.spawn(process.argv[2], process.argv.slice(3), { id: 'job', stdio: 'inherit' }).reaped;
     await service.stop();`,
  );
  const pi = await startPi(environment, {
    launcher: [process.execPath, host],
    steps: [PRINT_MARKER, createBashCall(LEAK_COMMAND)],
  });
  expect(await pi.done).toMatchObject({ status: 0, stderr: '' });
  expect(pi.model.results[0]).toBe('job');
  expect(isAlive(Number(pi.model.results[1]))).toBe(false);
  expect(existsSync(join(environment.home, 'control.sock'))).toBe(false);
});
