// The statically known state of a shell at one point of a command line.
import { isDeepStrictEqual } from 'node:util';
import { mayRemoveWorktree } from '../prefilter.ts';
import type { Node } from './syntax.ts';

// Unicode noncharacters represent unknown text, so that it survives concatenation and reparsing.
export const UNKNOWN = '\ufdd0';
/** Unknown text derived from text that may remove a worktree. Executing it counts as a removal. */
const TAINTED = '\ufdd1';

export const isTainted = (text: string): boolean => text.includes(TAINTED);
export const isKnown = (text: string): boolean => !text.includes(UNKNOWN) && !isTainted(text);
export const deriveUnknown = (source: string): string =>
  isTainted(source) || mayRemoveWorktree(source) ? TAINTED : UNKNOWN;

export interface Variable {
  /** One value, an array's elements, or none after `unset`. */
  values: readonly string[];
  exported: boolean;
}

export type Status = 'ok' | 'failed' | 'either';

export interface Shell {
  cwd: string;
  /** What `pushd` saved, latest first. */
  directoryStack: readonly string[];
  /** A name that is missing has an unknown value. The positional parameters are `@`. */
  variables: ReadonlyMap<string, Variable>;
  /** The variables that are restored when the current function returns. */
  locals: readonly string[];
  functions: ReadonlyMap<string, Node>;
  traps: readonly string[];
  /** The text on standard input. */
  input: string;
  status: Status;
}

// Beyond these limits, values become unknown.
const MAX_VARIABLES = 256;
const MAX_VALUE_LENGTH = 16_384;
const MAX_ALTERNATIVES = 16;

export function createShell(cwd: string, variables: Iterable<[string, Variable]>, input = UNKNOWN): Shell {
  const empty = { directoryStack: [], locals: [], functions: new Map(), traps: [] };
  return assign({ ...empty, cwd, variables: new Map(variables), input, status: 'either' }, 'PWD', [cwd]);
}

export const getValues = (shell: Shell, name: string): readonly string[] =>
  shell.variables.get(name)?.values ?? [UNKNOWN];

/** The value that a program started by this shell would see. */
export function getExportedValue(shell: Shell, name: string): string | undefined {
  const variable = shell.variables.get(name);
  return variable?.exported ? variable.values[0] : undefined;
}

export function assign(shell: Shell, name: string, values: readonly string[], exports = false): Shell {
  const old = shell.variables.get(name);
  if (!old && shell.variables.size >= MAX_VARIABLES) return shell;
  const text = values.join(' ');
  const variable = {
    values: text.length > MAX_VALUE_LENGTH ? [deriveUnknown(text)] : values,
    exported: exports || Boolean(old?.exported),
  };
  return { ...shell, variables: new Map(shell.variables).set(name, variable) };
}

/** Gives the named variables the values that they had in `before`. */
export function restore(shell: Shell, before: Shell, names: readonly string[]): Shell {
  if (names.length === 0) return shell;
  const variables = new Map(shell.variables);
  for (const name of names) {
    const old = before.variables.get(name);
    if (old) variables.set(name, old);
    else variables.delete(name);
  }
  return { ...shell, variables };
}

export const withStatus = (shells: readonly Shell[], status: Status): Shell[] =>
  shells.map((shell) => ({ ...shell, status }));

/** The `shells` whose last command may have exited with `status`. */
export const filterByStatus = (shells: readonly Shell[], status: Status): Shell[] =>
  withStatus(
    shells.filter((shell) => shell.status === status || shell.status === 'either'),
    status,
  );

export const isSameState = (first: Shell, second: Shell): boolean =>
  first.cwd === second.cwd && isDeepStrictEqual({ ...first, status: second.status }, second);

/** Merges two states into one. Values that differ become unknown. */
export function widenState(first: Shell, second: Shell): Shell {
  const mergeValues = (left: readonly string[], right: readonly string[]) =>
    isDeepStrictEqual(left, right) ? left : [deriveUnknown([...left, ...right].join(' '))];
  const variables = new Map<string, Variable>();
  for (const [name, { exported }] of [...first.variables, ...second.variables]) {
    const values = mergeValues(getValues(first, name), getValues(second, name));
    variables.set(name, { values, exported: exported || Boolean(variables.get(name)?.exported) });
  }
  return {
    cwd: first.cwd === second.cwd ? first.cwd : UNKNOWN,
    directoryStack: mergeValues(first.directoryStack, second.directoryStack),
    variables,
    locals: [...new Set([...first.locals, ...second.locals])],
    functions: new Map([...first.functions, ...second.functions]),
    traps: [...new Set([...first.traps, ...second.traps])],
    input: first.input,
    status: 'either',
  };
}

/** Removes duplicate states, and widens them to one if more than `MAX_ALTERNATIVES` remain. */
export function merge(shells: readonly Shell[]): Shell[] {
  const distinct: Shell[] = [];
  for (const shell of shells) {
    const duplicateIndex = distinct.findIndex((second) => isSameState(shell, second));
    if (duplicateIndex < 0) distinct.push(shell);
    else if (distinct[duplicateIndex]?.status !== shell.status)
      distinct[duplicateIndex] = { ...shell, status: 'either' };
    if (distinct.length > MAX_ALTERNATIVES) return [shells.reduce(widenState)];
  }
  return distinct;
}
