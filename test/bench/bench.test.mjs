import { readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { waitUntil } from '../support/environment.mjs';
import { CLI_PATH } from '../support/fixtures.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

const QUICK_ARGS = ['bench', '--time', '0'];
const listLeftovers = (environment) => [
  ...environment.listPids(),
  ...readdirSync(environment.env.TMPDIR),
  ...readdirSync(environment.home),
];

/** Returns options whose PATH contains only the workload's programs and `scripts`. */
function createPathOptions(environment, scripts = {}) {
  const PATH = environment.createDirectory('bin');
  for (const name of ['cat', 'rm']) symlinkSync(`/bin/${name}`, join(PATH, name));
  for (const [name, text] of Object.entries(scripts))
    writeFileSync(join(PATH, name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  return { env: { PATH } };
}

test('bench measures a workload against ps and lsof and cleans up', async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds('ps', '-A') && commandSucceeds('lsof', '-v'), 'ps and lsof');
  const workloadArgs = ['--processes', '60', '--owners', '3', '--churn', '6', '--load', '1'];
  const { status, stdout, stderr } = await environment.runGleaner([...QUICK_ARGS, ...workloadArgs, '--json']);
  expect(status, stderr).toBe(0);
  expect(stderr).toContain('timing tick');
  const { host, results, checks } = JSON.parse(stdout);
  expect(host.processes).toBeGreaterThan(60);
  expect(results.map(({ name, baseline }) => [name, baseline])).toEqual([
    ['tick', 'ps'],
    ['tick-churn', 'ps'],
    ['read-table', 'ps'],
    ['ps', undefined],
    ['holders', 'lsof'],
    ['lsof', undefined],
  ]);
  expect(results[0].ratio).toBe(results[3].cpuMs.median / results[0].cpuMs.median);
  expect(checks.ps.compared).toBeGreaterThan(66);
  expect(checks.lsof).toEqual({ compared: 3, missedByGleaner: [], missedByBaseline: [] });
  expect(listLeftovers(environment)).toEqual([]);
});

test('bench runs without a workload and reports unavailable baselines', async ({ environment }) => {
  const { status, stdout } = await environment.runGleaner(
    QUICK_ARGS,
    createPathOptions(environment, { lsof: 'exit 1' }),
  );
  expect(status).toBe(0);
  expect(stdout).toMatch(/^tick +[\d.,]+ +[\d.,]+ /m);
  expect(stdout).toContain('ps is not installed');
  expect(stdout).toContain('this lsof does not understand');
});

test('bench reports a mismatch between its process list and that of ps', async ({ environment }) => {
  const ps = 'echo "99999999 1 1 0 S Mon Jan  1 00:00:00 2024 00:00:00 ghost"';
  const { status, stdout } = await environment.runGleaner(
    [...QUICK_ARGS, '--json'],
    createPathOptions(environment, { ps }),
  );
  expect(status).toBe(3);
  expect(JSON.parse(stdout).checks.ps).toMatchObject({
    missedByGleaner: [99999999],
    missedByBaseline: expect.arrayContaining([process.pid]),
  });
});

test.for(['SIGINT', 'SIGKILL'])('bench leaves no processes or files after %s', async (signal, { environment }) => {
  const child = environment.spawn(process.execPath, [
    CLI_PATH,
    'bench',
    '--processes',
    '40',
    '--load',
    '1',
    '--time',
    '5m',
  ]);
  await waitUntil(() => child.output.stderr.includes('timing tick'));
  expect(environment.listPids().length).toBeGreaterThan(40);
  child.kill(signal);
  const { status } = await child.done;
  if (signal === 'SIGKILL') await waitUntil(() => listLeftovers(environment).length === 0);
  else expect([status, listLeftovers(environment)]).toEqual([130, []]);
});

test.for([
  [['--processes', '-1'], '--processes'],
  [['--processes', '99999999'], 'from 0 to 100000'],
  [['--churn', '1e3'], '--churn'],
  [['--processes', '5', '--owners', '6'], 'more than --processes'],
])('bench rejects %j', async ([args, message], { environment }) => {
  const { status, stderr } = await environment.runGleaner(['bench', ...args]);
  expect([status, stderr]).toEqual([2, expect.stringContaining(message)]);
});

test('bench rejects a workload that approaches the process limit', async ({ environment }) => {
  const commandLine = 'ulimit -u 2000; exec "$@"';
  const { status, stderr } = await environment.run('bash', [
    '-c',
    commandLine,
    '-',
    process.execPath,
    CLI_PATH,
    'bench',
    '--processes=1900',
  ]);
  expect([status, stderr]).toEqual([2, expect.stringContaining('too little room')]);
});
