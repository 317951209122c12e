// Verifies assumptions derived from XNU's source against the running kernel. The checks also pass on Linux.
import { rmdirSync } from 'node:fs';
import { sleep } from '../../common/async.ts';
import { valueOrUndefined } from '../../policy/tree.ts';
import { createMatcher, readDetails } from '../../process/details.ts';
import { findPidsByCwd, readSelf } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import {
  type Checks,
  createFailure,
  createSuccess,
  createUnknown,
  createWarning,
  type Outcome,
  REPORT_BUG_HINT,
} from './finding.ts';
import { type Fixtures, LIFETIME_SECONDS, readProcessOrThrow } from './fixtures.ts';

const MARKED_ENVIRONMENT = { GLEANER_DOCTOR: 'marked' };
const EXEC_TIMEOUT_MS = 5000;

/** Returns undefined if the marker is read, the errno name if the read fails, or "nothing" if it appears unset. */
async function getMarkerReadError(process: Identity): Promise<string | undefined> {
  const [match] = await readDetails('environment', [process], createMatcher({ ids: Object.keys(MARKED_ENVIRONMENT) }));
  if (match?.fault) return match.code;
  return match?.ids[0] === MARKED_ENVIRONMENT.GLEANER_DOCTOR ? undefined : 'nothing';
}

async function waitForExec(program: string, process: Identity): Promise<void> {
  for (const deadline = performance.now() + EXEC_TIMEOUT_MS; performance.now() < deadline; await sleep(10)) {
    if (valueOrUndefined((await readDetails('executable', [process]))[0])?.path.endsWith(`/${program}`)) return;
  }
  throw new Error(`pid ${process.pid} was not seen to become ${program}`);
}

async function checkRemovedCwd(fixtures: Fixtures): Promise<Outcome> {
  const directory = fixtures.createDirectory('removed');
  const holder = await fixtures.spawnInDirectory(directory);
  rmdirSync(directory);
  const [cwd] = await readDetails('cwd', [holder]);
  const isFound = (await findPidsByCwd([directory])).pids.includes(holder.pid);
  if (isFound && valueOrUndefined(cwd)?.removed)
    return createSuccess('a process is still found in a directory that was removed');
  return createWarning(
    `a process in a removed directory is ${isFound ? 'not told apart' : 'not found'} (${JSON.stringify(cwd)})`,
    `Remove worktrees with \`gleaner remove\`, which reaps first. ${REPORT_BUG_HINT}`,
  );
}

async function checkTitledNode(fixtures: Fixtures): Promise<Outcome> {
  const script = "process.title = 'pi'; console.log(); process.stdin.resume()";
  const { row } = await fixtures.startProcess(process.execPath, ['-e', script], {
    cwd: fixtures.createDirectory('.'),
    env: MARKED_ENVIRONMENT,
  });
  const readError = await getMarkerReadError(row);
  return readError
    ? createFailure(`the marker of a Node process with a title reads as ${readError}`, REPORT_BUG_HINT)
    : createSuccess('the marker of a Node process with a title is read');
}

async function checkSystemBinary(fixtures: Fixtures): Promise<Outcome> {
  const script = `echo; exec /bin/sleep ${LIFETIME_SECONDS}`;
  const { row } = await fixtures.startProcess('/bin/sh', ['-c', script], {
    cwd: fixtures.createDirectory('.'),
    env: MARKED_ENVIRONMENT,
  });
  await waitForExec('sleep', row);
  const readError = await getMarkerReadError(row);
  if (readError === 'nothing')
    return createFailure('/bin/sleep reads as unmarked, though it is marked', REPORT_BUG_HINT);
  return createSuccess(
    readError ? '/bin/sleep hides its marker, and that is noticed' : 'the marker of /bin/sleep is read',
  );
}

async function checkCpuTime(): Promise<Outcome> {
  const getRusageSeconds = () =>
    Object.values(process.cpuUsage()).reduce((sum, microseconds) => sum + microseconds / 1e6, 0);
  const before = getRusageSeconds();
  const addonSeconds = valueOrUndefined((await readDetails('usage', [readSelf()]))[0])?.cpuSeconds ?? Number.NaN;
  const detail = `${addonSeconds.toFixed(2)} s for this process, where getrusage counts ${before.toFixed(2)} s`;
  return addonSeconds > before * 0.8 - 0.03 && addonSeconds < getRusageSeconds() * 1.2 + 0.03
    ? createSuccess(detail)
    : createFailure(detail, REPORT_BUG_HINT);
}

async function checkOrphanAfterExec(fixtures: Fixtures): Promise<Outcome> {
  // The subshell execs after its parent has exited. `cat` then runs until the doctor closes its stdin.
  const parentScript = '(while kill -0 $$; do sleep 0.01; done; exec /bin/cat <&3) & echo $!';
  const args = ['-c', '/bin/sh -c "$0" 3<&0; read -r _', parentScript];
  const { output } = await fixtures.startProcess('/bin/sh', args, { cwd: fixtures.createDirectory('.') });
  const orphan = readProcessOrThrow(Number(output));
  await waitForExec('cat', orphan);
  const [job] = await readDetails('job', [orphan]);
  if (!job || job.fault)
    return createUnknown(`an orphan's first parent cannot be read (${job?.code})`, REPORT_BUG_HINT);
  return job.isJob
    ? createWarning(
        'an orphan that execs looks like a launchd job, so the cwd rule spares it',
        'macOS 15.4 tells them apart.',
      )
    : createSuccess("an orphan that execs is told from a service manager's job");
}

export const createKernelFactChecks = (fixtures: Fixtures): Checks => ({
  'removed-cwd': () => checkRemovedCwd(fixtures),
  'titled-node': () => checkTitledNode(fixtures),
  'system-binary': () => checkSystemBinary(fixtures),
  'cpu-time': checkCpuTime,
  'orphan-exec': () => checkOrphanAfterExec(fixtures),
});
