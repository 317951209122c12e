const { createRequire } = process.getBuiltinModule('node:module');
const { dirname, join } = process.getBuiltinModule('node:path');

export const require = createRequire(import.meta.url);

let cachedRoot: string | undefined;

/** Cached, because resolution fails while an upgrade replaces the package. */
export function getPackageRoot(): string {
  cachedRoot ??= dirname(require.resolve('proc-gleaner/package.json'));
  return cachedRoot;
}

export const getCliPath = (): string => join(getPackageRoot(), 'dist', 'cli.mjs');

/** Inside a program that Bun compiled, such as pi's binary, `execPath` is that program. */
export const getNodePath = (): string => (process.versions.bun ? 'node' : process.execPath);

export const getVersion = (): string => require('proc-gleaner/package.json').version;
