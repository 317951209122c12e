// Process listings that fit 80 columns, for `status` and `sweep`.
import { homedir } from 'node:os';
import { styleText } from 'node:util';
import { toPrintable } from '../../common/text.ts';
import { formatBytes, formatDuration } from '../../common/units.ts';
import { isWithin } from '../../policy/tree.ts';
import type { ProcessSummary } from './cost.ts';

const LINE_WIDTH = 80;
const WIDE_CHARACTER = /[\u1100-\uffff]/;

const hasColour = process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== 'dumb';
const home = homedir();

export const colorize = (style: 'bold' | 'dim' | 'red' | 'green' | 'yellow', text: string): string =>
  hasColour ? styleText(style, text) : text;

export const abbreviatePath = (path: string): string =>
  home.length > 1 && isWithin(path, home) ? `~${path.slice(home.length)}` : path;

/**
 * The length of the prefix of `text` that fits `columns`. It may count a narrow character as wide, never the reverse.
 */
function getFittingLength(text: string, columns: number): number {
  if (!WIDE_CHARACTER.test(text)) return Math.min(text.length, columns);
  let [length, remainingColumns] = [0, columns];
  for (const character of text) {
    remainingColumns -= WIDE_CHARACTER.test(character) ? 2 : 1;
    if (remainingColumns < 0) break;
    length += character.length;
  }
  return length;
}

/** Escapes `text` and wraps it, at spaces where possible. */
export function wrapText(text: string, indent = ''): string[] {
  const lines: string[] = [];
  for (let rest = toPrintable(text); ;) {
    const fittingLength = getFittingLength(rest, LINE_WIDTH - indent.length);
    if (fittingLength === rest.length) return [...lines, indent + rest];
    const space = rest.lastIndexOf(' ', fittingLength);
    lines.push(indent + rest.slice(0, space > 0 ? space : fittingLength));
    rest = rest.slice(space > 0 ? space + 1 : fittingLength);
  }
}

/** Wraps `words` with backslashes, for pasting into a shell. A word is never split, so it may exceed LINE_WIDTH. */
export function wrapCommandLine(words: readonly string[], indent: string): string[] {
  const lines: string[] = [];
  for (const word of words) {
    const last = lines.at(-1);
    if (last && last.length + word.length + 3 <= LINE_WIDTH) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(indent + word);
  }
  return lines.map((line, index) => colorize('green', index < lines.length - 1 ? `${line} \\` : line));
}

function formatCell(text: string, columns: number): string {
  const printable = toPrintable(text);
  const visible =
    getFittingLength(printable, columns) === printable.length
      ? printable
      : `${printable.slice(0, getFittingLength(printable, columns - 1))}~`;
  const padded = visible + ' '.repeat(columns);
  return padded.slice(0, getFittingLength(padded, columns));
}

function formatPorts(ports: number[] | null, columns: number): string {
  if (!ports) return '?';
  return ports.join(' ').length <= columns ? ports.join(' ') : `${ports[0]}+`;
}

/** The widths of the program and ports columns. */
export interface ColumnWidths {
  program: number;
  ports: number;
}

const formatRow = (
  [pid, program, cpu, memory, age, ports]: [string, string, string, string, string, string],
  widths: ColumnWidths,
) =>
  `${pid.padStart(7)} ${formatCell(program, widths.program)} ${cpu.padStart(4)} ${memory.padStart(7)} ${age.padStart(6)} ${ports.padEnd(widths.ports)}`;

export const formatHeadingRow = (widths: ColumnWidths): string =>
  formatRow(['PID', 'PROGRAM', 'CPU', 'MEMORY', 'AGE', 'PORTS'], widths);

export const formatProcessRow = (summary: ProcessSummary, program: string, widths: ColumnWidths): string =>
  formatRow(
    [
      String(summary.pid),
      program,
      summary.cpuPercent === null ? '?' : `${summary.cpuPercent}%`,
      summary.residentBytes === null ? '?' : formatBytes(summary.residentBytes),
      formatDuration(Math.max(1, summary.ageSeconds) * 1000),
      formatPorts(summary.ports, widths.ports),
    ],
    widths,
  );

export function formatProblems(problems: readonly string[], visible: readonly ProcessSummary[]): string[] {
  const hasUnknownValues = visible.some(({ cpuPercent, ports }) => cpuPercent === null || ports === null);
  return [...problems, ...(hasUnknownValues ? ['"?" means cannot see'] : [])]
    .flatMap((problem) => wrapText(`Note: ${problem}.`))
    .map((line) => colorize('yellow', line));
}
