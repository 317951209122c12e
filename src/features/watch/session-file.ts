// Follows one session file from sample to sample, reading only what was added at its end.
import { constants, type Stats } from 'node:fs';
import { type FileHandle, open, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { getErrorCode } from '../../common/errors.ts';
import { readLinesBackwards, readRange } from './json-lines.ts';
import { advanceTurn, determinesTurn, type Entry, parseEntry, type Turn } from './session-lines.ts';

const OVERLAP_BYTES = 128;

export const getFingerprint = (stats: Stats): string => `${stats.ino}:${stats.size}:${stats.mtimeMs}`;

export class SessionFile {
  /** Undefined while the file is missing, unreadable or in an unknown format. */
  turn: Turn | undefined;
  /** No poll has found any content. */
  isUnwritten = true;
  /** Its lines are in Claude Code's format. */
  isClaudeFormat = false;
  #fingerprint = '';
  /** The end of the last complete line. If the `#overlap` bytes before it are unchanged, the file was only appended to. */
  #end = 0;
  #overlap: Buffer = Buffer.alloc(0);
  #lastMessage = '';
  #subagents = new Map<string, SessionFile>();
  readonly path: string;

  constructor(path: string) {
    this.path = path;
  }

  /** Whether a message was added since the last poll. If the file was deleted, `turn` is retained. */
  async poll(): Promise<boolean> {
    const stats = await stat(this.path).catch((error) => {
      this.isUnwritten &&= getErrorCode(error) === 'ENOENT';
    });
    if (!stats || (stats.isFile() && stats.size === 0)) return false;
    this.isUnwritten = false;
    if (!stats.isFile() || getFingerprint(stats) === this.#fingerprint) return false;
    const before = this.#lastMessage;
    const hasChanged = before !== getFingerprint(stats);
    try {
      await this.#readTail(stats.size);
      this.#fingerprint = getFingerprint(stats);
    } catch {
      this.turn = undefined;
      this.#end = 0;
    }
    if (this.turn) return this.#lastMessage !== before;
    // In an unknown format, count every write as a message.
    this.#lastMessage = getFingerprint(stats);
    return hasChanged;
  }

  /** Whether one of Claude Code's subagents wrote a message since that time. */
  async subagentsProgressed(since: number): Promise<boolean> {
    const directory = join(this.path.replace(/\.jsonl$/, ''), 'subagents');
    const names = await readdir(directory, { recursive: true }).catch(() => []);
    let progressed = false;
    for (const name of names.filter((entry) => entry.endsWith('.jsonl'))) {
      const path = join(directory, name);
      const stats = await stat(path).catch(() => undefined);
      if (!stats || stats.mtimeMs < since) continue;
      const file = this.#subagents.getOrInsertComputed(path, () => new SessionFile(path));
      if (await file.poll()) progressed = true;
    }
    return progressed;
  }

  async #readTail(size: number): Promise<void> {
    // O_NONBLOCK, in case the file was just replaced by a FIFO.
    const file = await open(this.path, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      const onlyGrew = this.#end > 0 && size >= this.#end && this.#overlap.equals(await readOverlap(file, this.#end));
      const minOffset = onlyGrew ? this.#end : 0;
      let turn = onlyGrew ? this.turn : undefined;
      let end = minOffset;
      const entries: Entry[] = [];
      for await (const line of readLinesBackwards(file, minOffset, size)) {
        end = Math.max(end, line.end);
        if (line.text === undefined) turn = undefined;
        const entry = parseEntry(line.text ?? '');
        if (!entry) continue;
        this.isClaudeFormat = entry.agent === 'claude';
        if (entries.push(entry) === 1 && entry.kind !== 'header') this.#lastMessage = `${line.end}:${entry.at}`;
        if (determinesTurn(entries)) break;
      }
      this.turn = entries.reduceRight(advanceTurn, turn);
      this.#overlap = await readOverlap(file, end);
      this.#end = end;
    } finally {
      await file.close();
    }
  }
}

const readOverlap = (file: FileHandle, end: number): Promise<Buffer> =>
  readRange(file, Math.max(0, end - OVERLAP_BYTES), end);
