import { chmodSync, existsSync, lstatSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect } from 'vitest';
import { waitUntil } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import {
  getLauncherPath,
  installStub,
  listFiles,
  readText,
  resolveInHome,
  useMinimalPath,
  writeFile,
} from '../support/setup-files.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

const SETTINGS_PATHS = { claude: '.claude/settings.json', codex: '.codex/hooks.json', pi: '.pi/agent/settings.json' };
const userHook = { type: 'command', command: 'say done' };
const readHookCommands = (file, event) =>
  JSON.parse(readText(file).replace('\uFEFF', '')).hooks[event].flatMap(({ hooks }) =>
    hooks.map((hook) => hook.command),
  );
const matchFailure = (status, message) => ({ status, stderr: expect.stringMatching(message) });

async function runSetup(environment, args, options) {
  const result = await environment.runGleaner(['setup', ...args], options);
  expect(result, result.stderr).toMatchObject({ status: 0 });
  return result.stdout;
}

test.beforeEach(({ environment }) => void useMinimalPath(environment));

test.for(Object.keys(SETTINGS_PATHS))(
  'setup %s writes nothing in a dry run, is idempotent and leaves no files after --remove',
  async (host, { environment }) => {
    const file = resolveInHome(environment, SETTINGS_PATHS[host]);
    expect(await runSetup(environment, [host, '--dry-run'])).toContain(`create ${file}`);
    expect(listFiles(environment.env.HOME)).toEqual([]);

    await runSetup(environment, [host]);
    const first = statSync(file);
    expect(await runSetup(environment, [host])).toMatch(/nothing to change/i);
    expect(statSync(file).ino).toBe(first.ino);

    expect(await runSetup(environment, [host, '--remove', '--dry-run'])).toContain(`delete ${file}`);
    expect(existsSync(file)).toBe(true);
    await runSetup(environment, [host, '--remove']);
    expect(listFiles(environment.env.HOME)).toEqual([]);
  },
);

describe('setup adds hooks to an existing settings file, and --remove restores the file byte for byte', () => {
  const settings = { model: 'é😀', hooks: { PreToolUse: [{ matcher: 'Edit', hooks: [userHook] }] } };
  test.for([
    ['tabs, CRLF and a BOM', `\uFEFF${JSON.stringify(settings, null, '\t').replaceAll('\n', '\r\n')}\r\n`],
    ['one line', JSON.stringify(settings)],
    ['its own layout and numbers', '\n{ "9": 1.0,\n\n   "1": [12345678901234567890, "\\u00e9"] }\n\n'],
    ['an empty object', '{}'],
    ['empty lists', '{"hooks": {"SessionStart": []}}\n'],
  ])('%s', async ([, text], { environment }) => {
    const file = writeFile(resolveInHome(environment, SETTINGS_PATHS.claude), text, { mode: 0o640 });
    await runSetup(environment, ['claude']);
    for (const event of ['SessionStart', 'PreToolUse']) {
      expect(readHookCommands(file, event).at(-1)).toBe(`'${getLauncherPath(environment)}' hook claude`);
    }
    await runSetup(environment, ['claude', '--remove']);
    expect(readText(file)).toBe(text);
    expect(statSync(file).mode & 0o777).toBe(0o640);
  });
});

test.for([
  ['a trailing comma', '{\n  "token": "hunter2",\n}', /line 3/],
  ['a comment', '// hunter2\n{}', /no comments/],
  ['Latin-1', Buffer.from('{"a": "\xe9"}', 'latin1'), /UTF-8/],
  ['UTF-16', Buffer.from('\uFEFF{}', 'utf16le'), /UTF-8/],
  ['an array', '[]', /top level must be an object/],
  ['null hooks', '{"hooks": null}', /hooks must be an object/],
  ['an object for a list', '{"hooks": {"PreToolUse": {}}}', /hooks.PreToolUse must be an array/],
])('setup rejects a settings file with %s and writes nothing', async ([, content, message], { environment }) => {
  const file = writeFile(resolveInHome(environment, SETTINGS_PATHS.claude), content);
  environment.createDirectory('home/.pi/agent');
  const result = await environment.runGleaner(['setup', '--yes']);
  expect(result).toMatchObject(matchFailure(2, message));
  expect(result.stderr).toContain(file);
  expect(result.stderr).not.toContain('hunter2');
  expect(listFiles(environment.env.HOME)).toEqual([file]);
  expect(readText(file)).toBe(content.toString());
});

test.for(['present', 'missing'])(
  'setup follows and preserves a symlink to a %s settings file',
  async (state, { environment }) => {
    const real = join(environment.createDirectory('dotfiles'), 'claude.json');
    if (state === 'present') writeFile(real, '{}\n');
    const link = join(environment.createDirectory('config'), 'settings.json');
    symlinkSync('../dotfiles/claude.json', link);
    const env = { CLAUDE_CONFIG_DIR: 'config' };
    await runSetup(environment, ['claude'], { env });
    expect(readHookCommands(real, 'SessionStart')).toHaveLength(1);
    await runSetup(environment, ['claude', '--remove'], { env });
    expect(lstatSync(link).isSymbolicLink()).toBe(true);
    expect(readText(real)).toBe('{}\n');
  },
);

test.skipIf(process.getuid() === 0)('setup rejects a read-only settings file', async ({ environment }) => {
  chmodSync(writeFile(resolveInHome(environment, SETTINGS_PATHS.claude), '{}'), 0o444);
  expect(await environment.runGleaner(['setup', 'claude'])).toMatchObject(matchFailure(1, /read-only/));
  expect(listFiles(environment.env.HOME)).toHaveLength(1);
});

test('setup replaces hooks from another home directory and preserves later user edits', async ({ environment }) => {
  const stale = { type: 'command', command: "'/Users/old/.local/share/gleaner/bin/gleaner' hook claude" };
  const groups = [{ hooks: [stale, userHook, stale] }, { hooks: [stale, stale] }];
  const file = writeFile(
    resolveInHome(environment, SETTINGS_PATHS.claude),
    JSON.stringify({ hooks: { SessionStart: groups } }),
  );
  await runSetup(environment, ['claude']);
  expect(readHookCommands(file, 'SessionStart')).toEqual([
    userHook.command,
    `'${getLauncherPath(environment)}' hook claude`,
  ]);

  writeFile(file, JSON.stringify({ ...JSON.parse(readText(file)), theme: 'dark' }));
  await runSetup(environment, ['claude', '--remove']);
  expect(JSON.parse(readText(file))).toEqual({ hooks: { SessionStart: [{ hooks: [userHook] }] }, theme: 'dark' });
});

test('setup --remove deletes the launcher only with the last integration and preserves user files', async ({
  environment,
}) => {
  const second = { env: { CLAUDE_CONFIG_DIR: environment.createDirectory('work') } };
  const userFile = writeFile(resolveInHome(environment, '.local/share/gleaner/config.json'), '{}');
  await runSetup(environment, ['claude']);
  await runSetup(environment, ['claude'], second);
  await runSetup(environment, ['--remove', '--yes']);
  expect(existsSync(getLauncherPath(environment))).toBe(true);
  await runSetup(environment, ['claude', '--remove'], second);
  expect(listFiles(environment.env.HOME)).toEqual([userFile]);
});

describe('setup without a target', () => {
  test('configures the detected agents only after confirmation', async ({ environment }) => {
    expect(await environment.runGleaner(['setup', '--yes'])).toMatchObject(matchFailure(1, /found no/));
    environment.createDirectory('home/.claude');
    installStub(environment.env.PATH, 'pi');
    expect(await environment.runGleaner(['setup'])).toMatchObject(matchFailure(2, /--yes/));
    expect(listFiles(environment.env.HOME)).toEqual([]);
    await runSetup(environment, ['--yes']);
    expect(
      Object.keys(SETTINGS_PATHS).filter((host) => existsSync(resolveInHome(environment, SETTINGS_PATHS[host]))),
    ).toEqual(['claude', 'pi']);
  });

  test.for(['y', 'n', 'edited meanwhile'])('prompts once on a terminal: %s', async (answer, { environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('tmux', '-V'), 'tmux');
    const file = writeFile(resolveInHome(environment, SETTINGS_PATHS.claude), '{}');
    const path = `PATH=${environment.env.PATH}`;
    const runTmux = (...args) => environment.run('tmux', ['-S', 'tmux', ...args], { env: { PATH: process.env.PATH } });
    const waitForOutput = (text) =>
      waitUntil(async () => (await runTmux('capture-pane', '-p')).stdout.includes(text), text);
    await runTmux(
      'new',
      '-d',
      '-x',
      '300',
      'env',
      path,
      'sh',
      '-c',
      'node "$0" setup; echo "status $?"; sleep 60',
      CLI_PATH,
    );
    await waitForOutput('[y/N]');
    if (answer === 'edited meanwhile') writeFile(file, '{"new":1}');
    await runTmux('send-keys', answer === 'n' ? 'n' : 'y', 'Enter');
    await waitForOutput(`status ${answer === 'y' ? 0 : 1}`);
    expect(readText(file)).toMatch({ y: /hook claude/, n: /^{}$/ }[answer] ?? /^{"new":1}$/);
  });
});

describe('setup herdr', () => {
  test('links a copy of the plugin once and uninstalls it on --remove', async ({ environment }) => {
    const calls = installStub(environment.env.PATH, 'herdr');
    const copy = resolveInHome(environment, '.local/share/gleaner/herdr');
    await runSetup(environment, ['herdr']);
    await runSetup(environment, ['herdr']);
    const id = /^id = "(.+)"/m.exec(readText(join(copy, 'herdr-plugin.toml')))[1];
    await runSetup(environment, ['herdr', '--remove']);
    expect(calls()).toEqual([`plugin link ${copy}`, `plugin uninstall ${id}`]);
    expect(listFiles(environment.env.HOME)).toEqual([]);
  });

  test('reports a failed plugin link and retries on the next run', async ({ environment }) => {
    expect(await environment.runGleaner(['setup', 'herdr'])).toMatchObject(matchFailure(1, /not on the PATH/));
    installStub(environment.env.PATH, 'herdr', 'echo "protocol mismatch" >&2; exit 1');
    expect(await environment.runGleaner(['setup', 'herdr'])).toMatchObject(matchFailure(3, /protocol mismatch/));
    const calls = installStub(environment.env.PATH, 'herdr');
    await runSetup(environment, ['herdr']);
    expect(calls()).toHaveLength(1);
  });
});
