import { GleanerError } from '../../common/errors.ts';
import { readJsonFile } from '../../common/json-file.ts';
import { type Change, isLink, planFileWrite, readText } from './change.ts';
import { appendItem, getValueAt, type Path, removeItem } from './json-text.ts';

const MAX_BYTES = 8 * 2 ** 20;
const NEW_FILE = '{}\n';

const isObject = (value: unknown): value is object =>
  typeof value === 'object' && value !== null && !Array.isArray(value);
const isEmpty = (value: unknown) => typeof value === 'object' && value !== null && Object.keys(value).length === 0;
const formatKeyPath = (path: Path) => path.filter((step) => typeof step === 'string').join('.');

/** Another program's JSON settings file, edited in memory. */
export class Settings {
  #text: string;
  readonly #bom: string;
  readonly #edits: string[] = [];
  readonly file: string;
  private readonly savedText: string | undefined;

  private constructor(file: string, saved: string | undefined) {
    this.file = file;
    this.savedText = saved;
    this.#bom = saved?.startsWith('\uFEFF') ? '\uFEFF' : '';
    this.#text = saved?.trim() ? saved.slice(this.#bom.length) : NEW_FILE;
  }

  /** Rejects if `file` is not valid JSON. */
  static async open(file: string): Promise<Settings> {
    await readJsonFile(file, MAX_BYTES);
    return new Settings(file, readText(file));
  }

  get(path: Path): unknown {
    return getValueAt(this.#text, path);
  }

  /** The array at `path`, or an empty one if it is missing. Throws if a value along `path` has the wrong type. */
  getArray(path: readonly string[]): unknown[] {
    for (const depth of path.keys()) {
      const value = this.get(path.slice(0, depth));
      if (value !== undefined && !isObject(value)) throw this.#createTypeError(path.slice(0, depth), 'an object');
    }
    const list = this.get(path);
    if (list !== undefined && !Array.isArray(list)) throw this.#createTypeError(path, 'an array');
    return list ?? [];
  }

  /** The key paths of the existing empty containers along `path`. The top-level object is `''`. */
  listEmptyContainers(path: readonly string[]): string[] {
    if (this.savedText === undefined) return [];
    const steps = [...path.keys(), path.length].map((depth) => path.slice(0, depth));
    return steps.filter((step) => isEmpty(this.get(step))).map(formatKeyPath);
  }

  addItem(path: readonly string[], item: unknown): void {
    const missingDepth = path.findIndex((_, depth) => this.get(path.slice(0, depth + 1)) === undefined);
    const nested = path.slice(missingDepth + 1).reduceRight<unknown>((inner, key) => ({ [key]: inner }), [item]);
    this.#text =
      missingDepth < 0
        ? appendItem(this.#text, path, item)
        : appendItem(this.#text, path.slice(0, missingDepth), nested, path[missingDepth]);
    this.#edits.push(`+ ${formatKeyPath(path)}: ${JSON.stringify(item)}`);
  }

  /** Removes the item at `path`, then each parent container that becomes empty and is not listed in `keep`. */
  removeItem(path: Path, keep: readonly string[]): void {
    this.#edits.push(`- ${formatKeyPath(path)}: ${JSON.stringify(this.get(path))}`);
    this.#text = removeItem(this.#text, path);
    for (let parentPath = path.slice(0, -1); parentPath.length > 0; parentPath = parentPath.slice(0, -1)) {
      if (!isEmpty(this.get(parentPath)) || keep.includes(formatKeyPath(parentPath))) return;
      this.#text = removeItem(this.#text, parentPath);
    }
  }

  save(keep: readonly string[]): Change[] {
    if (this.#edits.length === 0) return [];
    const shouldDelete = isEmpty(this.get([])) && !keep.includes('') && !isLink(this.file);
    return planFileWrite(this.file, shouldDelete ? undefined : this.#bom + this.#text, { details: this.#edits });
  }

  #createTypeError(path: Path, expected: string): GleanerError {
    return new GleanerError('usage', `${this.file}: ${formatKeyPath(path) || 'the top level'} must be ${expected}`);
  }
}
