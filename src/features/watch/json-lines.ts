// Reads a file of JSON lines from its end, in bounded memory however long a line is.
import type { FileHandle } from 'node:fs/promises';

const CHUNK_BYTES = 64 * 1024;
/** A line up to this long is parsed whole; a longer one loses its long strings first. */
const WHOLE_LINE_BYTES = 512 * 1024;
const MAX_STRING_BYTES = 256;
/** Limits of one backward scan: bytes in total, and bytes of lines up to `WHOLE_LINE_BYTES`. */
const MAX_SCAN_BYTES = 256 * 2 ** 20;
const MAX_PARSED_BYTES = 16 * 2 ** 20;
const [NEWLINE, QUOTE, BACKSLASH] = [0x0a, 0x22, 0x5c];

export async function readRange(file: FileHandle, start: number, end: number, into?: Buffer): Promise<Buffer> {
  const buffer = into ?? Buffer.allocUnsafe(end - start);
  const { bytesRead } = await file.read(buffer, 0, end - start, start);
  if (bytesRead < end - start) throw new Error('the file shrank while it was read');
  return buffer.subarray(0, bytesRead);
}

/** A long line with its long strings emptied. Undefined when even that is too long. */
async function readWithoutLongStrings(file: FileHandle, start: number, end: number): Promise<string | undefined> {
  const input = Buffer.allocUnsafe(2 * CHUNK_BYTES);
  const output = Buffer.allocUnsafe(WHOLE_LINE_BYTES);
  let length = 0;
  let stringStart = -1;
  let escaped = false;
  for (let offset = start; offset < end; offset += input.length) {
    const chunk = await readRange(file, offset, Math.min(end, offset + input.length), input);
    for (let index = 0; index < chunk.length; index++) {
      const byte = chunk[index] ?? 0;
      const closes = stringStart >= 0 && !escaped && byte === QUOTE;
      const isDropped = stringStart >= 0 && length - stringStart >= MAX_STRING_BYTES;
      escaped = !escaped && byte === BACKSLASH;
      if (isDropped && !closes) continue;
      if (isDropped) length = stringStart;
      if (length === output.length) return undefined;
      output[length++] = byte;
      if (closes) stringStart = -1;
      else if (byte === QUOTE && stringStart < 0) stringStart = length;
    }
  }
  return output.toString('utf8', 0, length);
}

export interface Line {
  /** Undefined if the line exceeds a limit. No further line is yielded then. */
  text: string | undefined;
  /** The offset just past its newline. */
  end: number;
}

/** The complete lines between `minOffset`, which must be a line start, and `size`, newest first. */
export async function* readLinesBackwards(file: FileHandle, minOffset: number, size: number): AsyncGenerator<Line> {
  const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, size - minOffset));
  let chunk = buffer.subarray(0, 0) as Buffer;
  let chunkStart = size;
  let parsedBytes = 0;

  /** The offset just past the last newline before `limit`. */
  async function findLineStart(limit: number): Promise<number | undefined> {
    for (;;) {
      const index = chunk.subarray(0, limit - chunkStart).lastIndexOf(NEWLINE);
      if (index >= 0 || chunkStart === minOffset) return chunkStart + index + 1;
      if (size - chunkStart >= MAX_SCAN_BYTES || parsedBytes >= MAX_PARSED_BYTES) return undefined;
      const chunkEnd = chunkStart;
      chunkStart = Math.max(minOffset, chunkEnd - CHUNK_BYTES);
      chunk = await readRange(file, chunkStart, chunkEnd, buffer);
    }
  }

  async function readText(start: number, end: number): Promise<string | undefined> {
    if (end - start > WHOLE_LINE_BYTES) return readWithoutLongStrings(file, start, end);
    // Count a minimum per line, so that a file of empty lines also reaches the limit.
    parsedBytes += Math.max(end - start, 128);
    if (end <= chunkStart + chunk.length) return chunk.toString('utf8', start - chunkStart, end - chunkStart);
    return (await readRange(file, start, end)).toString();
  }

  let end = await findLineStart(size);
  if (end === undefined) return yield { text: undefined, end: size };
  while (end > minOffset) {
    const start = await findLineStart(end - 1);
    const text = start === undefined ? undefined : await readText(start, end);
    yield { text, end };
    if (start === undefined || text === undefined) return;
    end = start;
  }
}
