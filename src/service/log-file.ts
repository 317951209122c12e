import { statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { finished } from 'node:stream/promises';
import { pino } from 'pino';
import { createStream, type RotatingFileStream } from 'rotating-file-stream';
import type { Log } from '../common/log.ts';
import { toPrintableJson } from '../common/text.ts';

const MAX_FILE_SIZE = '5M';
const MAX_ROTATED_FILES = 3;
const REOPEN_DELAY_MS = 1000;
/** Bounds the memory used while the disk is stalled. */
const MAX_PENDING_BYTES = 8 * 2 ** 20;

export interface LogFile extends Log {
  /** Resolves once every line is written. */
  close(): Promise<void>;
}

function readInode(path: string): number {
  try {
    return statSync(path).ino;
  } catch {
    return 0;
  }
}

/** A rotating pino log, created at the first line in an existing directory. Drops lines while it is not writable. */
export function openLog(path: string): LogFile {
  let stream: RotatingFileStream | undefined;
  let reopenAt = 0;
  /** Of the file that `stream` has open. */
  let inode: number | undefined;
  const open = () =>
    createStream(basename(path), { path: dirname(path), size: MAX_FILE_SIZE, rotate: MAX_ROTATED_FILES, mode: 0o600 })
      .on('open', () => (inode = readInode(path)))
      .on('rotation', () => (inode = undefined))
      .on('error', () => {
        stream = inode = undefined;
        reopenAt = performance.now() + REOPEN_DELAY_MS;
      });
  let pending = '';
  const flush = () => {
    const text = pending;
    pending = '';
    if (!text) return;
    // Reopen if another process rotated the file. While writes are pending, the inode was checked recently.
    if (stream?.writableLength === 0 && inode !== undefined && inode !== readInode(path)) {
      stream.end();
      stream = inode = undefined;
    }
    if (!stream && performance.now() >= reopenAt) stream = open();
    if (stream && stream.writableLength < MAX_PENDING_BYTES) stream.write(text);
  };
  // Batch the lines: the stream makes a system call for each write, and a reap logs a line for each signal.
  const write = (line: string) => {
    if (!pending) queueMicrotask(flush);
    pending += `${toPrintableJson(line.trimEnd())}\n`;
  };
  const logger = pino({ base: { writer: process.pid } }, { write });
  return {
    info: (fields, event) => logger.info(fields, event),
    warn: (fields, event) => logger.warn(fields, event),
    error: (fields, event) => logger.error(fields, event),
    async close() {
      flush();
      const last = stream;
      stream = undefined;
      reopenAt = Number.POSITIVE_INFINITY;
      if (last) await finished(last.end()).catch(() => {});
    },
  };
}
