// Identifies the stored state of this system. Hooks load this module, so it must not use the addon.
const { closeSync, openSync, readdirSync, readSync } = process.getBuiltinModule('node:fs');
const { basename, dirname, join } = process.getBuiltinModule('node:path');

const HEADER_BYTES = 256;

/** The `domain` field at the start of a stored file. Undefined when it cannot be read. */
export function readStoredBootScope(path: string): string | undefined {
  try {
    using stack = new DisposableStack();
    const descriptor = stack.adopt(openSync(path, 'r'), closeSync);
    const header = Buffer.alloc(HEADER_BYTES);
    return /"domain":\s*"([ !#-~]*)"/.exec(header.toString('utf8', 0, readSync(descriptor, header)))?.[1];
  } catch {
    return undefined;
  }
}

/** `stateDir` and, for a default one on Linux, those of the same pid namespace under other host names. Sorted. */
export function listSiblingStateDirs(stateDir: string): string[] {
  const parent = dirname(stateDir);
  const suffix = /-\d+$/.exec(stateDir)?.[0];
  if (process.platform !== 'linux' || basename(parent) !== 'gleaner' || !suffix) return [stateDir];
  try {
    const names = readdirSync(parent).filter((name) => name.endsWith(suffix));
    return [...new Set([stateDir, ...names.map((name) => join(parent, name))])].sort();
  } catch {
    return [stateDir];
  }
}
