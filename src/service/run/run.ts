// `gleaner run`: the daemon reaps if it accepts the registration. Otherwise this process reaps.
import { getErrorMessage } from '../../common/errors.ts';
import { type ExitStatus, type WrappedCommand, wrapCommand } from '../../features/run/wrapper.ts';
import { ProcessTableCursor } from '../../process/table-cursor.ts';
import { createReport, type ReapReport } from '../../reap/report.ts';
import { readSettings } from '../config.ts';
import { getWorkingDirectory, resolveInstancePaths } from '../paths.ts';

const { existsSync } = process.getBuiltinModule('node:fs');

const MAX_TIMER_MS = 2 ** 31 - 1;

/** Times are milliseconds. */
export interface RunOptions {
  command: string;
  args: readonly string[];
  grace?: number;
  timeout?: number;
  /** How long leftovers may take to exit before they are reaped. */
  settle?: number;
  /** Plan the reap, but send no signal. */
  dryRun?: boolean;
  /** Additional environment variables for the command. */
  env?: NodeJS.ProcessEnv;
  /** Called when the command has exited or timed out, if a reap may be needed. */
  onReap?: () => void;
}

export interface RunResult extends ExitStatus {
  id: string;
  /** Of the command, if it started. */
  pid?: number;
  timedOut: boolean;
  /** Undefined when the command is known to have left nothing. */
  report?: ReapReport;
}

/** The state of one wrapped command. */
export interface RunContext extends Pick<RunOptions, 'settle'> {
  id: string;
  grace: number;
  cwd: string;
  env: NodeJS.ProcessEnv;
  wrapped: WrappedCommand;
  /** Resolves with false when the command has exited, or with true when its timeout has expired. */
  completion: Promise<boolean>;
}

/** Resolves when the command has ended and its leftovers are reaped. The caller then calls `exitWithStatus`. */
export async function runCommand(options: RunOptions): Promise<RunResult> {
  const { command, args, timeout, settle, onReap } = options;
  const paths = resolveInstancePaths();
  const configured = await readSettings(paths);
  const settings = options.dryRun ? { ...configured, mode: 'observe' as const } : { ...configured };
  const id = `run-${process.pid}`;
  // The command may register with a daemon by itself.
  const modeOverride = options.dryRun ? { GLEANER_MODE: 'observe' } : {};
  const env = { ...process.env, ...options.env, ...modeOverride, [settings.markerKey]: id };
  const tableCursor = new ProcessTableCursor();
  const wrapped = wrapCommand(command, args, env);
  if (!wrapped.row) return { id, timedOut: false, ...(await wrapped.ended) };

  const completion = new Promise<boolean>((resolve) => {
    if (timeout) setTimeout(resolve, Math.min(timeout, MAX_TIMER_MS), true);
    wrapped.ended.then(() => resolve(false));
  });
  const grace = options.grace ?? settings.grace;
  const run: RunContext = { id, cwd: getWorkingDirectory(), env, wrapped, completion, grace, settle };
  // A dry run does not register, because the daemon would apply its own mode.
  const usesDaemon = !options.dryRun && process.env.GLEANER_MODE !== 'observe' && existsSync(paths.socket);
  const needsReap = completion.then((timedOut) => {
    // Collected zombies may be leftovers that the daemon has already reaped, so its report is needed.
    const needsReap = timedOut || wrapped.mayHaveLeftovers() || (usesDaemon && wrapped.hasReapedZombies());
    if (needsReap) onReap?.();
    return needsReap;
  });

  const supervise = async () => {
    const report = usesDaemon && (await (await import('./by-daemon.ts')).reapByDaemon(paths, run, settings));
    if (report) return report;
    // Without a subreaper, orphans are lost unless the engine tracks descendants from the start.
    if (wrapped.isSubreaper && !(await needsReap)) return undefined;
    return (await import('./in-process.ts')).reapInProcess(run, { paths, settings, tableCursor });
  };
  // Report an error as a deferred reap, so that the command's exit status is preserved.
  const supervised = supervise().catch((error) => ({
    ...createReport({ owner: id, reason: 'exited' }, []),
    deferred: getErrorMessage(error),
  }));
  const report = (await needsReap) ? await supervised : undefined;
  const timedOut = await completion;
  if (timedOut) await wrapped.stop(grace);
  return { id, pid: wrapped.row.pid, timedOut, report, ...(timedOut ? { status: 124 } : await wrapped.ended) };
}
