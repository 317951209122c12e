// Wraps a command transparently for the calling shell. docs/run.md lists the Node behaviours that this works around.
import type { ChildProcess } from 'node:child_process';
import { getErrorCode } from '../../common/errors.ts';
import { getCliPath } from '../../common/package.ts';
import { toPrintable } from '../../common/text.ts';
import { getWrapperApi } from '../../process/self.ts';
import { readAncestors, readProcess, readSelf } from '../../process/table.ts';
import type { Process } from '../../process/types.ts';
import { forwardSignal, stopChild } from '../../reap/child-signals.ts';

const { spawn } = process.getBuiltinModule('node:child_process');
const { existsSync } = process.getBuiltinModule('node:fs');
const { signals } = process.getBuiltinModule('node:os').constants;

const TERMINATION_SIGNALS = ['SIGINT', 'SIGQUIT', 'SIGTERM'] as const;
const FORWARDED_SIGNALS = [
  ...TERMINATION_SIGNALS,
  'SIGHUP',
  'SIGABRT',
  'SIGUSR1',
  'SIGUSR2',
  'SIGALRM',
  'SIGWINCH',
  'SIGTSTP',
] as const;
/** The signal that killed the command may arrive after its exit event, or twice: by pid and by process group. */
const DUPLICATE_SIGNAL_WINDOW_SECONDS = 0.25;

export interface ExitStatus {
  /** As in the shell's `$?`. */
  status: number;
  /** The number of the signal that killed it. */
  signal?: number;
  /** Why it did not start. */
  error?: string;
}

export interface WrappedCommand {
  /** Undefined when it did not start. */
  row?: Process;
  /** This process is a subreaper, so the command's orphans remain its descendants. */
  isSubreaper: boolean;
  ended: Promise<ExitStatus>;
  /** Aborts when a termination signal arrives after the command has exited. */
  skipGraceSignal: AbortSignal;
  /** Call after `ended` resolves. */
  mayHaveLeftovers(): boolean;
  /** Whether this process has waited for an exited orphan of the command. */
  hasReapedZombies(): boolean;
  /** Ends the command itself, if it still runs. */
  stop(graceMs: number): Promise<void>;
}

function toSpawnFailure(command: string, error: unknown): ExitStatus {
  const code = getErrorCode(error);
  // A directory on PATH without search permission also gives EACCES.
  const isOnPath = () => process.env.PATH?.split(':').some((directory) => existsSync(`${directory || '.'}/${command}`));
  const isMissing = code === 'ENOENT' || command === '' || (!command.includes('/') && !isOnPath());
  const reason = isMissing ? 'command not found' : code === 'EACCES' ? 'permission denied' : `cannot be run (${code})`;
  return { status: isMissing ? 127 : 126, error: `${toPrintable(command)}: ${reason}` };
}

let isPrepared = false;

/**
 * Call before `wrapCommand`, and before opening any descriptor, or the command would inherit it. With inherited
 * children (`server & exec gleaner run`, `> >(tee log)`), their orphans would be mistaken for the command's, so
 * this runs the CLI again in a child process and never returns.
 */
export async function prepareToWrap(): Promise<void> {
  if (isPrepared) return;
  isPrepared = true;
  const wrapperApi = getWrapperApi();
  wrapperApi.clearInheritedCloseOnExec();
  const hasChildren = wrapperApi.reapZombies();
  if (hasChildren)
    exitWithStatus(
      await wrapCommand(process.execPath, [getCliPath(), ...process.argv.slice(2)], process.env, false).ended,
    );
}

/** A shell with job control puts each job in a process group other than its own. */
function isJobOfParent({ ppid, pgid, sid, terminal }: Process): boolean {
  const parent = readProcess(ppid);
  return terminal !== 0 && !parent.fault && parent.sid === sid && parent.pgid !== pgid;
}

/** For `pid` in the wrapper's process group, such as a leftover that runs `kill 0` in its trap. */
function isOwnDescendant(pid: number, self: Process): boolean {
  const sender = pid > 0 ? readProcess(pid) : undefined;
  if (!sender || sender.fault) return sender !== undefined;
  return readAncestors(sender).some((ancestor) => ancestor.pid === self.pid);
}

/** Permanently takes over this process's signal handlers and children. Use only in a dedicated process. */
export function wrapCommand(
  command: string,
  args: readonly string[],
  env: NodeJS.ProcessEnv,
  allowSubreaper = true,
): WrappedCommand {
  const wrapperApi = getWrapperApi();
  const self = readSelf();
  const isSubreaper = allowSubreaper && wrapperApi.becomeSubreaper();
  const skipGraceController = new AbortController();
  /** Undefined unless the command is running. */
  let child: ChildProcess | undefined;
  let endedAt = 0;
  let receivedSigtstp = false;

  for (const name of FORWARDED_SIGNALS) {
    process.on(name, () => {
      // The terminal signals the whole process group, but sends SIGHUP only to the session leader.
      const childReceivedSignal =
        wrapperApi.wasSentByTerminal(signals[name]) && !(name === 'SIGHUP' && self.sid === self.pid);
      if (child && !childReceivedSignal) forwardSignal(child, name);
      if (name === 'SIGTSTP') receivedSigtstp = true;
    });
  }
  for (const name of TERMINATION_SIGNALS) {
    process.on(name, () => {
      const isFromTrap = name === 'SIGTERM' && isOwnDescendant(wrapperApi.getGroupSigtermSender(), self);
      if (!child && process.uptime() - endedAt > DUPLICATE_SIGNAL_WINDOW_SECONDS && !isFromTrap)
        skipGraceController.abort();
    });
  }
  process.on('SIGCONT', () => {
    receivedSigtstp = false;
    const state = child?.pid ? readProcess(child.pid) : undefined;
    if (!state || state.fault || state.state !== 'stopped') return;
    // On a loaded host a later Ctrl-Z may have stopped it, and that SIGTSTP is still queued.
    setTimeout(() => child && !receivedSigtstp && forwardSignal(child, 'SIGCONT'), 1);
  });
  process.on('SIGCHLD', () => {
    wrapperApi.reapZombies();
    // The shell waits only for the wrapper, so stop with the command, but only if SIGCONT is likely to follow.
    const stop = child && wrapperApi.takeChildStop();
    const isByTerminal = stop !== signals.SIGSTOP && self.terminal !== 0;
    if (stop && (isByTerminal || receivedSigtstp || isJobOfParent(self))) wrapperApi.raiseWithDefaultAction(stop);
  });

  let row: Process | undefined;
  const ended = new Promise<ExitStatus>((resolve, reject) => {
    // Start tracing before `spawn`, or a terminal signal that `child` received would also be forwarded to it.
    wrapperApi.traceSignals(0, [...FORWARDED_SIGNALS.map((name) => signals[name]), signals.SIGCHLD]);
    const started = spawn(command, args, { env, stdio: 'inherit' });
    // After a successful spawn, `error` only means that a signal could not be sent.
    started.on('error', (error) => started.pid === undefined && reject(error));
    if (started.pid === undefined) return;
    child = started;
    wrapperApi.traceSignals(started.pid, []);
    // Even an exited command stays readable, as a zombie, until the next event loop iteration.
    const readResult = readProcess(started.pid);
    row = readResult.fault ? undefined : readResult;
    started.on('exit', (status, name) => {
      const signal = name ? signals[name] : wrapperApi.getChildFatalSignal();
      child = undefined;
      endedAt = process.uptime();
      wrapperApi.traceSignals(0, []);
      resolve(signal ? { status: 128 + signal, signal } : { status: status ?? 0 });
    });
  }).catch((error) => toSpawnFailure(command, error));

  return {
    row,
    isSubreaper,
    ended,
    skipGraceSignal: skipGraceController.signal,
    mayHaveLeftovers: () => wrapperApi.reapZombies() || !isSubreaper,
    hasReapedZombies: wrapperApi.hasReapedZombies,
    stop: async (graceMs) => child && stopChild(child, graceMs),
  };
}

/** Exits with the command's status or signal. `process.exit` would reset the terminal, and abort after a hangup. */
export function exitWithStatus({ status, signal }: ExitStatus): never {
  const wrapperApi = getWrapperApi();
  if (signal) wrapperApi.raiseWithDefaultAction(signal);
  return wrapperApi.exitImmediately(status);
}
