// Models `cd`, `pushd` and `popd`. Checks the file system to decide whether they can fail.
import { accessSync, constants, realpathSync } from 'node:fs';
import { isAbsolute, resolve } from 'node:path';
import { hasOption, parseLeadingOptions } from './options.ts';
import { assign, getValues, isKnown, type Shell, UNKNOWN } from './state.ts';

/** Joins without normalizing `..`, because the kernel resolves symlinks first. */
export const joinUnresolved = (directory: string, path: string): string =>
  isAbsolute(path) ? path : `${directory}/${path}`;

export function getRealDirectory(path: string): string | undefined {
  try {
    accessSync(`${path}/.`, constants.X_OK);
    return realpathSync.native(path);
  } catch {
    return undefined;
  }
}

function changeDirectory(shell: Shell, path: string, directoryStack: readonly string[], physical = false): Shell[] {
  const failed: Shell = { ...shell, status: 'failed' };
  const withCwd = (cwd: string) =>
    assign(assign({ ...shell, cwd, directoryStack, status: 'ok' }, 'OLDPWD', [shell.cwd]), 'PWD', [cwd]);
  const searched = /^\.{0,2}(\/|$)/.test(path) ? [] : (shell.variables.get('CDPATH')?.values[0]?.split(':') ?? []);
  for (const base of [...searched, '.']) {
    const targetPath = joinUnresolved(joinUnresolved(shell.cwd, base), path);
    if (!isKnown(targetPath)) return [withCwd(UNKNOWN), failed];
    const real = getRealDirectory(targetPath);
    if (real) return [withCwd(!physical && getRealDirectory(resolve(targetPath)) ? resolve(targetPath) : real)];
  }
  // An earlier command may create the directory, so both outcomes are possible.
  return [withCwd(resolve(shell.cwd, path)), failed];
}

export function cd(args: string[], shell: Shell): Shell[] {
  const parsed = parseLeadingOptions(args);
  const [operand] = parsed.operands;
  const variable = operand === undefined ? 'HOME' : 'OLDPWD';
  const path = operand === undefined || operand === '-' ? getValues(shell, variable)[0] : operand;
  const moved = changeDirectory(shell, path ?? UNKNOWN, shell.directoryStack, hasOption(parsed, 'P'));
  // Bash refuses a second operand, unless it expands to nothing.
  return parsed.operands.length > 1 ? [...moved, { ...shell, status: 'failed' }] : moved;
}

const enterUnknownDirectory = (shell: Shell): Shell[] =>
  changeDirectory({ ...shell, directoryStack: [UNKNOWN] }, UNKNOWN, [UNKNOWN]);

export function pushd(args: string[], shell: Shell): Shell[] {
  const { options, operands } = parseLeadingOptions(args);
  const [top, ...remainingStack] = shell.directoryStack;
  const [path] = operands;
  if (options.length > 0 || /^(\+|-$)/.test(path ?? '')) return enterUnknownDirectory(shell);
  if (path !== undefined) return changeDirectory(shell, path, [shell.cwd, ...shell.directoryStack]);
  return top === undefined
    ? [{ ...shell, status: 'failed' }]
    : changeDirectory(shell, top, [shell.cwd, ...remainingStack]);
}

export function popd(args: string[], shell: Shell): Shell[] {
  const [top, ...remainingStack] = shell.directoryStack;
  if (args.length > 0 || top === UNKNOWN) return enterUnknownDirectory(shell);
  return top === undefined ? [{ ...shell, status: 'failed' }] : changeDirectory(shell, top, remainingStack);
}
