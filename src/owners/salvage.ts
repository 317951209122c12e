// Recovers the whole records of an owners.json that does not parse.
// A tolerant parser would complete a truncated record, and lose all that follows a broken string.

/** Neither can match inside a JSON string, where quotes are escaped. */
const RECORD_START = /(?=\{\s*(?:"pid":\s*\d+,\s*"start":\s*\d+,\s*)?"key":)/;
const RECORD_END = /"members":\s*\[[\d,\s]*\]\s*\}/;

function parseLeadingRecord(text: string): unknown[] {
  const end = RECORD_END.exec(text);
  try {
    return end ? [JSON.parse(text.slice(0, end.index + end[0].length))] : [];
  } catch {
    return [];
  }
}

/** A header field that is not intact is undefined. */
export function salvageOwnersFile(text: string): Record<string, unknown> {
  const readNumber = (name: string) => Number(new RegExp(`"${name}":\\s*(\\d+),`).exec(text)?.[1]) || undefined;
  const readString = (name: string) => new RegExp(`"${name}":\\s*"([ !#-~]*)",`).exec(text)?.[1];
  return {
    v: readNumber('v'),
    domain: readString('domain'),
    edition: readString('edition'),
    savedAt: readNumber('savedAt'),
    owners: text.split(RECORD_START).flatMap(parseLeadingRecord),
  };
}
