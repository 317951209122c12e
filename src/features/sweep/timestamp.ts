export const TIMESTAMP_FORMS = 'a time such as "2026-08-20T09:00:00Z", or seconds or milliseconds since 1970';

// RFC 3339, SQLite's form with a space, and Go's, which goes on with the zone's name.
const TEXT = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(?: ?(Z|UTC|[+-]\d\d(?::?\d\d)?)(?: .*)?)?$/i;
const EPOCH = /^(\d{10}|\d{13})(\.\d+)?$/;

function parseText(text: string, defaultZone?: 'UTC'): number {
  const epoch = EPOCH.exec(text)?.[1];
  if (epoch) return Number(text) * (epoch.length === 10 ? 1000 : 1);
  const [, day, time, zone = defaultZone] = TEXT.exec(text) ?? [];
  if (!day) return NaN;
  const asUtc = Date.parse(`${day}T${time}Z`);
  // Without `zone` it may be UTC or local time. Use the later value, which can only delay a reap.
  if (!zone) return Math.max(asUtc, Date.parse(`${day}T${time}`));
  return /^[+-]/.test(zone) ? Date.parse(`${day}T${time}${zone.padEnd(5, '0')}`) : asUtc;
}

/** Milliseconds since 1970, or undefined if `value` is invalid. `defaultZone` applies to text with no zone. */
export function parseTimestamp(value: unknown, defaultZone?: 'UTC'): number | undefined {
  const time = value instanceof Date ? value.getTime() : parseText(String(value).trim(), defaultZone);
  return Number.isNaN(time) ? undefined : time;
}
