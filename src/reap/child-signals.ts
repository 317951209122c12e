import type { ChildProcess } from 'node:child_process';

/** How long a process may take to go after SIGKILL before it counts as left. */
export const KILL_WAIT_MS = 2000;

/** Passes a signal on to our own child, whose pid cannot be reused before we collect it. No plan is needed for that. */
export const forwardSignal = (child: ChildProcess, signal: NodeJS.Signals): boolean => child.kill(signal);

/** Kills our own detached child with its process group, whose id is as safe as its pid until we collect it. */
export function killOwnGroup(child: ChildProcess): void {
  if (child.pid === undefined || child.exitCode !== null || child.signalCode !== null) return;
  try {
    process.kill(-child.pid, 'SIGKILL');
  } catch {
    // macOS refuses a group of zombies, and any system one that has changed its user.
  }
}

/**
 * Ends our own child, if it still runs, and resolves once it has. Used when its starter requests the stop:
 * `mode` and the protections limit only what Gleaner decides by itself.
 */
export function stopChild(child: ChildProcess, graceMs: number): Promise<void> {
  return new Promise((resolve) => {
    if (!forwardSignal(child, 'SIGTERM')) return resolve();
    forwardSignal(child, 'SIGCONT');
    let timer = setTimeout(() => {
      forwardSignal(child, 'SIGKILL');
      timer = setTimeout(resolve, KILL_WAIT_MS);
    }, graceMs);
    child.once('exit', () => resolve(clearTimeout(timer)));
  });
}
