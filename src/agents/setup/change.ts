import { execFile } from 'node:child_process';
import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  rmSync,
  statSync,
} from 'node:fs';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { formatReadError, GleanerError, getErrorCode } from '../../common/errors.ts';
import { replaceFile } from '../../common/json-file.ts';
import { quoteForShell } from '../../common/text.ts';

/** One step of a setup. All of them are planned and shown before the first is applied. */
export interface Change {
  summary: string;
  details?: string[];
  /** May resolve with a warning. */
  apply(): Promise<string | undefined> | undefined;
}

const COMMAND_TIMEOUT_MS = 20_000;

/** The exact text of a file, a BOM included. Undefined when it is missing. */
export function readText(path: string): string | undefined {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(readFileSync(path));
  } catch (error) {
    if (getErrorCode(error) === 'ENOENT') return undefined;
    if (error instanceof TypeError) throw new GleanerError('usage', `${path}: is not UTF-8 text; save it as UTF-8`);
    throw new GleanerError('unknown', formatReadError(path, error));
  }
}

export const isLink = (path: string): boolean => lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ?? false;

/** Unlike `realpath`, also resolves a symlink whose target does not exist. */
const followLinks = (path: string): string =>
  isLink(path) ? followLinks(resolve(realpathSync(dirname(path)), readlinkSync(path))) : path;

function hasAccess(path: string, access: number): boolean {
  try {
    accessSync(path, access);
    return true;
  } catch {
    return false;
  }
}

function requireWritable(file: string): void {
  let directory = dirname(file);
  while (!existsSync(directory)) directory = dirname(directory);
  const readOnlyPath = [file, directory].find((path) => existsSync(path) && !hasAccess(path, constants.W_OK));
  if (readOnlyPath)
    throw new GleanerError('refused', `${readOnlyPath} is read-only; make it writable, or see docs/setup.md`);
}

/**
 * Plans writing `text` to `path`, or deleting it if `text` is undefined. Preserves the owner and, by default, the mode.
 */
export function planFileWrite(
  path: string,
  text?: string,
  { details, mode }: { details?: string[]; mode?: number } = {},
): Change[] {
  const before = readText(path);
  if (before === text) return [];
  const file = followLinks(path);
  requireWritable(file);
  const apply = async () => {
    if (readText(path) !== before) throw new GleanerError('refused', `${path} changed meanwhile; run setup again`);
    if (text === undefined) return void rmSync(path);
    const stats = statSync(file, { throwIfNoEntry: false });
    return void (await replaceFile(file, text, { mode: mode ?? stats?.mode, owner: stats, flush: true }));
  };
  const verb = text === undefined ? 'delete' : before === undefined ? 'create' : 'edit';
  return [{ summary: `${verb} ${path}`, details, apply }];
}

export const planDeletion = (path: string): Change[] =>
  existsSync(path) || isLink(path)
    ? [{ summary: `delete ${path}`, apply: () => void rmSync(path, { recursive: true, force: true }) }]
    : [];

export const findProgram = (name: string): string | undefined =>
  (process.env.PATH ?? '')
    .split(delimiter)
    .map((directory) => join(directory, name))
    .find((path) => isAbsolute(path) && hasAccess(path, constants.X_OK));

/** Plans running `program`. If `failureHint` is set, a failure is a warning that ends with it instead of an error. */
export function planCommand(program: string, args: string[], failureHint?: string): Change {
  const commandLine = [program, ...args]
    .map((word) => (/^[\w./-]+$/.test(word) ? word : quoteForShell(word)))
    .join(' ');
  const apply = () =>
    new Promise<string | undefined>((done, fail) => {
      execFile(program, args, { timeout: COMMAND_TIMEOUT_MS, killSignal: 'SIGKILL' }, (error, _, stderr) => {
        if (!error) return done(undefined);
        const cause = error.killed ? 'no answer' : stderr.trim().split('\n')[0] || error.code;
        const message = `${commandLine} failed (${cause})`;
        if (failureHint) done(`${message}. ${failureHint}`);
        else fail(new GleanerError('unknown', `${message}; fix that, then run setup again`));
      });
    });
  return { summary: `run ${commandLine}`, apply };
}
