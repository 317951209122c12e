import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { runChecks } from '../../src/agents/doctor/finding.ts';
import { Fixtures } from '../../src/agents/doctor/fixtures.ts';
import { createKernelFactChecks } from '../../src/agents/doctor/kernel-facts.ts';
import { startDaemon } from '../support/daemon.mjs';
import { waitUntil } from '../support/environment.mjs';
import { CLI_PATH, getFixtureBinary } from '../support/fixtures.mjs';
import {
  getLauncherPath,
  installPackageCopy,
  resolveInHome,
  useMinimalPath,
  writeFile,
} from '../support/setup-files.mjs';
import { linuxTest, test } from '../support/test.mjs';

async function runDoctor(environment, options) {
  const { status, stdout } = await environment.runGleaner(['doctor', '--json'], options);
  return {
    status,
    ...Object.fromEntries(JSON.parse(stdout).checks.map((matchFinding) => [matchFinding.check, matchFinding])),
  };
}

const matchFinding = (status, detail) => ({ status, detail: expect.stringMatching(detail) });

test.beforeEach(({ environment }) => void useMinimalPath(environment));

test('doctor reaps real leaks regardless of user settings and leaves no files or processes', async ({
  environment,
}) => {
  environment.createDirectory('home/.codex');
  const before = readdirSync(environment.root);
  const { status, stdout } = await environment.runGleaner(['doctor'], {
    env: { GLEANER_KEEP: '1', GLEANER_MODE: 'observe' },
  });
  expect(status, stdout).toBe(0);
  expect(stdout).toMatch(/^ok +reap +leaked pid \d+ .* reaped it$/m);
  expect(stdout).toMatch(/^ok +subreaper /m);
  expect(stdout).toMatch(/^gap +config .*observe/m);
  expect(stdout).toMatch(/^gap +codex .*\n +next: gleaner setup codex$/m);
  expect([readdirSync(environment.root), readdirSync(environment.home)]).toEqual([before, []]);
  await waitUntil(() => environment.listPids().length === 0);
});

linuxTest('doctor reports a gap when sock_diag is unavailable', async ({ environment }) => {
  const { sockets } = await runDoctor(environment, { env: { LD_PRELOAD: getFixtureBinary('no-sock-diag.preload') } });
  expect(sockets).toMatchObject(matchFinding('gap', /no sock_diag/));
});

test('doctor runs each installed hook, and setup repairs a broken hook', async ({ environment }) => {
  const daemon = await startDaemon(environment);
  for (const host of ['pi', 'claude', 'codex']) await environment.runGleaner(['setup', host]);
  const passing = matchFinding('ok', /refused to remove/);
  const healthy = {
    status: 0,
    daemon: matchFinding('ok', `pid ${daemon.pid}`),
    pi: passing,
    claude: passing,
    codex: passing,
  };
  expect(await runDoctor(environment)).toMatchObject(healthy);

  writeFile(getLauncherPath(environment), '#!/bin/sh\n');
  rmSync(resolveInHome(environment, '.local/share/gleaner/pi/gleaner.js'));
  expect(await runDoctor(environment)).toMatchObject({
    status: 1,
    pi: matchFinding('failed', /gleaner\.js/),
    claude: { ...matchFinding('failed', /let a worktree in use be removed/), next: 'gleaner setup claude' },
  });
  await environment.runGleaner(['setup', 'pi']);
  expect(await runDoctor(environment)).toMatchObject(healthy);
});

test('doctor reports an unreadable owner store as unknown', async ({ environment }) => {
  writeFile(join(environment.home, 'procs/owners.json'), '{"v":');
  expect(await runDoctor(environment)).toMatchObject({ status: 3, records: matchFinding('unknown', /owners\.json/) });
});

test('doctor reports invalid config and settings and still runs the other checks', async ({ environment }) => {
  writeFile(join(environment.home, 'config.json'), '{"grase": 1}');
  writeFile(resolveInHome(environment, '.claude/settings.json'), '{,}');
  expect(await runDoctor(environment)).toMatchObject({
    status: 1,
    reap: { status: 'ok' },
    config: matchFinding('failed', /grase/),
    claude: matchFinding('failed', /not valid JSON/),
  });
});

test('doctor reports only the addon failure when the addon does not load', async ({ environment }) => {
  const installed = installPackageCopy(environment.createDirectory('broken'));
  rmSync(environment.createDirectory('broken/build'), { recursive: true });
  const { status, stdout } = await environment.run('node', [installed, 'doctor', '--json']);
  expect(status).toBe(1);
  expect(JSON.parse(stdout).checks).toMatchObject([matchFinding('failed', /node-gyp rebuild/)]);
});

test.runIf(process.platform === 'linux')(
  "doctor's macOS kernel checks pass on a Linux kernel",
  async ({ environment }) => {
    const scratch = new Fixtures();
    environment.onClose(() => scratch.close());
    const findings = [];
    for await (const check of runChecks(createKernelFactChecks(scratch))) findings.push(check);
    expect(findings.filter(({ status }) => status !== 'ok')).toEqual([]);
    expect(findings).toHaveLength(5);
  },
);

test("doctor's reap check passes when the working directory was deleted", async ({ environment }) => {
  const args = ['-c', 'rmdir "$PWD" && exec "$0" "$1" doctor --json', process.execPath, CLI_PATH];
  const { stdout } = await environment.run('/bin/sh', args, {
    cwd: environment.createDirectory('gone'),
    env: { PATH: process.env.PATH },
  });
  expect(JSON.parse(stdout).checks).toContainEqual(expect.objectContaining({ check: 'reap', status: 'ok' }));
});
