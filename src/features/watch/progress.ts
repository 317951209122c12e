// Polls an agent's files in the background, so that a hung disk or a huge line does not block the sample.
import { isAbsolute } from 'node:path';
import type { Identity } from '../../process/types.ts';
import { type ClaudeStatus, ClaudeStatusFile, isClaudeTranscript } from './claude-status.ts';
import { SessionFile } from './session-file.ts';
import type { Turn } from './session-lines.ts';

/** File times and transcript times are coarse, and may come from another clock. */
export const CLOCK_SLACK_MS = 5000;

export interface Progress {
  /** Undefined after the first poll, and while a poll is pending. */
  progressed?: boolean;
  turn?: Turn;
  /** The agent reported a session file that has never been written. */
  isUnwritten?: boolean;
  /** Set for Claude Code. */
  claude?: ClaudeStatus;
}

export class ProgressReader {
  #files?: { file: SessionFile; statusFile: ClaudeStatusFile };
  #polledAt?: number;
  #hasSeenMessage = false;
  #isPolling = false;
  #result: Progress = {};
  private readonly process: Identity;
  private readonly startedAt: number;

  constructor(process: Identity, startedAt: number) {
    this.process = process;
    this.startedAt = startedAt;
  }

  /** Resolves immediately if an earlier poll is pending. */
  async poll(path: string | undefined): Promise<void> {
    if (this.#isPolling) return;
    this.#isPolling = true;
    try {
      const result = await this.#read(path && isAbsolute(path) ? path : undefined);
      this.#result = { ...result, progressed: this.#result.progressed || result.progressed };
    } finally {
      this.#isPolling = false;
    }
  }

  /** Returns and clears the result of the polls since the last call. */
  take(): Progress {
    const result = this.#result;
    this.#result = {};
    return result;
  }

  async #read(path: string | undefined): Promise<Progress> {
    const since = this.#polledAt;
    this.#polledAt = Date.now();
    if (!path) return { progressed: since === undefined ? undefined : false };
    const isNew = this.#files?.file.path !== path;
    if (isNew || !this.#files) {
      this.#files = { file: new SessionFile(path), statusFile: new ClaudeStatusFile(path, this.process) };
    }
    const { file, statusFile } = this.#files;
    const hasMessage = await file.poll();
    this.#hasSeenMessage = !isNew && (this.#hasSeenMessage || hasMessage);

    const isClaude = isClaudeTranscript(path) || file.isClaudeFormat;
    // Skip the other files if `hasMessage`: a new message already clears every signal that they affect.
    const [bySubagent] =
      isClaude && (isNew || !hasMessage)
        ? await Promise.all([file.subagentsProgressed((since ?? this.#polledAt) - CLOCK_SLACK_MS), statusFile.poll()])
        : [];
    // Ignore a turn older than `startedAt`: a killed agent left it unfinished, and this process only resumed the session.
    const isInherited = !this.#hasSeenMessage && (file.turn?.at ?? Infinity) < this.startedAt - CLOCK_SLACK_MS;
    return {
      progressed: since === undefined ? undefined : isNew || hasMessage || Boolean(bySubagent),
      turn: isInherited ? { calls: [], awaitsModel: false } : file.turn,
      isUnwritten: file.isUnwritten,
      claude: isClaude ? statusFile.current : undefined,
    };
  }
}
