// Behaviour shared by all commands: usage errors, config errors, help and output escaping.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { startAgent, startDaemon, writeConfig } from '../support/daemon.mjs';
import { CLI_PATH, REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { test } from '../support/test.mjs';

/** Matches a failure with `status` whose stderr mentions `cause` and has no stack trace. */
const matchFailure = (status, cause) => ({
  status,
  stdout: '',
  stderr: expect.stringMatching(new RegExp(`^gleaner: .*${cause}.*\n(?![\\s\\S]*\\n? {4}at )`)),
});

test.for([
  ['nonsense', 2, 'unknown command'],
  ['procs --nonsense', 2, 'unknown option'],
  ['daemon strat', 2, 'strat'],
  ['run', 2, 'CMD'],
  ['run --', 2, 'CMD'],
  ['run --grace soon -- true', 2, 'such as 500ms'],
  ['run --timeout -1 -- true', 2, 'such as 500ms'],
  ['reap', 2, 'name one thing'],
  ['reap --owner a --mine', 2, 'name one thing'],
  ['reap --owner nobody', 1, 'no owner has the id nobody'],
  ['procs reap --checkout .', 1, "worktree.*gleaner holders '/"],
  ['help nonsense', 2, 'unknown command'],
  ['sweep --task abc', 2, '--task.*the number'],
  ['run --report missing/leaks.json -- true', 2, 'leaks.json: no such file or directory'],
])('gleaner %s exits with %i', async ([commandLine, status, cause], { environment }) => {
  expect(await environment.runGleaner(commandLine.split(' '))).toMatchObject(matchFailure(status, cause));
});

test('an invalid config makes each command exit with 2 before it runs', async ({ environment }) => {
  writeConfig(environment, { grase: 1 });
  for (const args of [['daemon'], ['daemon', 'start'], ['procs'], ['run', '--', 'echo', 'ran']]) {
    expect(await environment.runGleaner(args), args.join(' ')).toMatchObject(
      matchFailure(2, 'config.json: grase: unknown key'),
    );
  }
});

test('protect.programs ignores whitespace around a program name', async ({ environment }) => {
  writeConfig(environment, { protect: { programs: [' sleep '] } });
  const leak = 'sleep 60 >/dev/null 2>&1 & until ps -o comm= -p $! | grep -q sleep; do :; done';
  expect((await environment.runGleaner(['run', '--', 'sh', '-c', leak])).stderr).toMatch(/^gleaner: spared sleep/);
});

test.for([
  [{ mode: 'Observe' }, 'mode: expected "reap" or "observe", not "Observe"'],
  [{ slots: { cap: '2' } }, 'slots.cap: expected number, not "2"'],
  [{ cgroups: 'false' }, "cgroups: expected true, false or a cgroup's directory"],
])('the config %j is rejected with a readable message', async ([config, cause], { environment }) => {
  writeConfig(environment, config);
  expect(await environment.runGleaner(['procs'])).toMatchObject(matchFailure(2, cause));
});

test('procs reports a corrupt owner store instead of an empty list', async ({ environment }) => {
  const { stateDir } = JSON.parse((await environment.runGleaner(['daemon', 'status', '--json'])).stdout);
  mkdirSync(join(stateDir, 'procs'), { recursive: true, mode: 0o700 });
  writeFileSync(join(stateDir, 'procs/owners.json'), '{"v":1,');
  expect(await environment.runGleaner(['procs'])).toMatchObject(matchFailure(3, 'owners.json'));
});

test('daemon start reports a state directory that cannot be created', async ({ environment }) => {
  writeFileSync(join(environment.root, 'file'), '');
  const env = { GLEANER_HOME: join(environment.root, 'file/state') };
  expect(await environment.runGleaner(['daemon', 'start'], { env })).toMatchObject(
    matchFailure(2, 'cannot make the directory'),
  );
});

test('an addon load failure suggests a rebuild', async ({ environment }) => {
  const env = { PROC_GLEANER_PREBUILD: environment.createDirectory('empty') };
  expect(await environment.runGleaner(['run', '--', 'true'], { env })).toMatchObject(
    matchFailure(3, 'node-gyp rebuild'),
  );
});

test("--version prints the version, and each command's --help has an example", async ({ environment }) => {
  const { version } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, 'package.json')));
  expect(await environment.runGleaner(['--version'])).toMatchObject({ status: 0, stdout: `${version}\n` });
  const listing = (await environment.runGleaner(['--help'])).stdout.split('Commands:')[1].split('\n\n')[0];
  const names = [...listing.matchAll(/^ {2}(?!help)(\w+)/gm)].map(([, name]) => name);
  expect(names).toEqual(expect.arrayContaining(['run', 'daemon', 'procs', 'reap']));
  for (const name of names) {
    expect(await environment.runGleaner([name, '--help']), name).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/Examples?:/),
    });
  }
});

test('procs escapes control characters and tolerates a closed stdout pipe', async ({ environment }) => {
  await startDaemon(environment);
  const { id } = await startAgent(environment, { pane: 'p\x1b[2J\u009b\n' });
  expect((await environment.runGleaner(['procs'])).stdout).toContain('p\\x1b[2J\\x9b\\x0a');
  expect(JSON.parse((await environment.runGleaner(['procs', '--json'])).stdout).owners).toMatchObject([
    { id, pane: 'p\x1b[2J\u009b\n' },
  ]);
  expect(await environment.runGleaner(['reap', '--owner', id])).toMatchObject(matchFailure(1, 'is live'));
  expect((await environment.run('sh', ['-c', '"$0" procs | true', CLI_PATH])).stderr).toBe('');
});
