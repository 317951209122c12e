import { rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { formatLauncherScript } from '../../src/agents/setup/launcher.ts';
import { CLI_PATH, REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { createBashCall, requirePi, startPi } from '../support/pi.mjs';
import {
  getLauncherPath,
  installPackageCopy,
  listFiles,
  readText,
  resolveInHome,
  useMinimalPath,
  writeFile,
} from '../support/setup-files.mjs';
import { test } from '../support/test.mjs';

const { version } = JSON.parse(readText(join(REPOSITORY_ROOT, 'package.json')));
const readVersion = async (environment, launcher) => (await environment.run(launcher, ['--version'])).stdout.trim();

async function readPiMarker(environment) {
  const env = { PI_CODING_AGENT_DIR: resolveInHome(environment, '.pi/agent'), GLEANER_AUTOSTART: '0' };
  const pi = await startPi(environment, { extensions: [], env, steps: [createBashCall('echo "=$STRAW_BOSS_OWNER"')] });
  expect(await pi.done).toMatchObject({ status: 0, stderr: '' });
  return pi.model.results[0].trim().replace(pi.pid, 'PID');
}

test.beforeEach(({ environment }) => void useMinimalPath(environment));

test.for(['.npm/_npx/0a1b', '.nvm/versions/node/v20.19.0/lib'])(
  'setup keeps working after the installation in %s is deleted',
  async (installDirectory, { environment, skip }) => {
    requirePi({ skip });
    const installed = installPackageCopy(
      environment.createDirectory('installs', installDirectory, 'node_modules/proc-gleaner'),
    );
    expect((await environment.run('node', [installed, 'setup', 'pi'])).status).toBe(0);
    expect((await environment.run('node', [installed, 'setup', 'pi'])).stdout).toMatch(/nothing to change/i);
    expect(listFiles(environment.env.HOME).filter((file) => readText(file).includes('_npx/0a1b'))).toEqual([]);
    rmSync(environment.createDirectory('installs'), { recursive: true });

    expect(await environment.run(getLauncherPath(environment), ['run', '--', 'sh', '-c', 'exit 7'])).toMatchObject({
      status: 7,
    });
    expect(await readPiMarker(environment)).toBe('=pi-PID');
    expect((await environment.run(getLauncherPath(environment), ['setup', 'pi', '--remove'])).status).toBe(0);
    expect(listFiles(resolveInHome(environment, '.local'))).toEqual([]);
  },
);

test('the launcher finds a moved Gleaner on PATH and reports a missing one', async ({ environment, skip }) => {
  requirePi({ skip });
  await environment.run('node', [installPackageCopy(environment.createDirectory('old')), 'setup', 'pi']);
  rmSync(environment.createDirectory('old'), { recursive: true });

  const onPath = writeFile(
    join(environment.env.PATH, 'gleaner'),
    `#!/bin/sh\nexec '${getLauncherPath(environment)}' "$@"\n`,
    {
      mode: 0o755,
    },
  );
  const missing = await environment.run(getLauncherPath(environment), ['--version'], { timeout: 20_000 });
  expect(missing).toMatchObject({ status: 1, stderr: expect.stringContaining('no longer installed') });
  expect(await readPiMarker(environment)).toBe('=');

  rmSync(onPath);
  symlinkSync(CLI_PATH, onPath);
  expect(await readVersion(environment, getLauncherPath(environment))).toBe(version);
  expect(await readPiMarker(environment)).toBe('=pi-PID');
});

test('the launcher finds a moved Node on PATH or in a sibling version directory', async ({ environment }) => {
  const text = formatLauncherScript(REPOSITORY_ROOT, join(environment.root, "it's/v20.19.0/bin/node"));
  const launcher = writeFile(join(environment.root, 'launcher'), text, { mode: 0o755 });
  expect(await readVersion(environment, launcher)).toBe(version);

  rmSync(join(environment.env.PATH, 'node'));
  symlinkSync(process.execPath, join(environment.createDirectory("it's/v24.1.0/bin"), 'node'));
  expect(await readVersion(environment, launcher)).toBe(version);
});

test('the installed hook runs when HOME contains shell metacharacters', async ({ environment }) => {
  environment.env.HOME = environment.createDirectory(`it's $(touch run) "a" \\ %h`);
  await environment.runGleaner(['setup', 'codex']);
  const { command } = JSON.parse(readText(resolveInHome(environment, '.codex/hooks.json'))).hooks.PreToolUse[0]
    .hooks[0];
  const { stdout } = await environment.run('sh', ['-c', command], {
    input: '{"tool_input":{"command":"git worktree remove',
  });
  expect(JSON.parse(stdout).hookSpecificOutput.permissionDecision).toBe('deny');
});
