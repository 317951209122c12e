import { readlinkSync } from 'node:fs';
import { expect } from 'vitest';
import { createLaunchdTarget } from '../../src/agents/setup/service-target.ts';
import {
  getLauncherPath,
  installStub,
  listFiles,
  readText,
  resolveInHome,
  useMinimalPath,
} from '../support/setup-files.mjs';
import { commandSucceeds, linuxTest, requireCapability, test } from '../support/test.mjs';

const UNIT = '.config/systemd/user/gleaner.service';
const SPECIAL_CHARACTERS = `it's <a> & "b" \\ %h $USER`;

linuxTest('setup enables and starts the systemd unit once, and --remove reverts both', async ({ environment }) => {
  const calls = installStub(useMinimalPath(environment), 'systemctl');
  for (const args of [['--dry-run'], [], []])
    expect((await environment.runGleaner(['setup', 'service', ...args])).status).toBe(0);
  expect(calls()).toEqual(['--user daemon-reload', '--user restart gleaner.service']);
  expect(readlinkSync(resolveInHome(environment, '.config/systemd/user/default.target.wants/gleaner.service'))).toBe(
    resolveInHome(environment, UNIT),
  );
  expect(readText(resolveInHome(environment, UNIT))).toContain('KillMode=process');

  expect((await environment.runGleaner(['setup', 'service', '--remove'])).status).toBe(0);
  expect(calls().slice(2)).toEqual(['--user stop gleaner.service', '--user daemon-reload']);
  expect(listFiles(environment.env.HOME)).toEqual([]);
});

linuxTest(
  'the systemd unit passes verification, and setup reports a deferred start without a user manager',
  async ({ environment, skip }) => {
    requireCapability({ skip }, commandSucceeds('systemd-analyze', '--version'), 'systemd-analyze');
    environment.env.HOME = environment.createDirectory(SPECIAL_CHARACTERS);
    installStub(useMinimalPath(environment), 'systemctl', 'echo "Failed to connect to bus" >&2; exit 1');
    const { status, stderr } = await environment.runGleaner(['setup', 'service'], {
      env: { GLEANER_HOME: environment.env.HOME },
    });
    expect(status).toBe(0);
    expect(stderr).toMatch(/Failed to connect to bus.*next login/);

    const env = {
      PATH: process.env.PATH,
      XDG_RUNTIME_DIR: environment.createDirectory('run'),
      SYSTEMD_LOG_LEVEL: 'debug',
    };
    const verified = await environment.run('systemd-analyze', ['--user', 'verify', resolveInHome(environment, UNIT)], {
      env,
    });
    expect(verified.status).toBe(0);
    expect(verified.stdout).toContain(`Environment: GLEANER_HOME=${environment.env.HOME}\n`);
  },
);

test('the launchd agent is a valid property list that runs the launcher', async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds('python3', '-c', 'import plistlib'), 'python3');
  Object.assign(process.env, {
    HOME: environment.createDirectory(SPECIAL_CHARACTERS),
    GLEANER_HOME: environment.createDirectory(SPECIAL_CHARACTERS),
  });
  const target = createLaunchdTarget();
  const [create, , load] = (await target.install()).changes;
  await create.apply();

  const toJson = 'import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], "rb"))))';
  expect(JSON.parse((await environment.run('python3', ['-c', toJson, target.path])).stdout)).toMatchObject({
    ProgramArguments: [getLauncherPath({ env: process.env }), 'daemon'],
    AbandonProcessGroup: true,
    EnvironmentVariables: { GLEANER_HOME: process.env.HOME },
  });
  expect(load.summary).toMatch(/^run launchctl bootstrap gui\/\d+ /);
  expect((await target.install()).changes).toEqual([]);
  const removal = (await target.uninstall([])).map(({ summary }) => summary);
  expect(removal).toEqual([expect.stringContaining('launchctl bootout'), `delete ${target.path}`]);
});
