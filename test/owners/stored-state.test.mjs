import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { Registry } from '../../src/owners/registry.ts';
import { loadOwners } from '../../src/owners/store-reader.ts';
import { GLEANER_COMMAND, spawnOrphan } from '../features/guard/support.mjs';
import { PID_NAMESPACE_LAUNCHER } from '../scenarios/run-scenario.mjs';
import { killChild, listOwners, startAgent, startDaemon, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit } from '../support/environment.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

function readRecords(environment) {
  const paths = readdirSync(environment.home, { recursive: true }).map((name) => join(environment.home, name));
  const records = paths.filter((path) => /\.jsonl?$/.test(path) && statSync(path).isFile());
  return Object.fromEntries(records.map((path) => [path, readFileSync(path, 'utf8')]));
}

async function storeOwners(environment, ownerCount) {
  const daemon = await startDaemon(environment);
  const agents = [];
  for (let index = 0; index < ownerCount; index++)
    agents.push(await startAgent(environment, { subagentId: '{"key":"]}' }));
  await killChild(daemon, 'SIGTERM');
  const path = join(environment.home, 'procs/owners.json');
  return { agents, path, text: readFileSync(path, 'utf8') };
}

test('a daemon keeps the whole records of a truncated owners.json', async ({ environment }) => {
  const { agents, path, text } = await storeOwners(environment, 5);
  const [leak, bystander] = [await agents[0].leak('sleep 600'), await agents[1].leak('sleep 600')];
  writeFileSync(path, text.slice(0, -30));
  await agents[0].kill();
  await startDaemon(environment);
  await waitForReap(environment, agents[0].id);
  expect([isAlive(leak), isAlive(bystander)]).toEqual([false, true]);
  expect((await listOwners(environment)).map(({ pid }) => pid)).toEqual(
    expect.arrayContaining(agents.slice(1, 4).map(({ pid }) => pid)),
  );
});

test('any truncation or zeroed range of owners.json loses only the records that it touches', async ({
  environment,
}) => {
  await storeOwners(environment, 2);
  // A second daemon rewrites the first records with another key order.
  const { path, text } = await storeOwners(environment, 2);
  const ranges = JSON.parse(text).owners.map((record) => {
    const json = JSON.stringify(record);
    return { key: record.key, start: text.indexOf(json), end: text.indexOf(json) + json.length };
  });
  const offsets = fc.nat(text.length - 2);
  const property = fc.asyncProperty(offsets, fc.option(fc.integer({ min: 1, max: 400 })), async (offset, length) => {
    const tail = length === null ? '' : '\0'.repeat(length) + text.slice(offset + length);
    writeFileSync(path, text.slice(0, offset) + tail);
    const registry = new Registry();
    expect(await loadOwners(environment.home, registry)).toBeTruthy();
    const intact = ranges.filter(({ start, end }) => end <= offset || start >= offset + (length ?? Infinity));
    expect(registry.liveOwners.map(({ key }) => key)).toEqual(intact.map(({ key }) => key));
  });
  await fc.assert(property, { seed: 1858218286, numRuns: 400 });
});

test('a read removes no stale keep record, and the next `keep` does', async ({ environment }) => {
  const [stale, kept] = [
    await spawnOrphan(environment, environment.root),
    await spawnOrphan(environment, environment.root),
  ];
  await environment.runGleaner(['keep', String(stale)]);
  process.kill(stale, 'SIGKILL');
  await waitForExit(stale);
  const before = readRecords(environment);
  await Promise.all(
    [['why', String(kept)], ['status'], ['reap', '--dry-run', String(kept)]].map((args) =>
      environment.runGleaner(args),
    ),
  );
  expect(readRecords(environment)).toEqual(before);
  await environment.runGleaner(['keep', String(kept)]);
  expect(readdirSync(join(environment.home, 'procs/keep'))).toEqual([expect.stringMatching(`^${kept}-`)]);
});

test("another pid namespace leaves this one's records intact", async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds(...PID_NAMESPACE_LAUNCHER, 'true'), 'a pid namespace');
  const { agents } = await storeOwners(environment, 1);
  const [kept, leak] = [await agents[0].leak('sleep 600'), await agents[0].leak('sleep 600')];
  await environment.runGleaner(['keep', String(kept)]);
  const before = readRecords(environment);
  const script = `sleep 600 & ${GLEANER_COMMAND} why $!; ${GLEANER_COMMAND} keep $! && ${GLEANER_COMMAND} daemon start && ${GLEANER_COMMAND} daemon stop`;
  expect(
    await environment.run(PID_NAMESPACE_LAUNCHER[0], [...PID_NAMESPACE_LAUNCHER.slice(1), 'sh', '-c', script]),
  ).toMatchObject({ status: 0 });
  expect(readRecords(environment)).toMatchObject(before);
  await agents[0].kill();
  await startDaemon(environment);
  await waitForReap(environment, agents[0].id);
  expect([isAlive(kept), isAlive(leak)]).toEqual([true, false]);
});

test('commands find the same instance after the host name changes', async ({ environment, skip }) => {
  const unshare = [
    'unshare',
    ...(process.getuid() === 0 ? [] : ['--user', '--map-current-user', '--keep-caps']),
    '--uts',
  ];
  requireCapability({ skip }, commandSucceeds(...unshare, 'hostname', 'probe'), 'a UTS namespace');
  const env = { GLEANER_HOME: '' };
  const underHostName = (name) => [...unshare, 'sh', '-c', `hostname ${name} && exec "$@"`, 'sh'];
  const runUnder = (name, line) =>
    environment.run('unshare', [...underHostName(name).slice(1), 'sh', '-c', `${GLEANER_COMMAND} ${line}`], { env });
  const [keptEarly, keptLate, leak] = [
    await spawnOrphan(environment, environment.root),
    await spawnOrphan(environment, environment.root),
    await spawnOrphan(environment, environment.root),
  ];
  await runUnder('first', `keep ${keptEarly}`);
  const daemon = await startDaemon(environment, undefined, { launcher: underHostName('second'), env });
  await runUnder('third', `keep ${keptLate}`);
  expect((await runUnder('fourth', 'daemon status')).stdout).toContain(String(daemon.pid));
  await runUnder('second', `reap ${keptEarly} ${keptLate} ${leak}`);
  expect([keptEarly, keptLate, leak].map(isAlive)).toEqual([true, true, false]);
  expect(readdirSync(join(environment.env.HOME, '.local/state/gleaner'))).toEqual([expect.stringMatching(/^first-/)]);
});
