import parse from 'parse-duration';

export const DAY_MS = 86_400_000;

/** Node's timers overflow at 2^31 ms, about 24.8 days. */
export const MAX_DURATION_MS = 24 * DAY_MS;

export const DURATION_FORMS = 'a duration such as 500ms, 10s, 2h or 1h30m (a bare number is seconds)';

export const DURATION_PATTERN = /^(\d+(\.\d+)?|(\d+(\.\d+)?(ms|s|m|h|d))+)$/;

/** Milliseconds, or undefined if `value` is invalid. Validated first, since parse-duration reads `1,5h` as 15 h. */
export function parseDuration(value: string | number): number | undefined {
  const text = String(value).trim();
  if (!DURATION_PATTERN.test(text)) return undefined;
  return /\d$/.test(text) ? Number(text) * 1000 : (parse(text) ?? undefined);
}
