// Tests the owner store and log files.

import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect } from 'vitest';
import { openLog } from '../../src/service/log-file.ts';
import { killChild, listOwners, readLog, startAgent, startDaemon } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { test } from '../support/test.mjs';

const getStorePath = (environment) => join(environment.home, 'procs/owners.json');

function writeStore(environment, content) {
  mkdirSync(dirname(getStorePath(environment)), { recursive: true });
  writeFileSync(getStorePath(environment), content);
}

/** Creates a store with two agents that each leaked a process, then kills the daemon. */
async function createTwoOwnerStore(environment) {
  const daemon = await startDaemon(environment);
  const agents = [await startAgent(environment), await startAgent(environment)];
  const leaks = await Promise.all(agents.map((agent) => agent.leak('tail -f /dev/null')));
  await killChild(daemon);
  return { agents, leaks, file: JSON.parse(readFileSync(getStorePath(environment))) };
}

test.for(['{"v":1,"owners":[{"ke', '', '\0\0\0\0', '[]', '{"v":1,"owners":7}'])(
  'a corrupt owner store is reported and renamed: %j',
  async (content, { environment }) => {
    writeStore(environment, content);
    expect(await environment.runGleaner(['procs'])).toMatchObject({
      status: 3,
      stderr: expect.stringContaining('owners.json'),
    });
    const daemon = await startDaemon(environment);
    const copy = /set aside as (\S+);/.exec(daemon.output.stderr)[1];
    expect(readFileSync(copy, 'utf8')).toBe(content);
    await waitUntil(() => readLog(environment, 'procs-store-damaged').length === 1);
    const { id } = await startAgent(environment);
    expect(JSON.parse(readFileSync(getStorePath(environment))).owners).toMatchObject([{ ids: [id] }]);
  },
);

test('a corrupt owner record does not affect the other records', async ({ environment }) => {
  const { agents, leaks, file } = await createTwoOwnerStore(environment);
  file.owners[0].pid = 'damaged';
  writeStore(environment, JSON.stringify(file));
  await agents[1].kill();
  expect((await startDaemon(environment)).output.stderr).toContain('1 of 2 records are damaged');
  await waitForExit(leaks[1]);
  expect(isAlive(leaks[0])).toBe(true);
});

test('owner records from another boot are discarded without sending signals', async ({ environment }) => {
  const { agents, leaks, file } = await createTwoOwnerStore(environment);
  writeStore(environment, JSON.stringify({ ...file, domain: 'another boot' }));
  await agents[0].kill();
  await startDaemon(environment);
  expect(await listOwners(environment)).toEqual([]);
  expect(leaks.map(isAlive)).toEqual([true, true]);
});

test('an owner store with a newer format is refused and left unchanged', async ({ environment }) => {
  writeStore(environment, '{"v":2}');
  for (const args of [['daemon'], ['daemon', 'start'], ['procs'], ['reap', '--owner', 'w1']]) {
    expect(await environment.runGleaner(args), args.join(' ')).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('newer Gleaner'),
    });
  }
  expect(readFileSync(getStorePath(environment), 'utf8')).toBe('{"v":2}');
});

test('the log rotates into four bounded files with mode 600 and complete lines', async ({ environment }) => {
  const path = join(environment.home, 'gleaner.log');
  for (let round = 0; round < 6; round++) {
    const log = openLog(path);
    for (let count = 0; count < 45; count++) await nextTurn(log.info({ round, filler: 'x'.repeat(100_000) }, 'filler'));
    await log.close();
  }
  const names = readdirSync(environment.home).sort();
  expect(names).toEqual(['gleaner.log', 'gleaner.log.1', 'gleaner.log.2', 'gleaner.log.3']);
  for (const name of names) {
    const { size, mode } = statSync(join(environment.home, name));
    expect([size < 5.2 * 2 ** 20, mode & 0o777]).toEqual([true, 0o600]);
  }
  expect(readLog(environment).at(-1).round).toBe(5);
});

test('a log writer reopens the file after another writer rotates it', async ({ environment }) => {
  const path = join(environment.home, 'gleaner.log');
  const [daemon, command] = [openLog(path), openLog(path)];
  daemon.info({}, 'before');
  await waitUntil(() => readLog(environment, 'before').length > 0);
  command.info({ filler: 'x'.repeat(6 * 2 ** 20) }, 'filler');
  await command.close();
  await waitUntil(
    () => daemon.info({}, 'after') ?? readLog(environment, 'after').length > 0,
    'a line in the new log',
    5000,
  );
  await daemon.close();
});

test('an unwritable log does not prevent a reap', async ({ environment }) => {
  mkdirSync(join(environment.home, 'gleaner.log'));
  await startDaemon(environment);
  const agent = await startAgent(environment);
  const leak = await agent.leak('tail -f /dev/null');
  await agent.kill();
  await waitForExit(leak);
});
