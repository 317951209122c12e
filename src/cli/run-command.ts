// The implementation of `run` and `slot run`, after argument parsing.

import { GleanerError, getErrorCause } from '../common/errors.ts';
import { formatProcessCount } from '../common/text.ts';
import { exitWithStatus, prepareToWrap } from '../features/run/wrapper.ts';
import type { Decision } from '../policy/facts.ts';
import { requireSupported } from '../process/system.ts';
import { createReport, type ReapReport } from '../reap/report.ts';
import { type RunOptions, type RunResult, runCommand } from '../service/run/run.ts';
import { EXIT, printMessage, showProgress } from './output.ts';

const { writeFileSync } = process.getBuiltinModule('node:fs');

const SETTLE_MS = 1000;
/** A command that exits before this delay avoids the cost of loading the engine. */
const PRELOAD_DELAY_MS = 500;
const MAX_LISTED_PROCESSES = 5;

export interface RunFlags extends Pick<RunOptions, 'grace' | 'timeout' | 'dryRun'> {
  failOnLeak?: boolean;
  report?: string;
}

function formatList<Item>(items: readonly Item[], formatItem: (item: Item) => string): string {
  const overflowSuffix = items.length > MAX_LISTED_PROCESSES ? ` and ${items.length - MAX_LISTED_PROCESSES} more` : '';
  return `${items.slice(0, MAX_LISTED_PROCESSES).map(formatItem).join(', ')}${overflowSuffix}`;
}

const formatProcess = ({ program, pid }: Pick<Decision, 'program' | 'pid'>): string => `${program} (${pid})`;

function summariseReport({ left, dryRun, deferred, refused, ...report }: ReapReport, command?: number): string[] {
  // A timeout stops `command` regardless of its decision, so it is listed only if the reap itself stopped it.
  const decisions = report.decisions.filter(({ pid, reap }) => pid !== command || (reap && !dryRun));
  const survivors = new Set(left.map(({ pid }) => pid));
  const stopped = decisions.filter(({ reap, pid }) => reap && !survivors.has(pid));
  const spared = decisions.filter(({ reap, rule }) => !reap && rule !== 'deferred');
  const count = formatProcessCount(stopped.length);
  return [
    stopped.length > 0 && `${dryRun ? 'would stop' : 'stopped'} ${count}: ${formatList(stopped, formatProcess)}`,
    left.length > 0 && `could not stop ${formatList(left, formatProcess)}`,
    spared.length > 0 && `spared ${formatList(spared, ({ program, pid, rule }) => `${program} (${pid}, ${rule})`)}`,
    deferred && `could not evaluate all that was left: ${deferred}`,
    refused,
  ].filter((part) => typeof part === 'string');
}

function writeReport(path: string, text: string): void {
  try {
    writeFileSync(path, text);
  } catch (error) {
    throw new GleanerError('usage', `--report: cannot write ${path}: ${getErrorCause(error)}`);
  }
}

let isPreloadScheduled = false;

/** Only the first call counts: `slot run` schedules its list, which includes that of `run`, before it queues. */
export function schedulePreload(command: 'run' | 'slot'): void {
  if (isPreloadScheduled) return;
  isPreloadScheduled = true;
  // Imported lazily, so that it initialises the modules that the engine uses and not this bundle's copies.
  const preload = async () => (await import('../service/preload.ts')).preloadModules(command);
  // Ignore errors: if the package was already removed, the command's exit status must still be reported.
  setTimeout(() => preload().catch(() => {}), PRELOAD_DELAY_MS).unref();
}

/** Runs the command, then exits with its status. `beforeExit` is awaited after the reap. */
export async function runAndExit(
  options: RunFlags & RunOptions,
  beforeExit?: (result: RunResult) => unknown,
): Promise<never> {
  requireSupported();
  await prepareToWrap();
  schedulePreload('run');
  const { failOnLeak, report: reportFile } = options;
  // Fail before the command runs if `reportFile` is not writable.
  if (reportFile !== undefined) writeReport(reportFile, '');
  let stopProgress = () => {};
  const result = await runCommand({
    ...options,
    settle: failOnLeak ? SETTLE_MS : undefined,
    onReap: () => (stopProgress = showProgress('waiting for leftovers to stop')),
  });
  stopProgress();

  const report = result.report ?? createReport({ owner: result.id, reason: 'exited' }, []);
  const failsOnLeak = failOnLeak && result.status === 0 && report.targets > 0;
  const isLeakUnknown = failOnLeak && result.status === 0 && report.deferred;
  const parts = [
    result.error,
    result.timedOut && 'timed out',
    failsOnLeak && 'the command leaked',
    ...summariseReport(report, result.pid),
  ];
  const summary = parts.filter(Boolean).join('; ');
  if (summary) printMessage(summary.replaceAll('\n', '\\x0a'));
  try {
    if (reportFile !== undefined) writeReport(reportFile, `${JSON.stringify(report)}\n`);
  } catch (error) {
    printMessage((error as Error).message);
  }
  await beforeExit?.(result);
  return exitWithStatus(failsOnLeak ? { status: EXIT.refused } : isLeakUnknown ? { status: EXIT.unknown } : result);
}
