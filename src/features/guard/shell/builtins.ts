// The builtins that change a shell's variables or cwd.

import { cd, popd, pushd } from './change-directory.ts';
import { applyAssignment, expandWords, listVariableNames } from './expand.ts';
import { getOptionValue, hasOption, parseLeadingOptions } from './options.ts';
import { assign, deriveUnknown, getValues, isKnown, type Shell, UNKNOWN } from './state.ts';
import type { TypedNode } from './syntax.ts';

const assignAll = (shell: Shell, names: readonly string[], values: readonly string[]): Shell =>
  names.reduce((changed, name) => assign(changed, name, values), shell);

/** Arithmetic can assign to any variable that it names. */
export const invalidateArithmeticVariables = (text: string, shell: Shell): Shell =>
  assignAll(
    shell,
    listVariableNames(text).filter(
      (name) => shell.variables.has(name) && /^\d*$/.test(getValues(shell, name).join('')),
    ),
    [UNKNOWN],
  );

const read = (args: string[], shell: Shell): Shell[] => [
  assignAll(shell, ['REPLY', 'MAPFILE', ...listVariableNames(args.join(' '))], [deriveUnknown(shell.input)]),
];

function unset(args: string[], shell: Shell): Shell[] {
  const parsed = parseLeadingOptions(args);
  const functions = new Map([...shell.functions].filter(([name]) => !parsed.operands.includes(name)));
  if (hasOption(parsed, 'f')) return [{ ...shell, functions }];
  const plainNames = parsed.operands.filter((name) => /^\w+$/.test(name));
  return [assignAll(assignAll(shell, listVariableNames(parsed.operands.join(' ')), [UNKNOWN]), plainNames, [])];
}

function set(args: string[], shell: Shell): Shell[] {
  const { operands } = parseLeadingOptions(args, 'o');
  const setsParameters = args.includes('--') || (operands.length > 0 && !operands[0]?.startsWith('+'));
  return [setsParameters ? assign(shell, '@', operands) : shell];
}

function shift([count = '1']: string[], shell: Shell): Shell[] {
  const values = getValues(shell, '@');
  if (![count, ...values].every(isKnown)) return [assign(shell, '@', [deriveUnknown(values.join(' '))])];
  return [Number(count) > values.length ? shell : assign(shell, '@', values.slice(Number(count)))];
}

function printf(args: string[], shell: Shell): Shell[] {
  const name = getOptionValue(parseLeadingOptions(args, 'v'), 'v');
  return [name ? assign(shell, name, [deriveUnknown(args.join(' '))]) : shell];
}

export const BUILTINS = new Map<string, (args: string[], shell: Shell) => Shell[]>(
  Object.entries({
    ...{ cd, pushd, popd, unset, set, shift, printf, read, mapfile: read, readarray: read },
    getopts: (args: string[], shell: Shell) => read([...args.slice(1, 2), 'OPTARG', 'OPTIND'], shell),
    let: (args: string[], shell: Shell) => [invalidateArithmeticVariables(args.join(' '), shell)],
  }),
);

export const DECLARATIONS = new Set(['export', 'declare', 'typeset', 'local', 'readonly']);

/** Runs one of `DECLARATIONS`, whose arguments are assignments. */
export function declare(builtin: string, args: readonly TypedNode<'Word' | 'Assignment'>[], before: Shell): Shell {
  const parsed = parseLeadingOptions(
    expandWords(
      args.filter((arg) => arg.type === 'Word'),
      before,
    ),
  );
  const exports = builtin === 'export' || hasOption(parsed, 'x');
  const names: string[] = [];
  let shell = before;
  for (const operand of parsed.operands) {
    const [name = '', ...value] = operand.split('=');
    const previousValues = builtin === 'local' ? [] : getValues(shell, name);
    shell = assign(shell, name, value.length > 0 ? [value.join('=')] : previousValues, exports);
    names.push(name);
  }
  for (const assignment of args.filter((arg) => arg.type === 'Assignment')) {
    shell = applyAssignment(assignment, shell, exports, before);
    names.push(assignment.name);
  }
  // References, integers and case conversion change what is stored.
  if (hasOption(parsed, 'n', 'i', 'l', 'u', 'A')) shell = assignAll(shell, names, [UNKNOWN]);
  const isLocal = builtin !== 'export' && builtin !== 'readonly' && !hasOption(parsed, 'g');
  return isLocal ? { ...shell, locals: [...new Set([...shell.locals, ...names])] } : shell;
}
