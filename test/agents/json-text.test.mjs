import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { appendItem, getValueAt, removeItem } from '../../src/agents/setup/json-text.ts';

const layouts = fc.record({ indent: fc.constantFrom('', '  ', '    ', '\t'), newline: fc.constantFrom('\n', '\r\n') });
const settings = fc.record({ before: fc.jsonValue(), list: fc.array(fc.jsonValue()), after: fc.jsonValue() });
const serialize = (value, { indent, newline }) => `${JSON.stringify(value, null, indent)}\n`.replaceAll('\n', newline);
const PROPERTY_OPTIONS = { seed: 5, numRuns: 300 };

test('appending to JSON text preserves its formatting, and removing the item restores the text', async () => {
  await fc.assert(
    fc.property(settings, fc.jsonValue(), layouts, (value, item, layout) => {
      const text = serialize(value, layout);
      const withItem = appendItem(text, ['list'], item);
      expect(withItem).toBe(serialize({ ...value, list: [...value.list, item] }, layout));
      expect(removeItem(withItem, ['list', value.list.length])).toBe(text);

      const withKey = appendItem(text, [], item, 'added');
      expect(JSON.parse(withKey)).toEqual(JSON.parse(serialize({ ...value, added: item }, layout)));
      expect(removeItem(withKey, ['added'])).toBe(text);
    }),
    PROPERTY_OPTIONS,
  );
});

test('removing an item at any index preserves the JSON formatting', async () => {
  await fc.assert(
    fc.property(settings, fc.nat(), layouts, (value, randomIndex, layout) => {
      const index = randomIndex % (value.list.length + 1);
      const expected = { ...value, list: value.list.toSpliced(index, 1) };
      expect(removeItem(serialize(value, layout), ['list', index])).toBe(serialize(expected, layout));
    }),
    PROPERTY_OPTIONS,
  );
});

test('appending to a duplicate key edits its last occurrence', () => {
  const text = appendItem('{"list":[1],"list":[2]}', ['list'], 3);
  expect(text).toBe('{"list":[1],"list":[2,3]}');
  expect(getValueAt(text, ['list'])).toEqual([2, 3]);
});
