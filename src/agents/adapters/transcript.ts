// The agent-independent form of a transcript line. Parsers return ids and kinds, never transcript text.

export type TranscriptMessage =
  /** `aside` is a message that does not change the turn. */
  | { kind: 'header' | 'prompt' | 'aside' }
  /** `answered` holds the ids of the tool calls that completed. */
  | { kind: 'result'; answered: string[] }
  /** `calls` holds the ids of new tool calls. The lines of a reply that spans several lines share `messageId`. */
  | { kind: 'reply'; calls: string[]; messageId?: string };

export type JsonObject = Record<string, unknown>;

export interface TranscriptFormat {
  /** How message lines begin. Used to find a line that was appended to a truncated one. */
  linePrefixes: string[];
  /** Returns undefined if `record` is not a message in this format. */
  parseRecord(record: JsonObject): TranscriptMessage | undefined;
}

export const toObject = (value: unknown): JsonObject =>
  typeof value === 'object' && value !== null ? (value as JsonObject) : {};

export const toText = (value: unknown): string => (typeof value === 'string' ? value : '');

/** The string at `key` of each block in `content` that has the given `type`. */
export function listBlockValues(content: unknown, type: string, key: string): string[] {
  const blocks = Array.isArray(content) ? content.map(toObject) : [];
  return blocks.filter((block) => block.type === type).map((block) => toText(block[key]));
}
