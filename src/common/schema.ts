import * as v from 'valibot';
import { DAY_MS, DURATION_FORMS, parseDuration } from './duration.ts';

/** `"1h30m"` or a number of seconds in; milliseconds out. */
export const durationSchema = v.pipe(
  v.union([v.string(), v.number()], `expected ${DURATION_FORMS}`),
  v.check((value) => parseDuration(value) !== undefined, `expected ${DURATION_FORMS}`),
  v.transform((value) => parseDuration(value) ?? 0),
);

/** `range` describes `minMs` and `maxMs` in the error message. */
export const createDurationSchema = (minMs: number, maxMs: number, range: string) =>
  v.pipe(
    durationSchema,
    v.check((ms) => ms >= minMs && ms <= maxMs, `expected a duration from ${range}`),
  );

/** An interval or a timeout. */
export const periodSchema = createDurationSchema(10, DAY_MS, '10ms to 24h');

export const graceSchema = createDurationSchema(0, DAY_MS, '0 to 24h');

export const pidSchema = v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(2 ** 31 - 1));

/** For a value of the wrong type whose schema has no message of its own. */
const formatTypeMismatch = ({ kind, expected, received, message }: v.BaseIssue<unknown>): string =>
  kind === 'schema'
    ? `expected ${expected?.replace(/^\((.*)\)$/, '$1').replaceAll(' | ', ' or ')}, not ${received}`
    : message;

function formatIssue(issue: v.BaseIssue<unknown>): string {
  const keyPath = v.getDotPath(issue);
  if (!keyPath) return issue.message;
  if (issue.expected === 'never') return `${keyPath}: unknown key`;
  return issue.path?.at(-1)?.origin === 'key' ? `${keyPath}: is missing` : `${keyPath}: ${issue.message}`;
}

/** Returns the parsed `input`, or throws `createError` of a message that lists each issue with its key path. */
export function validate<Schema extends v.GenericSchema>(
  schema: Schema,
  input: unknown,
  createError: (message: string) => Error,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, input, { abortPipeEarly: true, message: formatTypeMismatch });
  if (result.success) return result.output;
  throw createError(result.issues.slice(0, 5).map(formatIssue).join('; ').slice(0, 1000));
}
