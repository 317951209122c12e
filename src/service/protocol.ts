// The socket protocol: one JSON object per line, and one reply per line. See docs/socket.md.
import { type ErrorKind, GleanerError, getErrorMessage } from '../common/errors.ts';
import type { Settings } from '../owners/settings.ts';

export const MAX_LINE_BYTES = 2 ** 20;

/** `startDaemon` matches this text to detect that its child lost the race for the lock. */
export const ALREADY_RUNNING_MESSAGE = 'a daemon or service already runs';

export interface Message {
  cmd: string;
  [field: string]: unknown;
}

export interface Failure {
  ok: false;
  error: string;
  /** A retry would fail too. */
  refused?: true;
  kind?: ErrorKind;
}

export type Reply = { ok: true; [field: string]: unknown } | Failure;

/** The reply to `version`. */
export interface About {
  version: string;
  pid: number;
  start: number;
  standalone: boolean;
  mode: 'reap' | 'observe';
  /** The number of live owners. */
  owners: number;
  /** The protections that it applies to every reap. Missing in 0.1.0, which also ignores `mode` in a hello. */
  safeguards?: { protect: Settings['protect']; testRoot?: string };
  /** Why the config file was rejected. */
  configError?: string;
}

export function toFailure(error: unknown): Failure {
  const kind = error instanceof GleanerError ? error.kind : 'unknown';
  return { ok: false, error: getErrorMessage(error), ...(kind !== 'unknown' && { refused: true }), kind };
}

export const toError = ({ kind, refused, error }: Failure): GleanerError =>
  new GleanerError(kind ?? (refused ? 'refused' : 'unknown'), error);

/** Returns the fields of `reply` without `ok`. Throws a `GleanerError` for a failure. */
export function unwrapReply<T>(reply: Reply): T {
  if (!reply.ok) throw toError(reply);
  const { ok: _, ...fields } = reply;
  return fields as T;
}
