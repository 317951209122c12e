// Runs the plugin's commands as Herdr does: from the manifest, in the plugin directory, with the context in the environment.
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { stopDaemonAtClose } from '../../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import { CLI_PATH, REPOSITORY_ROOT } from '../../support/fixtures.mjs';
import { leakFromPane, startInPane } from '../../support/panes.mjs';
import { test } from '../../support/test.mjs';

const pluginDirectory = join(REPOSITORY_ROOT, 'plugins/herdr');
const manifest = readFileSync(join(pluginDirectory, 'herdr-plugin.toml'), 'utf8');

function runPluginCommand(environment, herdr, heading, context = {}, cwd = pluginDirectory) {
  const [command, ...args] = JSON.parse(/^command = (.*)$/m.exec(manifest.slice(manifest.indexOf(heading)))[1]);
  const env = { HERDR_SOCKET_PATH: herdr.socket, HERDR_PLUGIN_CONTEXT_JSON: JSON.stringify(context) };
  return environment.run(command, args, { cwd, env });
}

async function startFixture(environment) {
  const herdr = await FakeHerdr.start(environment, { session: 'work' });
  const workspace = herdr.openWorkspace({ checkout: environment.createWorktree("it's here") });
  const runAction = (id, context = { workspace_id: workspace.id }) =>
    runPluginCommand(environment, herdr, `id = "${id}"`, context);
  return { herdr, workspace, pane: herdr.openPane(workspace), action: runAction };
}

test("the plugin manifest's version equals the package version", () => {
  expect(manifest).toContain(`version = "${JSON.parse(readFileSync(join(REPOSITORY_ROOT, 'package.json'))).version}"`);
});

test("the installed plugin's startup command starts a daemon that subscribes to the calling Herdr", async ({
  environment,
}) => {
  const herdr = await FakeHerdr.start(environment, { socket: join(environment.root, 'elsewhere.sock') });
  const copy = environment.createDirectory('share/herdr');
  cpSync(pluginDirectory, copy, { recursive: true });
  const launcher = `#!/bin/sh\nexec '${process.execPath}' '${CLI_PATH}' "$@"\n`;
  writeFileSync(join(environment.createDirectory('share/bin'), 'gleaner'), launcher, { mode: 0o755 });
  stopDaemonAtClose(environment);
  expect((await runPluginCommand(environment, herdr, '[[startup]]', {}, copy)).status).toBe(0);
  await waitUntil(() => herdr.subscribers === 1);
});

test('the remove action reaps leftovers, refuses for a holder and succeeds after the suggested command', async ({
  environment,
}) => {
  const { herdr, workspace, pane, action: runAction } = await startFixture(environment);
  const [leak, job] = [await leakFromPane(pane), await startInPane(pane, 'sleep 300')];
  const held = await runAction('holders');
  expect([held.status, isAlive(leak)]).toEqual([1, true]);
  expect(held.stdout).toContain('in use by 2 processes');

  expect(await runAction('remove')).toMatchObject({ status: 1, stdout: expect.stringContaining('Not removed') });
  expect([isAlive(leak), isAlive(job), existsSync(workspace.checkout)]).toEqual([false, true, true]);
  expect(herdr.requests('worktree.remove')).toEqual([]);
  const step = /gleaner (reap \d+)/.exec(herdr.notifications.at(-1).body)[1];
  expect((await environment.runGleaner(step.split(' '))).status).toBe(0);
  await waitForExit(job);

  expect(await runAction('remove')).toMatchObject({ status: 0 });
  expect([existsSync(workspace.checkout), herdr.workspaces]).toEqual([false, []]);
  expect(herdr.notifications.at(-1).title).toBe('Gleaner: Checkout removed');
});

test('the remove action refuses uncommitted changes, a main worktree and an unknown workspace', async ({
  environment,
}) => {
  const { herdr, workspace, action: runAction } = await startFixture(environment);
  writeFileSync(join(workspace.checkout, 'draft'), 'work');
  const cases = [
    [workspace.id, 'not committed'],
    [herdr.openWorkspace({ checkout: environment.repo }).id, 'linked worktrees'],
    ['1', 'no workspace 1'],
  ];
  for (const [workspace_id, expectedMessage] of cases) {
    expect(await runAction('remove', { workspace_id })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(expectedMessage),
    });
    expect(herdr.notifications.at(-1).body).toContain(expectedMessage);
  }
  expect((await runAction('remove', {})).status).toBe(2);
  expect(existsSync(join(workspace.checkout, 'draft'))).toBe(true);
});
