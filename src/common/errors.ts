/** `usage`: invalid arguments or config. `refused`: valid, but denied permanently. `unknown`: state undetermined. */
export type ErrorKind = 'usage' | 'refused' | 'unknown';

/** An error whose message is meant for the user: it names the cause and the next step. */
export class GleanerError extends Error {
  override readonly name = 'GleanerError';
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, message: string) {
    super(message);
    this.kind = kind;
  }
}

export const getErrorMessage = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const getErrorCode = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

/** As in `permission denied (EACCES)`. Node's own message would repeat the path. */
export function getErrorCause(error: unknown): string {
  const errno = (error as NodeJS.ErrnoException | undefined)?.errno ?? 0;
  const entry = process.getBuiltinModule('node:util').getSystemErrorMap().get(errno);
  return entry ? `${entry[1]} (${entry[0]})` : (getErrorCode(error) ?? getErrorMessage(error));
}

export const formatReadError = (path: string, error: unknown): string => `cannot read ${path}: ${getErrorCause(error)}`;

export const isMissing = (error: unknown): boolean =>
  getErrorCode(error) === 'ENOENT' || getErrorCode(error) === 'ENOTDIR';

/** For `.catch`: returns undefined if `error` means a missing file, and rethrows any other error. */
export function undefinedIfMissing(error: unknown): undefined {
  if (!isMissing(error)) throw error;
}
