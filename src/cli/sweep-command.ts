import { closeSync, fstatSync, mkdirSync, openSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { GleanerError, getErrorCause } from '../common/errors.ts';
import { quoteForShell } from '../common/text.ts';
import { formatSweepReport } from '../features/sweep/format-report.ts';
import { MIN_AGE_FLOOR_MS, resolveRun, type SweepOptions, type SweepRun } from '../features/sweep/options.ts';
import type { PendingTableRead } from '../features/sweep/usage-sampler.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { readConfig } from '../service/config.ts';
import { leaveRemovedDirectory, resolveInstancePaths } from '../service/paths.ts';
import { print, printJson, printMessage, printSuppressionReason, showProgress, showReapProgress } from './output.ts';
import { skipOptimiser } from './v8-flags.ts';

export interface Flags extends SweepOptions {
  claudeConfigDir?: string[];
  tmpBase?: string[];
  task?: string[];
  log?: string;
  dryRun?: boolean;
  json?: boolean;
}

/** Throws if `--log` is not writable, because the logger itself drops lines silently. */
function validateLogFile(logFile: string): string {
  const path = resolve(logFile);
  let problem: string | undefined;
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    const fd = openSync(path, 'a', 0o600);
    if (!fstatSync(fd).isFile()) problem = 'it is no regular file';
    closeSync(fd);
  } catch (error) {
    problem = getErrorCause(error);
  }
  if (problem) throw new GleanerError('usage', `--log: cannot write ${path}: ${problem}`);
  return path;
}

/** The words of the current command line, with `--reap` and without `--dry-run`. */
function buildReapCommand({ policy }: SweepRun): string[] {
  const args = process.argv.slice(3).filter((word) => word !== '--reap' && word !== '--dry-run');
  const words = [
    'gleaner sweep --reap',
    ...args.map((word) => (/^[\w./:=@+-]+$/.test(word) ? word : quoteForShell(word))),
  ];
  // The last `--min-age` overrides an earlier one.
  return policy.minAge < MIN_AGE_FLOOR_MS ? [...words, '--min-age 10m'] : words;
}

export async function runSweepCommand(
  { claudeConfigDir, tmpBase, task, log, dryRun, json, ...flags }: Flags,
  table: PendingTableRead,
): Promise<void> {
  const settings = await readConfig(resolveInstancePaths());
  const options = {
    ...flags,
    reap: flags.reap && !dryRun,
    claudeConfigDirs: claudeConfigDir,
    tmpBases: tmpBase,
    taskIds: task,
  };
  const run = await resolveRun(options, settings.sweep, leaveRemovedDirectory());
  const report = await executeCommand(
    'sweep',
    { run, table },
    {
      paths: { ...resolveInstancePaths(), ...(log !== undefined && { logFile: validateLogFile(log) }) },
      settings,
      startProgress: run.reap ? showReapProgress : () => showProgress('looking'),
      onEngineOpened({ storeCorruption }) {
        if (storeCorruption) printMessage(storeCorruption);
        skipOptimiser();
      },
    },
  );
  if (json) printJson(report);
  if (report.busy) return printMessage('another sweep is already running, so this one did nothing');
  if (!json) print(formatSweepReport(report, buildReapCommand(run)).join('\n'));
  printSuppressionReason(report, !run.reap);
}
