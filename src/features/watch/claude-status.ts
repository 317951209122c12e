// Reads the status that Claude Code writes to <config>/sessions/<pid>.json, beside <config>/projects/<project>/<transcript>.
import { stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { readJsonFile } from '../../common/json-file.ts';
import { matchesStartTime } from '../../process/system.ts';
import type { Identity } from '../../process/types.ts';
import { getFingerprint } from './session-file.ts';

const MAX_BYTES = 64 * 1024;

export interface ClaudeStatus {
  /** `busy`, `idle`, `waiting` or `shell`. */
  status?: unknown;
  /** `bg` for a session that was sent to the background. */
  kind?: unknown;
}

export const isClaudeTranscript = (path: string): boolean => basename(dirname(dirname(path))) === 'projects';

export class ClaudeStatusFile {
  /** Empty while the file is missing, unreadable or from another process. */
  current: ClaudeStatus = {};
  readonly #path: string;
  #fingerprint?: string;
  private readonly process: Identity;

  constructor(transcript: string, process: Identity) {
    this.process = process;
    this.#path = join(transcript, '../../../sessions', `${process.pid}.json`);
  }

  async poll(): Promise<void> {
    const stats = await stat(this.#path).catch(() => undefined);
    const fingerprint = stats?.isFile() ? getFingerprint(stats) : undefined;
    if (fingerprint === this.#fingerprint) return;
    const content = fingerprint && (await readJsonFile(this.#path, MAX_BYTES).catch(() => undefined));
    const { status, kind, procStart } = Object(content);
    this.current = matchesStartTime(this.process.start, String(procStart)) === false ? {} : { status, kind };
    this.#fingerprint = content ? fingerprint : undefined;
  }
}
