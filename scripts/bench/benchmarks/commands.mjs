// Measures the wall time of CLI commands, including process startup.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { computePercentiles, measureTiming } from '../../../src/bench/sample.ts';
import { createEndedSession } from '../../../test/support/sweep.mjs';
import { CLI } from '../paths.mjs';
import { ensureBaselines } from './readers.mjs';

const SCRATCHPAD_COUNT = 1000;
const HARMLESS_COMMAND = 'npm test && git status';

const formatToolCall = (cwd, command) =>
  JSON.stringify({
    hook_event_name: 'PreToolUse',
    session_id: 'bench',
    cwd,
    tool_name: 'Bash',
    tool_input: { command },
  });

/** Interleaves the commands, so that drift in system speed affects all of them equally. */
export async function measureStartUp({ environment, budgetMs, recordMeasurements, withBackgroundLoad }) {
  const input = formatToolCall(environment.repo, HARMLESS_COMMAND);
  const configuredHome = environment.createDirectory();
  writeFileSync(join(configuredHome, 'config.json'), '{"grace": "5s"}');
  await environment.withDaemon(async ({ home }) => {
    const commandLines = {
      node: [['-e', '0']],
      guard: [[CLI, 'guard', '--', HARMLESS_COMMAND]],
      hookClaude: [[CLI, 'hook', 'claude'], { input }],
      hookCodex: [[CLI, 'hook', 'codex'], { input }],
      runWithoutDaemon: [[CLI, 'run', '--', 'true']],
      run: [[CLI, 'run', '--', 'true'], { home }],
      runConfigured: [[CLI, 'run', '--', 'true'], { home: configuredHome }],
    };
    const times = Object.fromEntries(Object.keys(commandLines).map((name) => [name, []]));
    const runRound = async () => {
      for (const [name, commandLine] of Object.entries(commandLines)) {
        const startTime = performance.now();
        await environment.runNode(...commandLine);
        times[name].push(performance.now() - startTime);
      }
    };
    await withBackgroundLoad(() => measureTiming(runRound, { budgetMs: budgetMs * 5 }));
    recordMeasurements({
      startUp: Object.fromEntries(
        Object.entries(times).map(([name, durations]) => [name, computePercentiles(durations).median]),
      ),
    });
  });
}

export async function measureCommands({ environment, workload, budgetMs, recordMeasurements, withBackgroundLoad }) {
  const [{ cwd, shell }] = workload.owners;
  const listener = createServer().listen(0, '127.0.0.1');
  await once(listener, 'listening');
  const placeholders = {
    PID: await shell.run('cat <&3 >/dev/null &'),
    ':PORT': `:${listener.address().port}`,
    HELD: cwd,
    FREE: environment.createWorktree(),
    REMOVAL: `git worktree remove ${cwd}`,
  };
  const heldOptions = { expectedStatuses: [1] };
  const commandLines = {
    '--version': {},
    '--help': {},
    status: {},
    procs: {},
    'why PID': {},
    'why :PORT': {},
    'keep PID --for 1ms': {},
    'holders HELD': heldOptions,
    'holders FREE': {},
    'guard -- REMOVAL': heldOptions,
    'hook claude': { input: formatToolCall(environment.repo, placeholders.REMOVAL) },
    'reap --dry-run PID': { expectedStatuses: [0, 1] },
    'reap --checkout FREE': {},
    'remove --dry-run FREE': {},
    sweep: {},
    'slot status': {},
    'slot run -- true': {},
    metrics: {},
    'daemon status': {},
    'setup claude --dry-run': {},
    doctor: { expectedStatuses: [0, 1] },
  };
  const [timings, failures] = [{}, []];
  await environment.withDaemon(({ home }) =>
    withBackgroundLoad(async () => {
      for (const [commandLine, options] of Object.entries(commandLines)) {
        const args = commandLine.split(' ').map((word) => String(placeholders[word] ?? word));
        await measureTiming(() => environment.runGleaner(args, { home, ...options }), {
          budgetMs: budgetMs / 5,
          minSamples: 1,
        }).then(
          (timing) => (timings[commandLine] = timing),
          (error) => failures.push(error.message),
        );
      }
    }),
  );
  listener.close();
  recordMeasurements({ commands: timings });
  if (failures.length > 0) throw new Error(failures.join('\n'));
}

/** Each scratchpad belongs to an ended session and contains one orphan. */
export async function measureSweep(context) {
  const { environment, workload, budgetMs, recordMeasurements, withBackgroundLoad } = context;
  await ensureBaselines(context, ['ps']);
  const shell = workload.startShell({ env: { ROOT: workload.root } });
  for (let count = 0; count < SCRATCHPAD_COUNT; count++) {
    const directory = createEndedSession(workload, crypto.randomUUID()).slice(workload.root.length);
    await shell.run(`(cd "$ROOT${directory}"; cat <&3 >/dev/null &)`);
  }
  try {
    const runSweep = (...flags) => environment.runGleaner(['sweep', '--min-age', '1ms', ...flags]);
    const targetCount = JSON.parse(await runSweep('--json')).decisions.filter(({ reap }) => reap).length;
    if (targetCount !== SCRATCHPAD_COUNT)
      throw new Error(`sweep would reap ${targetCount} of ${SCRATCHPAD_COUNT} orphans`);
    recordMeasurements({ sweep: await withBackgroundLoad(() => measureTiming(runSweep, { budgetMs })) });
  } finally {
    await shell.close();
  }
}
