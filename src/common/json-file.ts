import type { ParseError } from 'jsonc-parser';
import { formatReadError, GleanerError, isMissing } from './errors.ts';

const { createRequire } = process.getBuiltinModule('node:module');
const { mkdir, open, readFile, rename, rm, stat } = process.getBuiltinModule('node:fs/promises');
const { dirname } = process.getBuiltinModule('node:path');

/** A readable file that is not valid JSON. The message gives the position, never the content. */
export class DamagedFileError extends GleanerError {
  constructor(path: string, reason: string) {
    super('usage', `${path}: ${reason}`);
  }
}

function describeSyntaxError(text: string, offset: number): string {
  if (text.includes('\0')) return 'is not UTF-8 text; save it as UTF-8';
  const lines = text.slice(0, offset).split('\n');
  return `is not valid JSON at line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}`;
}

interface ParseOptions {
  /** Accepts comments and trailing commas, for a file that people edit. */
  isJsonc?: boolean;
}

/** Undefined when `text` holds no value. `path` names the file in an error. */
export function parseJson(text: string, path: string, { isJsonc = false }: ParseOptions = {}): unknown {
  try {
    return text.trim() === '' ? undefined : JSON.parse(text);
  } catch {
    // Loaded only here, so that plain JSON adds nothing to the start of a hook.
    const jsonc: typeof import('jsonc-parser') = createRequire(import.meta.url)('jsonc-parser');
    const errors: ParseError[] = [];
    const options = { allowTrailingComma: isJsonc, disallowComments: !isJsonc, allowEmptyContent: true };
    const value = jsonc.parse(text, errors, options);
    if (isJsonc && errors.length === 0) return value;
    const hint = isJsonc ? '' : ' (JSON allows no comments, single quotes or trailing commas)';
    throw new DamagedFileError(path, describeSyntaxError(text, errors[0]?.offset ?? 0) + hint);
  }
}

/** The text of a file, without its BOM. Undefined when the file is missing. */
export async function readTextFile(path: string, maxBytes: number): Promise<string | undefined> {
  try {
    if ((await stat(path)).size > maxBytes) throw new DamagedFileError(path, `is larger than ${maxBytes} bytes`);
    return new TextDecoder().decode(await readFile(path));
  } catch (error) {
    if (isMissing(error)) return undefined;
    if (error instanceof GleanerError) throw error;
    throw new GleanerError('unknown', formatReadError(path, error));
  }
}

/** The content of a JSON file, with or without a BOM. Undefined when the file is missing or blank. */
export async function readJsonFile(path: string, maxBytes: number, options?: ParseOptions): Promise<unknown> {
  return parseJson((await readTextFile(path, maxBytes)) ?? '', path, options);
}

/** Throws if `content.v` exceeds `version`, so that a newer format is not treated as corrupt and overwritten. */
export function refuseNewerFormat(path: string, content: unknown, version: number): void {
  const { v } = Object(content);
  if (typeof v !== 'number' || v <= version) return;
  throw new GleanerError(
    'refused',
    `${path} has format ${v}, from a newer Gleaner; this one reads ${version}. Upgrade Gleaner.`,
  );
}

interface ReplaceOptions {
  /** By default 0o600. The umask does not apply. */
  mode?: number;
  owner?: { uid: number; gid: number };
  /** Calls fsync before the rename. */
  flush?: boolean;
}

async function createFile(path: string, text: string, { mode, owner, flush }: ReplaceOptions): Promise<void> {
  await using file = await open(path, 'wx', 0o600);
  await file.writeFile(text);
  // Only root can assign another uid, and some file systems have no owners.
  if (owner) await file.chown(owner.uid, owner.gid).catch(() => {});
  if (mode !== undefined) await file.chmod(mode);
  if (flush) await file.sync();
}

/** Replaces a file atomically. write-file-atomic would install signal handlers. */
export async function replaceFile(path: string, text: string, options: ReplaceOptions = {}): Promise<void> {
  const temporaryPath = `${path}.${Math.random().toString(36).slice(2)}.tmp`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  try {
    await createFile(temporaryPath, text, options);
    await rename(temporaryPath, path);
  } catch (error) {
    await rm(temporaryPath, { force: true });
    throw error;
  }
}

export const writeJsonFile = (path: string, content: unknown): Promise<void> =>
  replaceFile(path, `${JSON.stringify(content)}\n`);
