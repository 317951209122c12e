// Leaks real processes and reaps them with a temporary instance, independent of the user's daemon and config.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { getCliPath } from '../../common/package.ts';
import { mayBeRunning } from '../../process/table.ts';
import type { ReapReport } from '../../reap/report.ts';
import { createService } from '../../service/library/service.ts';
import { leaveRemovedDirectory } from '../../service/paths.ts';
import { type Checks, createFailure, createSuccess, type Outcome, REPORT_BUG_HINT } from './finding.ts';
import { type Fixtures, LIFETIME_SECONDS, runToCompletion } from './fixtures.ts';

/** Node arguments for a worker that spawns a detached child with `environment`, prints the child's pid and exits. */
const createLeakArguments = (environment: string) => [
  '-e',
  `const leak = child_process.spawn(process.execPath, ['-e', 'setTimeout(() => {}, ${LIFETIME_SECONDS * 1000})'],
     { detached: true, stdio: 'ignore', env: ${environment} });
   leak.unref();
   process.stdout.write(String(leak.pid));`,
];

/** Omits the GLEANER_* variables, which could protect the leaked process or disable the reap. */
const createCleanEnvironment = (): NodeJS.ProcessEnv =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('GLEANER_')));

function evaluateReap(pid: number, { decisions, deferred, refused }: ReapReport, scenario: string): Outcome {
  const decision = decisions.find((candidate) => candidate.pid === pid);
  if (decision?.reap && !mayBeRunning(decision)) return createSuccess(`leaked pid ${pid} ${scenario}, and reaped it`);
  const cause = refused ?? deferred ?? (decision?.reap ? 'it survived' : (decision?.reason ?? 'it was not found'));
  return createFailure(`leaked pid ${pid} ${scenario}, and did not reap it: ${cause}`, REPORT_BUG_HINT);
}

async function checkMarkerReap(fixtures: Fixtures): Promise<Outcome> {
  const cwd = fixtures.createDirectory('marker');
  leaveRemovedDirectory();
  const service = createService({ stateDir: cwd, socket: false, config: { cgroups: false } });
  await service.start();
  try {
    const { child, reaped } = service.spawn(process.execPath, createLeakArguments('process.env'), {
      cwd,
      env: createCleanEnvironment(),
    });
    const [pid, report] = await Promise.all([child.stdout ? text(child.stdout) : '', reaped]);
    return evaluateReap(Number(pid), report, 'from a worker');
  } finally {
    await service.stop();
  }
}

async function checkSubreaperReap(fixtures: Fixtures): Promise<Outcome> {
  if (process.platform !== 'linux') {
    return createSuccess('macOS has none: `gleaner run` follows its command by lineage and by marker');
  }
  const cwd = fixtures.createDirectory('run');
  const report = join(cwd, 'report.json');
  const args = [getCliPath(), 'run', '--report', report, '--', process.execPath, ...createLeakArguments('{}')];
  const { stdout } = await runToCompletion(process.execPath, args, {
    cwd,
    env: { ...createCleanEnvironment(), GLEANER_HOME: cwd },
  });
  return evaluateReap(Number(stdout), JSON.parse(readFileSync(report, 'utf8')), 'with no marker under `gleaner run`');
}

export const createReapingChecks = (fixtures: Fixtures): Checks => ({
  reap: () => checkMarkerReap(fixtures),
  subreaper: () => checkSubreaperReap(fixtures),
});
