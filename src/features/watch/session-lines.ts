// Parses session file lines with the adapters' transcript parsers. No transcript text leaves this module.
import { AGENT_ADAPTERS, type AgentName } from '../../agents/adapters/table.ts';
import { type JsonObject, type TranscriptMessage, toObject, toText } from '../../agents/adapters/transcript.ts';

/** `agent` names the adapter that recognised the line. */
export type Entry = TranscriptMessage & { at?: number; agent: AgentName };

function parseObject(text: string): JsonObject | undefined {
  try {
    return text.startsWith('{') ? toObject(JSON.parse(text)) : undefined;
  } catch {
    return undefined;
  }
}

const LINE_PREFIXES = AGENT_ADAPTERS.flatMap(({ transcript }) => transcript?.linePrefixes ?? []);

/** A writer that was killed leaves a truncated line, and the next line is appended directly to it. */
function parseAfterTruncatedLine(text: string): JsonObject | undefined {
  for (const prefix of LINE_PREFIXES) {
    const start = text.lastIndexOf(prefix);
    const line = start > 0 ? parseObject(text.slice(start)) : undefined;
    if (line) return line;
  }
  return undefined;
}

/** Undefined for metadata lines and unparsable ones. */
export function parseEntry(text: string): Entry | undefined {
  const line = parseObject(text) ?? parseAfterTruncatedLine(text) ?? {};
  const at = Date.parse(toText(line.timestamp)) || undefined;
  for (const { name, transcript } of AGENT_ADAPTERS) {
    const message = transcript?.parseRecord(line);
    if (message) return { ...message, at, agent: name };
  }
  return undefined;
}

/** The current state of the conversation. */
export interface Turn {
  /** Ids of the tool calls in flight. */
  calls: string[];
  /** The next message is expected from the model. */
  awaitsModel: boolean;
  messageId?: string;
  /** When the last message was written. */
  at?: number;
}

export function advanceTurn(turn: Turn | undefined, entry: Entry): Turn | undefined {
  const { at } = entry;
  switch (entry.kind) {
    case 'aside':
      return turn;
    case 'header':
    case 'prompt':
      return { calls: [], awaitsModel: entry.kind === 'prompt', at };
    case 'result': {
      const answered = new Set(entry.answered);
      return { ...turn, calls: turn?.calls.filter((id) => !answered.has(id)) ?? [], awaitsModel: true, at };
    }
    case 'reply': {
      const earlier = entry.messageId !== undefined && entry.messageId === turn?.messageId ? turn.calls : [];
      return { calls: [...earlier, ...entry.calls], awaitsModel: false, messageId: entry.messageId, at };
    }
  }
}

const MAX_ENTRIES = 256;

/** Whether `newestFirst` goes back far enough to determine the turn. */
export function determinesTurn(newestFirst: readonly Entry[]): boolean {
  const oldest = newestFirst.at(-1);
  if (newestFirst.length >= MAX_ENTRIES || oldest?.kind === 'header' || oldest?.kind === 'prompt') return true;
  if (oldest?.kind !== 'reply') return false;
  const newest = newestFirst.find((entry) => entry.kind === 'reply');
  return oldest.messageId === undefined || oldest.messageId !== newest?.messageId;
}
