// Hooks fail open: if the path of Node or of the package changes, a hook that names it silently stops guarding.
// Agents therefore refer only to the launcher and the pi loader generated here, which locate Gleaner at each start.
import { GleanerError } from '../../common/errors.ts';
import { quoteForShell, toPrintable } from '../../common/text.ts';
import { type Change, planFileWrite } from './change.ts';
import { copyPackage } from './package-copy.ts';
import { getDataPath, getLauncherPath, getPackageCopyPath, getPiLoaderPath } from './paths.ts';

/** The cache directories of npx, `pnpm dlx`, `yarn dlx` and bunx, which can be deleted at any time. */
export const RUNNER_CACHE = /\/(_npx|dlx|dlx-[^/]+|bunx-[^/]+)\//;
/** nvm, fnm, asdf, Homebrew and pnpm put a version in the path, and delete that directory after an upgrade. */
const VERSION = /\d+\.\d+\.\d+(?:_\d+)?/;
const HEADER = 'Written by `gleaner setup`, which overwrites changes.';

/**
 * `[root]`, unless it is a runner cache or the package copy. The copy is tried last, so that a newer installation wins.
 */
const listPersistentRoots = (root: string): string[] =>
  RUNNER_CACHE.test(root) || root === getPackageCopyPath() ? [] : [root];

export function formatLauncherScript(root: string, node: string): string {
  const otherVersions = node.split(VERSION).map(quoteForShell).join('*');
  const formatExecLine = (directory: string) => {
    const cli = quoteForShell(`${directory}/dist/cli.mjs`);
    return `[ -f ${cli} ] && exec "$node" ${cli} "$@"`;
  };
  return [
    '#!/bin/sh',
    `# ${HEADER}`,
    RUNNER_CACHE.test(node) ? 'node=' : `node=${quoteForShell(node)}`,
    '[ -x "$node" ] || node=$(command -v node)',
    ...(VERSION.test(node) ? [`[ -x "$node" ] || for node in ${otherVersions}; do :; done`] : []),
    ...listPersistentRoots(root).map(formatExecLine),
    '# The gleaner on the PATH may lead back here.',
    '[ -z "$GLEANER_RELAUNCHED" ] && command -v gleaner >/dev/null && GLEANER_RELAUNCHED=1 exec gleaner "$@"',
    formatExecLine(getPackageCopyPath()),
    'echo "gleaner is no longer installed: install proc-gleaner, then run gleaner setup" >&2',
    'exit 1',
    '',
  ].join('\n');
}

const formatPiLoaderScript = (root: string) => `// ${HEADER}
import { existsSync, realpathSync } from 'node:fs';
import { delimiter, isAbsolute, join } from 'node:path';

const onPath = (process.env.PATH ?? '').split(delimiter).filter(isAbsolute).map((folder) => join(folder, 'gleaner'));
const installed = ${JSON.stringify(listPersistentRoots(root).map((directory) => `${directory}/dist/cli.mjs`))};
const copy = ${JSON.stringify(`${getPackageCopyPath()}/dist/cli.mjs`)};

export default async function gleaner(pi) {
  for (const cli of [...installed, ...onPath, copy]) {
    const extension = existsSync(cli) && join(realpathSync(cli), '../pi.js');
    if (extension && existsSync(extension)) return (await import(extension)).default(pi);
  }
  pi.on('session_start', (_, context) => {
    context.ui.notify('Gleaner is no longer installed: install proc-gleaner, then run gleaner setup', 'warning');
  });
}
`;

/** Plans the launcher for the package at `root`, and a copy of the package if `root` may be deleted later. */
export function installLauncher(root: string): Change[] {
  const invalidPath = [root, process.execPath, getDataPath()].find((path) => toPrintable(path) !== path);
  if (invalidPath)
    throw new GleanerError('refused', `a hook cannot name ${invalidPath}: that path holds a control character`);
  const isTemporary = root !== getPackageCopyPath() && (RUNNER_CACHE.test(root) || VERSION.test(root));
  return [
    ...(isTemporary ? copyPackage(root, getPackageCopyPath()) : []),
    ...planFileWrite(getLauncherPath(), formatLauncherScript(root, process.execPath), { mode: 0o700 }),
  ];
}

/** A pi package that loads the real extension. */
export function installPiLoader(root: string): Change[] {
  const manifest = { name: 'proc-gleaner', type: 'module', pi: { extensions: ['./gleaner.js'] } };
  return [
    ...planFileWrite(`${getPiLoaderPath()}/package.json`, `${JSON.stringify(manifest)}\n`),
    ...planFileWrite(`${getPiLoaderPath()}/gleaner.js`, formatPiLoaderScript(root)),
  ];
}
