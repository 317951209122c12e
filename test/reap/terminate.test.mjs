// The kill sequence on real processes: pipelines drain, traps reach no bystander, and a save is not cut short.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { killChild, readLog, startAgent, startDaemon, waitForReap } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { prependProgramPath } from '../support/real-programs.mjs';
import { installCommands, waitForLeakPid } from '../support/run.mjs';
import { commandSucceeds, requireCapability, linuxTest as test } from '../support/test.mjs';

const readText = (environment, name) => readFileSync(join(environment.root, name), 'utf8');
const writeText = (environment, name, text) => writeFileSync(join(environment.root, name), text);
const waitForFile = (name) => `until [ -s ${name} ]; do sleep 0.02; done`;
const runScript = (environment, script, ...flags) =>
  environment.runGleaner(['run', ...flags, '--', 'bash', '-c', script], { detached: true });

test.for([
  ['sort', 'seq 400000 > >(sort >out)', 400_000],
  ['three stages', 'seq 200000 > >(sort | gzip | gzip -d >out)', 200_000],
  ['a loop', 'exec > >(while read -r line; do echo "$(date +%s) $line"; done >out); seq 400', 400],
  ['a computation', `seq 9 > >(perl -e '@lines = <>; 1 while (times)[0] < 1; print @lines' >out)`, 9],
  [
    'a consumer with a clean-up trap',
    `exec > >(trap 'rm part' EXIT; sort >part; cp part out); sleep 120 & seq 9000`,
    9000,
  ],
  ['a consumer that waits for a command', 'seq 9 > >(cat >part; sleep 2; mv part out)', 9],
  ['a consumer that pauses', `seq 9 > >(perl -e '@lines = <>; select $x, $x, $x, 0.6; print @lines' >out)`, 9],
  ['a consumer of a FIFO', 'mkfifo fifo; sort fifo >out & exec >fifo; sleep 120 & seq 9000', 9000],
  ['a stopped writer', `(seq 9; echo >ready; exec sleep 120) | sort >out & ${waitForFile('ready')}`, 9],
])('run returns with the complete output of %s', async ([, script, lineCount], { environment }) => {
  expect(await runScript(environment, script)).toMatchObject({ status: 0 });
  expect(readText(environment, 'out').split('\n')).toHaveLength(lineCount + 1);
  expect(environment.listPids()).toEqual([]);
});

test.for([
  ['an idle process', ': | sleep 120 &', '100s'],
  ['a busy loop', `: | perl -e '1 while 1' &`, '300ms'],
  [
    'an endless log',
    `perl -e '$SIG{TERM} = "IGNORE"; $| = 1; print 1 until select $x, $x, $x, 0.02' >log & ${waitForFile('log')}`,
    '200ms',
  ],
])('%s does not hold up the reap', async ([, script, grace], { environment }) => {
  await runScript(environment, script, '--grace', grace);
  expect(environment.listPids()).toEqual([]);
});

test.for([
  ['bash', `trap 'kill 0' EXIT; sleep 120`],
  ['sh', `trap 'kill 0' EXIT; sleep 120`],
  ['sh', `trap 'kill 0' EXIT; trap '' TERM; perl -e '$SIG{TERM} = "DEFAULT"; sleep 120'`],
])('%s with "%s" does not signal the caller of run', async ([shell, script], { environment }) => {
  installCommands(environment);
  writeText(environment, 'dev.sh', `${script} & echo $! >leak; wait`);
  const command = `gleaner run --grace 300ms -- bash -c '${shell} dev.sh & ${waitForFile('leak')}'`;
  const caller = `sleep 120 >/dev/null 2>&1 & echo $! >job; ${command}; echo survived`;
  expect(await environment.run('bash', ['-c', caller], { detached: true })).toMatchObject({ stdout: 'survived\n' });
  expect(isAlive(await waitForLeakPid(environment, 'job'))).toBe(true);
  expect(isAlive(await waitForLeakPid(environment))).toBe(false);
});

test.for([
  ['a pipeline', `sleep 120 | sh reader.sh & ${waitForFile('leak')}`],
  ['a Node parent', `node -e 'child_process.spawn("sh", ["reader.sh"])' & ${waitForFile('leak')}`],
])(
  'the EXIT trap of sh does not signal the caller when its writer in %s is stopped',
  async ([, script], { environment }) => {
    installCommands(environment);
    writeText(environment, 'reader.sh', `trap 'kill 0' EXIT; sleep 120 & echo $! >leak; read line`);
    writeText(environment, 'command.sh', script);
    const caller = 'gleaner run --grace 2s -- bash command.sh; echo survived';
    expect(await environment.run('bash', ['-c', caller], { detached: true })).toMatchObject({ stdout: 'survived\n' });
    expect(isAlive(await waitForLeakPid(environment))).toBe(false);
  },
);

test.for([
  ['bash', `trap 'kill $server' EXIT`, 'tail -f /dev/null'],
  ['sh', `trap 'kill 0' EXIT`, 'sleep 120'],
  ['bash', `trap 'kill 0' EXIT`, 'sleep 120 & wait -n'],
  ['bash', `trap 'kill 0' EXIT`, 'sleep 120 & wait'],
  ['bash', `trap 'kill $server; wait' EXIT`, 'sleep 120'],
  ['bash', `trap 'rm data' EXIT`, 'sleep 120'],
  ['bash', ':', 'sleep 120; rm data; wait'],
  ['bash', ':', 'while :; do sleep 120; rm data; done'],
])('%s with "%s" and "%s" neither stops its kept server nor goes on', async ([shell, trap, rest], { environment }) => {
  writeText(environment, 'data', 'precious');
  const server = 'GLEANER_KEEP=1 sleep 120 & server=$!; echo $server >server';
  writeText(environment, 'dev.sh', `${trap}; ${server}; ${rest}; rm data`);
  const waitForJobs = `until [ "$(wc -w </proc/$!/task/$!/children)" = 2 ]; do sleep 0.02; done`;
  await runScript(environment, `${shell} dev.sh >/dev/null 2>&1 & ${waitForJobs}; sleep 0.1`);
  expect(environment.listPids()).toEqual([await waitForLeakPid(environment, 'server')]);
  expect(readText(environment, 'data')).toBe('precious');
});

test('a script does not go on when the launcher that it waits for exits with a stopped script', async ({
  environment,
}) => {
  writeText(environment, 'data', 'precious');
  writeText(environment, 'inner.sh', 'GLEANER_KEEP=1 sleep 120 & echo $! >server; sleep 120 & echo $! >leak; wait $!');
  writeText(environment, 'outer.sh', 'timeout --foreground 100 bash inner.sh; rm data');
  await runScript(environment, `bash outer.sh >/dev/null 2>&1 & ${waitForFile('leak')}; sleep 0.1`);
  const serverPid = await waitForLeakPid(environment, 'server');
  await waitUntil(() => environment.listPids().length === 1);
  expect(environment.listPids()).toEqual([serverPid]);
  expect(readText(environment, 'data')).toBe('precious');
});

test.for([`trap 'kill 0' EXIT`, `trap 'kill -- -"$(ps -o pgid= $$ | xargs)"' EXIT`, '. ./traps.sh'])(
  'a script with "%s" does not cut short a pipeline in the same process group',
  async (trap, { environment }) => {
    writeText(environment, 'traps.sh', `trap 'kill 0' EXIT`);
    writeText(environment, 'dev.sh', `${trap}; sleep 120 & echo $! >leak; wait`);
    await runScript(environment, `bash dev.sh & ${waitForFile('leak')}; seq 9 > >(sleep 1; cat >out)`);
    expect(readText(environment, 'out').split('\n')).toHaveLength(10);
  },
);

test.for([
  ['`kill -9 0`', `trap 'kill -9 0' EXIT`, 'bash dev.sh'],
  ['`kill -9 0` in a script without `#!`', `trap 'kill -9 0' EXIT`, 'bash -c ./dev.sh'],
])('%s does not reach the wrapper', async ([, trap, command], { environment }) => {
  writeFileSync(join(environment.root, 'dev.sh'), `${trap}; sleep 120 & echo $! >leak; wait`, { mode: 0o755 });
  expect(await runScript(environment, `${command} & ${waitForFile('leak')}; exit 3`)).toMatchObject({ status: 3 });
  expect(environment.listPids()).toEqual([]);
});

test('a trap that kills one pid runs, although its output goes to a pipeline', async ({ environment }) => {
  writeText(environment, 'dev.sh', `trap 'kill $pid; echo done >out' EXIT; sleep 120 & pid=$!; echo $pid >leak; wait`);
  await runScript(environment, `bash dev.sh | tee log & ${waitForFile('leak')}`);
  expect(readText(environment, 'out')).toBe('done\n');
});

test('a shell that writes slowly after reading its input is not cut off at the grace period', async ({
  environment,
}) => {
  const consumer = 'for row in $(cat); do echo row $row; sleep 0.1; done >out';
  await runScript(environment, `seq 30 > >(${consumer})`, '--grace', '2s');
  expect(readText(environment, 'out').split('\n')).toHaveLength(31);
});

test('a command that times out runs its trap, and `kill 0` there does not cut the grace period short', async ({
  environment,
}) => {
  const saver = `perl -e '$SIG{TERM} = sub { $SIG{TERM} = "IGNORE"; sleep 2; mkdir "saved"; exit }; mkdir "ready"; sleep 120'`;
  writeText(environment, 'dev.sh', `trap 'sleep 0.6; echo done >out; kill 0' EXIT; ${saver} & wait`);
  await runScript(environment, 'exec bash dev.sh', '--timeout', '2s');
  expect(readText(environment, 'out')).toBe('done\n');
  expect(existsSync(join(environment.root, 'saved'))).toBe(true);
});

test("a trap that cannot signal runs, although the caller shares the script's process group", async ({
  environment,
}) => {
  installCommands(environment);
  writeText(environment, 'dev.sh', `trap 'echo done >out' EXIT; sleep 120 & echo $! >leak; wait`);
  const caller = `gleaner run -- bash -c 'bash dev.sh & ${waitForFile('leak')}'; true`;
  await environment.run('bash', ['-c', caller], { detached: true });
  expect(readText(environment, 'out')).toBe('done\n');
});

test("a Node child's asynchronous calls are no output, so it gets SIGTERM long before the bound", async ({
  environment,
}) => {
  const child = `setInterval(() => fs.promises.stat('.'), 20); fs.writeFileSync('ready', '1');
    process.on('SIGTERM', () => setTimeout(() => process.exit(fs.writeFileSync('saved', '1')), 1500))`;
  const parent = `child_process.spawn('node', ['-e', process.argv[1]]);
    setInterval(() => fs.existsSync('ready') && process.exit(), 20)`;
  await environment.runGleaner(['run', '--grace', '20s', '--', 'node', '-e', parent, child]);
  expect(readText(environment, 'saved')).toBe('1');
});

test('run does not report a consumer that finished by itself as stopped', async ({ environment }) => {
  expect(await runScript(environment, 'seq 200000 > >(sort | gzip >out)')).toMatchObject({ status: 0, stderr: '' });
});

test('a shell whose whole process group is targets runs its trap', async ({ environment }) => {
  writeText(environment, 'dev.sh', `trap 'echo done >out' EXIT; sleep 120 & echo $! >leak; wait`);
  await runScript(environment, `setsid bash dev.sh & ${waitForFile('leak')}`);
  expect(readText(environment, 'out')).toBe('done\n');
});

test('a daemon that restarts sends no second SIGTERM', async ({ environment }) => {
  const daemon = await startDaemon(environment, { grace: '3s' });
  const agent = await startAgent(environment);
  const pid = await agent.leak(
    `perl -e '$SIG{TERM} = sub { mkdir "term" . ++$count }; mkdir "ready"; sleep 1 for 1..120'`,
  );
  await waitUntil(() => existsSync(join(environment.root, 'ready')));
  await agent.kill();
  await waitUntil(() => existsSync(join(environment.root, 'term1')));
  await killChild(daemon);
  await startDaemon(environment);
  await waitForExit(pid);
  await waitForReap(environment, agent.id);
  expect(existsSync(join(environment.root, 'term2'))).toBe(false);
  expect(readLog(environment, 'procs-signal').at(-1)).toMatchObject({ pid, signal: 'SIGKILL' });
});

test('Redis finishes a final save that outlasts the grace period', async ({ environment, skip }) => {
  environment.env.PATH = prependProgramPath(environment.env.PATH);
  requireCapability(
    { skip },
    commandSucceeds('env', `PATH=${environment.env.PATH}`, 'redis-server', '--version'),
    'redis-server',
  );
  const server = `redis-server --port 0 --unixsocket redis.sock --save '3600 1' --rdb-key-save-delay 1000000 >log`;
  const fill = 'until redis-cli -s redis.sock mset a 1 b 2 c 3 | grep -q OK; do sleep 0.02; done';
  await runScript(environment, `${server} & ${fill}`, '--grace', '1500ms');
  expect(readText(environment, 'log')).toContain('DB saved on disk');
});

test("Python's resource tracker cleans up after a parent that ignores SIGTERM", async ({ environment, skip }) => {
  requireCapability({ skip }, commandSucceeds('python3', '-c', 'import multiprocessing.shared_memory'), 'python3');
  const program = `import signal, time; from multiprocessing import shared_memory
signal.signal(signal.SIGTERM, signal.SIG_IGN)
memory = shared_memory.SharedMemory(create=True, size=16)
print(memory.name, end='', flush=True); time.sleep(120)`;
  writeText(environment, 'parent.py', program);
  await runScript(environment, `python3 parent.py >name & ${waitForFile('name')}`, '--grace', '1s');
  const path = join('/dev/shm', readText(environment, 'name'));
  environment.onClose(() => commandSucceeds('rm', '-f', path));
  expect(existsSync(path)).toBe(false);
});
