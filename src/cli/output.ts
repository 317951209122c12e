// Output of the CLI: results go to stdout, and messages to stderr.
import { type ErrorKind, GleanerError, getErrorMessage } from '../common/errors.ts';
import { toPrintable, toPrintableJson } from '../common/text.ts';

const { writeSync } = process.getBuiltinModule('node:fs');

export const EXIT = { done: 0, refused: 1, usage: 2, unknown: 3 } satisfies Record<ErrorKind | 'done', number>;

const PROGRESS_INTERVAL_MS = 1000;

/** The caller must have escaped control characters in `lines`. */
export function print(...lines: string[]): void {
  // Ignore EPIPE from a reader that has exited, such as `head`.
  if (process.stdout.listenerCount('error') === 0) process.stdout.on('error', () => {});
  process.stdout.write(lines.map((line) => `${line}\n`).join(''));
}

export const printJson = (value: unknown): void => print(toPrintableJson(JSON.stringify(value)));

/** Avoids `process.stderr`, which would make a pipe that `run` shares with its command non-blocking. */
function writeStderr(text: string): void {
  try {
    writeSync(2, text);
  } catch {
    // stderr is closed, so the error cannot be reported.
  }
}

let stopProgress: (() => void) | undefined;

/** Prints `message` to stderr, with control characters escaped. */
export function printMessage(message: string): void {
  stopProgress?.();
  writeStderr(`gleaner: ${message.split('\n').map(toPrintable).join('\n')}\n`);
}

/** Explains why a reap sent fewer signals than the user requested. */
export function printSuppressionReason(
  report: { dryRun?: boolean; refused?: string },
  isDryRunRequested?: boolean,
): void {
  if (report.dryRun && !isDryRunRequested) printMessage('nothing was sent, because `mode` is "observe"');
  if (report.refused) printMessage(report.refused);
}

export function reportFailure(error: unknown): void {
  printMessage(getErrorMessage(error));
  process.exitCode = EXIT[error instanceof GleanerError ? error.kind : 'unknown'];
}

/** Shows `description` and the elapsed time if stderr is a terminal. Returns a function that erases the line. */
export function showProgress(description: string): () => void {
  let seconds = 0;
  const timer = setInterval(() => {
    if (process.getBuiltinModule('node:tty').isatty(2)) writeStderr(`\r\x1b[Kgleaner: ${description} (${++seconds}s)`);
  }, PROGRESS_INTERVAL_MS).unref();
  stopProgress = () => {
    clearInterval(timer);
    if (seconds > 0) writeStderr('\r\x1b[K');
    seconds = 0;
  };
  return stopProgress;
}

export const showReapProgress = (): (() => void) => showProgress('waiting for the processes to stop');
