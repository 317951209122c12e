// Parsers for commander's options and arguments.

import { InvalidArgumentError } from 'commander';
import { DAY_MS, DURATION_FORMS, MAX_DURATION_MS, parseDuration } from '../common/duration.ts';

/** Returns milliseconds. */
export function parseDurationArgument(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError(`Expected ${DURATION_FORMS}.`);
  if (ms > MAX_DURATION_MS) throw new InvalidArgumentError('Expected at most 24 days.');
  return ms;
}

export function parseGrace(text: string): number {
  if (parseDurationArgument(text) > DAY_MS) throw new InvalidArgumentError('Expected at most 24h.');
  return parseDurationArgument(text);
}

export const createIntegerParser =
  (min: number, max: number, expected = `a whole number from ${min} to ${max}`) =>
  (text: string): number => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Expected ${expected}.`);
  };

export const parsePid = createIntegerParser(1, 2 ** 31 - 1, 'a pid');

/** Formats `lines` for a command's `addHelpText('after', …)`. */
export const formatExamples = (...lines: string[]): string =>
  `\n${lines.length > 1 ? 'Examples' : 'Example'}:\n${lines.map((line) => `  ${line}`).join('\n')}`;
