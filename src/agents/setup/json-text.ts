// JSON text edits that preserve all other bytes. `removeItem` exactly reverses `appendItem`.
// jsonc-parser's `modify` reformats adjacent lines, and corrupts a one-line array when it removes the last item.
import { type Node, parseTree } from 'jsonc-parser';

export type Path = readonly (string | number)[];

const getEndOffset = (node: Node) => node.offset + node.length;
const splice = (text: string, from: number, to: number, insert = '') => text.slice(0, from) + insert + text.slice(to);

/** For a duplicate key, the last occurrence wins, as in `JSON.parse`. */
function findNode(text: string, path: Path): Node | undefined {
  let node = parseTree(text);
  for (const step of path) {
    node =
      typeof step === 'number'
        ? node?.children?.[step]
        : node?.children?.findLast((property) => property.children?.[0]?.value === step)?.children?.[1];
  }
  return node;
}

export function getValueAt(text: string, path: Path): unknown {
  const node = findNode(text, path);
  return node && JSON.parse(text.slice(node.offset, getEndOffset(node)));
}

/** Adds a last item to the array at `path` or, with `key`, a last property to the object there. */
export function appendItem(text: string, path: Path, value: unknown, key?: string): string {
  const container = findNode(text, path);
  if (!container) throw new Error(`nothing at ${path.join('.')}`);
  const last = container.children?.at(-1);
  const isOneLine = !text.trim().includes('\n') && Boolean(findNode(text, [])?.children?.length);
  const indent = isOneLine ? '' : (/^[ \t]+(?=")/m.exec(text)?.[0] ?? '  ');
  const newline = (depth: number) => (isOneLine ? '' : (text.includes('\r\n') ? '\r\n' : '\n') + indent.repeat(depth));

  const name = key === undefined ? '' : `${JSON.stringify(key)}: `;
  const item = `\n${name}${JSON.stringify(value, null, indent)}`.replaceAll('\n', newline(path.length + 1));
  return last
    ? splice(text, getEndOffset(last), getEndOffset(last), `,${item}`)
    : splice(text, container.offset + 1, getEndOffset(container) - 1, item + newline(path.length));
}

/** Removes the item or property at `path`, with its comma. */
export function removeItem(text: string, path: Path): string {
  const value = findNode(text, path);
  const item = value?.parent?.type === 'property' ? value.parent : value;
  const container = item?.parent;
  if (!item || !container?.children) return text;
  const index = container.children.indexOf(item);
  const [before, after] = [container.children[index - 1], container.children[index + 1]];
  if (before) return splice(text, getEndOffset(before), getEndOffset(item));
  return after
    ? splice(text, item.offset, after.offset)
    : splice(text, container.offset + 1, getEndOffset(container) - 1);
}
