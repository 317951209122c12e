// Runs rounds of forks and owner lifecycles, and measures the daemon's resource use after each round.
import { readdirSync, statSync } from 'node:fs';
import { loadavg } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { formatNumber } from '../../src/bench/format-number.ts';
import { checkProcessCapacity } from '../../src/bench/resource-limits.ts';
import { createIntegerParser } from '../../src/cli/arguments.ts';
import { waitUntil } from '../../test/support/environment.mjs';
import { BenchEnvironment, createHelloMessage, readResidentMb, waitForReap } from './environment.mjs';
import { HELPER } from './paths.mjs';
import { printTable } from './tables.mjs';
import { formatMarkdownTable, formatProvenance, writeSections } from './write-docs.mjs';

const ROUND_COUNT = 20;
const CONCURRENT_OWNERS = 4;
const FORKS_PER_SECOND = 4000;

function statFiles({ home }, isLog) {
  const names = readdirSync(home, { recursive: true }).filter((name) => name.includes('gleaner.log') === isLog);
  return names.map((name) => statSync(join(home, name), { throwIfNoEntry: false })).filter((stats) => stats?.isFile());
}

const sumSizes = (files) => files.reduce((sum, { size }) => sum + size, 0);

/** `getLimit` maps the maximum of the first half of the rounds to the limit for the second half. */
const METRICS = {
  'memory, MB': { read: ({ pid }) => readResidentMb(pid), getLimit: (first) => first * 1.05 },
  descriptors: { read: ({ pid }) => readdirSync(`/proc/${pid}/fd`).length, getLimit: (first) => first + 2 },
  threads: { read: ({ pid }) => readdirSync(`/proc/${pid}/task`).length, getLimit: (first) => first + 2 },
  // A temporary file and the journal may exist at the time of measurement.
  'state files': { read: (daemon) => statFiles(daemon, false).length, getLimit: (first) => first + 2 },
  // The journal is compacted at 64 kB.
  'state, kB': { read: (daemon) => sumSizes(statFiles(daemon, false)) / 1024, getLimit: (first) => first + 64 },
  // Log rotation keeps at most four files of 5 MB.
  'log, MB': { read: (daemon) => sumSizes(statFiles(daemon, true)) / 2 ** 20, getLimit: () => 20.5 },
};

/** Starts and kills an owner that leaks a child and an orphan. With `sendsBye`, sends `procs-bye` first. */
async function runOwnerLifecycle(environment, { sendRequest }, worktree, sendsBye) {
  const owner = await environment.startOwner(1, worktree);
  await sendRequest(createHelloMessage(owner));
  await owner.shell.run('(cat <&3 >/dev/null &)');
  if (sendsBye) await sendRequest({ cmd: 'procs-bye', id: owner.id });
  owner.shell.child.kill('SIGKILL');
  await waitForReap(owner);
}

async function runSoak(environment, daemon, { forks, owners }) {
  const forkShells = [environment.workload.owners[0].shell, environment.workload.startShell({ env: { HELPER } })];
  const storm = `"$HELPER" storm ${Math.ceil(forks / ROUND_COUNT / 2)} ${FORKS_PER_SECOND / 2} <&3 || exit`;
  const worktrees = Array.from({ length: CONCURRENT_OWNERS }, () => environment.createWorktree());
  const rounds = [];
  let endedCount = 0;
  for (let round = 1; round <= ROUND_COUNT; round++) {
    const cycleOwners = async (worktree) => {
      while (endedCount < (owners * round) / ROUND_COUNT)
        await runOwnerLifecycle(environment, daemon, worktree, endedCount++ % 2 === 0);
    };
    await Promise.all([...forkShells.map((shell) => shell.run(storm)), ...worktrees.map(cycleOwners)]);
    await waitUntil(
      async () => (await daemon.sendRequest({ cmd: 'procs-list' })).owners.length === 1,
      'the last reaps',
    );
    rounds.push(Object.fromEntries(Object.entries(METRICS).map(([name, { read }]) => [name, read(daemon)])));
    const measurements = Object.entries(rounds.at(-1)).map(([name, value]) => `${name} ${formatNumber(value)}`);
    console.error(`round ${round} of ${ROUND_COUNT}: ${measurements.join('; ')}`);
  }
  return rounds;
}

function evaluateRounds(rounds) {
  return Object.entries(METRICS).map(([name, { getLimit }]) => {
    const values = rounds.map((round) => round[name]);
    const [first, second] = [values.slice(0, ROUND_COUNT / 2), values.slice(ROUND_COUNT / 2)].map((half) =>
      Math.max(...half),
    );
    return [
      name,
      ...[values[0], first, second, getLimit(first)].map(formatNumber),
      second <= getLimit(first) ? 'held' : 'missed',
    ];
  });
}

const flags = new Command('npm run soak --')
  .description('Runs a real daemon through forks and owners, and tells whether it stays flat. Exits with 1 if not.')
  .option(
    '--forks <count>',
    'half of them below an owner that lives throughout',
    createIntegerParser(0, 100_000_000),
    1_000_000,
  )
  .option('--owners <count>', 'that register, leak and die', createIntegerParser(0, 1_000_000), 10_000)
  .option('--write', 'rewrite its table in docs/performance.md')
  .addHelpText('after', '\nExample:\n  npm run soak -- --forks 50000 --owners 500')
  .parse()
  .opts();
const [load] = loadavg();

await checkProcessCapacity(1500);
const environment = await BenchEnvironment.open();
environment.workload.owners.push(await environment.startOwner(10));
// A short tick interval exposes the daemon to as many of the forks as possible.
const rounds = await environment
  .withDaemon((daemon) => runSoak(environment, daemon, flags), { config: { tick: '50ms' } })
  .finally(() => environment.workload.close());

const subject = `${flags.forks.toLocaleString('en-US')} forks, ${flags.owners.toLocaleString('en-US')} owners`;
const table = [
  [subject, 'first round', 'most, first half', 'most, second half', 'allowed', 'verdict'],
  ...evaluateRounds(rounds),
];
printTable(table);
if (flags.write) writeSections({ soak: `${formatMarkdownTable(table)}\n\n${formatProvenance('soak', load)}` });
if (table.some((row) => row.at(-1) === 'missed')) process.exitCode = 1;
