// How long the kill sequence waits for a target. Pure; times are milliseconds on `performance.now()`.

/** Draining and writing extend a reap to at most this many grace periods. */
const MAX_GRACE_PERIODS = 6;
const MAX_PROGRESS_TIMEOUT_MS = 5000;
/** Node gives every child a socket pair as standard input, so an idle reader of one is rarely a stage of a pipeline. */
const IDLE_TIMEOUT_MS = { pipe: 1500, socket: 250 };
/** How long a shell must have an empty input to count as done with its last line. */
export const SETTLE_TIMEOUT_MS = 250;
/** From SIGTERM to SIGKILL, for a consumer that has used its grace period to drain and has no handler. */
export const FINAL_GRACE_MS = 1000;
/** From the SIGKILL of one level of a process tree to that of the next, and for all levels together. */
export const KILL_STEP_MS = 250;
export const MAX_KILL_DELAY_MS = 1000;

export const getMaxWaitMs = (graceMs: number): number => graceMs * MAX_GRACE_PERIODS;

/** How long one observed write counts as progress. */
export const getProgressTimeoutMs = (graceMs: number): number => Math.min(graceMs, MAX_PROGRESS_TIMEOUT_MS);

export interface DrainState {
  /** When no target was left to write to its input. */
  startedAt: number;
  /** When it last used the CPU, did I/O or was blocked by its reader. */
  activeAt: number;
  /** When it last wrote or consumed input. */
  progressAt: number;
  /** It reads a pipe or a FIFO, or its socket pair holds unread data. */
  isPipelineStage: boolean;
}

/** When a consumer at the end of its input gets SIGTERM, unless it is active again before. */
export function getDrainDeadline(state: DrainState, graceMs: number): number {
  const { startedAt, activeAt, progressAt, isPipelineStage } = state;
  const idleAt = Math.max(startedAt, activeAt) + IDLE_TIMEOUT_MS[isPipelineStage ? 'pipe' : 'socket'];
  return Math.max(Math.min(idleAt, startedAt + graceMs), progressAt + getProgressTimeoutMs(graceMs));
}
