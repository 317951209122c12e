// Command lines and environments never leave the addon.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readTable } from '../../dist/index.mjs';
import { killChild, sendRequest, waitForReap } from '../support/daemon.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { test } from '../support/scenario-test.mjs';

const CANARY = 'CANARY-7f3a9';

test('a canary in argv and in the environment is in no output, reply, log or state file', async ({
  scenario,
  environment,
}) => {
  const env = { SECRET: CANARY, TMUX: CANARY, HERDR_PANE_ID: `${CANARY} `, GLEANER_ROLE: `${CANARY}!` };
  await scenario.open({ protect: { patterns: ['--spare'] }, stallWatch: { sample: '50ms' } });
  const worker = await scenario.startWorker({ env, launcher: ['sh', '-c', 'exec "$@" "$0"', CANARY] });
  const leak = await scenario.startProcess(worker, 'listen', { argument: `0 --token=${CANARY}` });
  const spared = await scenario.startProcess(worker, 'idle', { argument: `--spare ${CANARY}` });
  // A marker that is not a valid id must not be printed.
  await scenario.startProcess(
    scenario.startUnownedShell(worker.cwd, { ...env, STRAW_BOSS_OWNER: `${CANARY} x` }),
    'idle',
    {
      argument: CANARY,
    },
  );
  await scenario.waitForTracked(leak);

  const outputs = [await readTable()];
  const collectOutputs = async () => {
    const reports = [
      ['status'],
      ['procs'],
      ['sweep'],
      ['why', String(spared.pid)],
      ['why', `:${await leak.waitForValue('.port')}`],
      ['holders', worker.cwd],
      ['reap', '--dry-run', String(spared.pid), String(leak.pid)],
      ['reap', '--dry-run', '--owner', worker.id],
      ['reap', '--dry-run', '--checkout', worker.cwd],
      ['remove', '--dry-run', worker.cwd],
    ];
    const otherCommands = [
      ['metrics'],
      ['guard', '--cwd', environment.repo, '--', `git worktree remove ${worker.cwd}`],
    ];
    for (const args of [...reports, ...reports.map((report) => [...report, '--json']), ...otherCommands]) {
      const output = await environment.runGleaner(args);
      expect(output.status, output.stderr).toBeLessThan(2);
      outputs.push(output);
    }
    outputs.push(
      await sendRequest(environment, { cmd: 'procs-list' }),
      await sendRequest(environment, { cmd: 'procs-reap', owner: worker.id }),
    );
  };
  await collectOutputs();
  await worker.kill();
  await waitForReap(environment, worker.id);
  await collectOutputs();
  const leakCommand = ['sh', '-c', `${getFixtureBinary('test-process')} idle note "$0" >/dev/null 2>&1 &`, CANARY];
  outputs.push(
    await environment.runGleaner(['run', '--report', join(environment.home, 'report.json'), '--', ...leakCommand], {
      env,
    }),
  );
  await killChild(scenario.daemon, 'SIGTERM');

  const files = readdirSync(environment.home, { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  outputs.push(
    scenario.daemon.output,
    ...files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), 'utf8')),
  );
  expect(files.map(({ name }) => name)).toEqual(expect.arrayContaining(['gleaner.log', 'owners.json', 'report.json']));
  expect(JSON.stringify(outputs)).toContain('test-process');
  expect(outputs.filter((output) => JSON.stringify(output).includes(CANARY))).toEqual([]);
});
