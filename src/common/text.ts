// Control characters, line separators and the marks that reorder text.
const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

const toHex = (value: number, width: number): string => value.toString(16).padStart(width, '0');

const toUnicodeEscape = (character: string): string => `\\u${toHex(character.charCodeAt(0), 4)}`;

/** Text from another program, made safe to show on one line of a terminal. */
export const toPrintable = (text: string): string =>
  text.replace(UNPRINTABLE, (character) => toUnicodeEscape(character).replace('u00', 'x'));

/** Escapes the unprintable characters that `JSON.stringify` leaves in `json`. The parsed value is unchanged. */
export const toPrintableJson = (json: string): string => json.replace(UNPRINTABLE, toUnicodeEscape);

/** One quoted shell word that is also printable, for a command that we suggest. */
export function quoteForShell(word: string): string {
  if (toPrintable(word) === word) return `'${word.replaceAll("'", "'\\''")}'`;
  const toByteEscapes = (character: string) =>
    [...Buffer.from(character)].map((byte) => `\\x${toHex(byte, 2)}`).join('');
  return `$'${word.replace(/['\\]/g, '\\$&').replace(UNPRINTABLE, toByteEscapes)}'`;
}

export const formatCount = (count: number, singular: string, plural = `${singular}s`): string =>
  `${count} ${count === 1 ? singular : plural}`;

export const formatProcessCount = (count: number): string => formatCount(count, 'process', 'processes');

/** Rows as aligned columns. Cells are made printable; the last column is not padded. */
export function formatColumns(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map(toPrintable));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [index, cell] of row.entries()) widths[index] = Math.max(widths[index] ?? 0, cell.length);
  }
  return cells.map((row) =>
    row
      .map((cell, index) => cell.padEnd(widths[index] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
