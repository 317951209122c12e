// Programs that run another command, and how to find that command in their arguments.
import { joinUnresolved } from './change-directory.ts';
import { getOptionValue, hasOption, type Options, parseLeadingOptions } from './options.ts';
import { assign, createShell, deriveUnknown, isKnown, type Shell, UNKNOWN } from './state.ts';

/** A program and its arguments, or a script, with its initial shell state. */
export type Launch = { shell: Shell } & ({ argv: string[] } | { script: string });
type Launcher = (args: string[], shell: Shell) => Launch[];

/** `valueOptions`: see `parseLeadingOptions`. `skippedOperandCount`: the operands before the command. */
const createPrefixLauncher =
  (valueOptions = '', skippedOperandCount = 0): Launcher =>
  (args, shell) => [{ shell, argv: parseLeadingOptions(args, valueOptions).operands.slice(skippedOperandCount) }];

function withEnvironment(parsed: Options, words: string[], parentShell: Shell): Launch {
  const directory = getOptionValue(parsed, 'chdir');
  let shell =
    directory === undefined ? parentShell : { ...parentShell, cwd: joinUnresolved(parentShell.cwd, directory) };
  const command = words.findIndex((word) => !/^(-$|\w+=)/.test(word));
  for (const word of words.slice(0, command)) {
    const [name = '', ...value] = word.split('=');
    shell = assign(shell, name, [value.join('=')], true);
  }
  return { shell, argv: command < 0 ? [] : words.slice(command) };
}

const env: Launcher = (args, parentShell) => {
  const parsed = parseLeadingOptions(args, 'u:unset C:chdir S:split-string a:argv0 P');
  const clears = hasOption(parsed, 'i', 'ignore-environment') || parsed.operands[0] === '-';
  let shell = clears ? createShell(parentShell.cwd, [], parentShell.input) : parentShell;
  for (const { name, value } of parsed.options) if (name === 'unset' && value) shell = assign(shell, value, []);
  const split = getOptionValue(parsed, 'split-string');
  if (split === undefined) return [withEnvironment(parsed, parsed.operands, shell)];
  const prepared = withEnvironment(parsed, [], shell).shell;
  return [{ shell: assign(prepared, '@', parsed.operands), script: `env ${split} "$@"` }];
};

const sudo: Launcher = (args, shell) => {
  const valueOptions =
    'u:user g:group h:host p:prompt C:close-from D:chdir R:chroot T:command-timeout U:other-user r t';
  const parsed = parseLeadingOptions(args, valueOptions);
  const start = hasOption(parsed, 'i', 'login') ? { ...shell, cwd: UNKNOWN } : shell;
  return [withEnvironment(parsed, parsed.operands, start)];
};

const posixShell: Launcher = (args, parentShell) => {
  const firstOperand = args.findIndex((arg, index) => !/^[-+]/.test(arg) && !/^[-+]\w*o$/i.test(args[index - 1] ?? ''));
  const dashed = args.map((arg, index) => (firstOperand < 0 || index < firstOperand ? arg.replace(/^\+/, '-') : arg));
  const parsed = parseLeadingOptions(dashed, 'o O rcfile init-file');
  const [first, ...rest] = parsed.operands;
  if (hasOption(parsed, 'n')) return [];
  const inherited = [...parentShell.variables].filter(([name, { exported }]) => exported && name !== 'IFS');
  const shell = { ...createShell(parentShell.cwd, inherited, parentShell.input), functions: parentShell.functions };
  if (hasOption(parsed, 'c')) {
    return [{ shell: assign(assign(shell, '0', rest.slice(0, 1)), '@', rest.slice(1)), script: first ?? '' }];
  }
  const readsInput = hasOption(parsed, 's') || first === undefined;
  const script = readsInput ? parentShell.input : getScriptText(first, parentShell);
  return [{ shell: assign({ ...shell, input: UNKNOWN }, '@', readsInput ? parsed.operands : rest), script }];
};

/** The text of a script file. Files on disk are not read. */
export function getScriptText(file: string, shell: Shell): string {
  if (file === '-' || file === '/dev/stdin') return shell.input;
  return isKnown(file) ? '' : deriveUnknown(file);
}

const su: Launcher = (args, shell) => {
  const optionIndex = args.findIndex((arg) => /^(-[a-z]*c|--command)$/.test(arg));
  return optionIndex < 0 ? [] : posixShell(['-c', args[optionIndex + 1] ?? ''], shell);
};

const flock: Launcher = (args, shell) => {
  const argv = parseLeadingOptions(args, 'w:timeout E:conflict-exit-code').operands.slice(1);
  return argv[0]?.startsWith('-') ? su(argv, shell) : [{ shell, argv }];
};

const xargs: Launcher = (args, shell) => {
  const valueOptions = 'I J a:arg-file d:delimiter E L n:max-args P:max-procs s:max-chars R S';
  const parsed = parseLeadingOptions(
    args.map((arg) => arg.replace(/^(-i|--replace)$/, '-I{}').replace(/^(-i(?=[{%@_])|--replace=)/, '-I')),
    valueOptions,
  );
  const item = deriveUnknown(shell.input);
  const placeholder = getOptionValue(parsed, 'I') ?? getOptionValue(parsed, 'J');
  const argv = placeholder
    ? parsed.operands.map((arg) => arg.replaceAll(placeholder, item))
    : [...parsed.operands, item];
  return parsed.operands.length > 0 ? [{ shell, argv }] : [];
};

const parallel: Launcher = (args, shell) => {
  const { operands } = parseLeadingOptions(args, 'j:jobs P n N a:arg-file d:delimiter');
  const [command = ''] = operands.join(' ').split(' :::');
  const filled = command.replace(/\{[\d./#]*\}/g, UNKNOWN);
  return [{ shell, script: filled === command ? `${command} ${UNKNOWN}` : filled }];
};

const find: Launcher = (args, shell) =>
  args.flatMap((action, index) => {
    if (!/^-(exec|ok)(dir)?$/.test(action)) return [];
    const words = args.slice(index + 1);
    const end = words.findIndex((word) => word === ';' || word === '+');
    const argv = words.slice(0, Math.max(end, 0)).map((word) => word.replaceAll('{}', UNKNOWN));
    return [{ shell: action.endsWith('dir') ? { ...shell, cwd: UNKNOWN } : shell, argv }];
  });

const launchAfterSeparator: Launcher = (args, shell) =>
  args.includes('--') ? [{ shell, argv: args.slice(args.indexOf('--') + 1) }] : [];

const createEntries = (names: string, launcher: Launcher) => names.split(' ').map((name) => [name, launcher] as const);

export const LAUNCHERS = new Map<string, Launcher>([
  ...Object.entries({ env, su, flock, xargs, parallel, find }),
  ...createEntries('bash sh dash ash zsh ksh', posixShell),
  ...createEntries('sudo doas', sudo),
  ...createEntries('nohup setsid chronic unbuffer busybox xcrun noglob', createPrefixLauncher()),
  ...createEntries('timeout gtimeout', createPrefixLauncher('k:kill-after s:signal', 1)),
  ...createEntries('taskset chrt', createPrefixLauncher('', 1)),
  ...createEntries('gleaner mise', launchAfterSeparator),
  ['exec', createPrefixLauncher('a')],
  ['nice', createPrefixLauncher('n:adjustment')],
  ['ionice', createPrefixLauncher('c:class n:classdata')],
  ['stdbuf', createPrefixLauncher('i:input o:output e:error')],
  ['time', createPrefixLauncher('f:format o:output')],
  ['caffeinate', createPrefixLauncher('t w')],
  ['direnv', createPrefixLauncher('', 2)],
  ['watch', (args, shell) => posixShell(['-c', parseLeadingOptions(args, 'n:interval').operands.join(' ')], shell)],
]);

/** A program whose name is not known may be a shell, or a prefix such as `$SUDO`. */
export const unknownLauncher: Launcher = (args, shell) => [
  ...(/^-\w*c$/.test(args[0] ?? '') ? posixShell(args, shell) : []),
  ...createPrefixLauncher()(args, shell),
];
