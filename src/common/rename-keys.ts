/** Pairs of a field's name in code and its name in a stored file. */
export type KeyPairs = readonly (readonly [name: string, storedName: string])[];

/** Copies the JSON `value` with its keys renamed at every depth. The order of the keys is preserved. */
function renameKeys(value: unknown, names: ReadonlyMap<string, string>): unknown {
  if (Array.isArray(value)) return value.map((item) => renameKeys(item, names));
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [names.get(key) ?? key, renameKeys(item, names)]),
  );
}

export const toStoredKeys = (value: object, pairs: KeyPairs): object => Object(renameKeys(value, new Map(pairs)));

export const fromStoredKeys = (value: unknown, pairs: KeyPairs): unknown =>
  renameKeys(value, new Map(pairs.map(([name, storedName]) => [storedName, name])));
