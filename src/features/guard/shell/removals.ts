// Parses git and Herdr arguments. An `undefined` field of a removal cannot be determined statically.
import { joinUnresolved } from './change-directory.ts';
import { getOptionValue, hasOption, parseLeadingOptions } from './options.ts';
import { deriveUnknown, getExportedValue, isKnown, isTainted, type Shell, UNKNOWN } from './state.ts';

export interface GitRemoval {
  by: 'git';
  /** Where git runs, after its `-C` options. */
  cwd: string | undefined;
  /** Set if the repository is not the one that contains `cwd`. */
  gitDir?: string;
  target: string | undefined;
}

export interface HerdrRemoval {
  by: 'herdr';
  workspace: string | undefined;
  /** The variables that select Herdr's server. Undefined if any value is unknown. */
  env: Record<string, string | undefined> | undefined;
}

export type Removal = GitRemoval | HerdrRemoval;

/** The removal assumed when tainted text is executed: any worktree may be its target. */
export const HIDDEN_REMOVAL: GitRemoval = { by: 'git', cwd: undefined, target: undefined };

export const HERDR_SERVER_VARIABLES = ['HERDR_SOCKET_PATH', 'HERDR_SESSION', 'XDG_CONFIG_HOME', 'HOME'];
const GIT_OPTIONS = 'C c git-dir work-tree namespace config-env super-prefix attr-source';

const knownOrUndefined = (text: string | undefined) => (text !== undefined && isKnown(text) ? text : undefined);
const hasHelpFlag = (args: string[]) => args.includes('-h') || args.includes('--help');

/** The arguments after `worktree remove`. An unknown word may expand to either subcommand word, or to more. */
function getRemoveArguments([group = '', action = '', ...rest]: string[]): string[] | undefined {
  if (group !== 'worktree' && (isKnown(group) || action !== 'remove')) return undefined;
  if (action === 'remove') return rest;
  return isKnown(action) ? undefined : [action, ...rest];
}

/** git takes one target, so beside a literal one an unknown word can only be an option. */
function parseGitTargets(args: string[]): (string | undefined)[] {
  const separatorIndex = args.includes('--') ? args.indexOf('--') : args.length;
  if (hasHelpFlag(args.slice(0, separatorIndex))) return [];
  const operands = args.filter((arg, index) => index > separatorIndex || !arg.startsWith('-'));
  const literal = operands.filter(isKnown);
  if (literal.length > 1) return [];
  return literal.length === 1 ? literal : operands.slice(0, 1).map(knownOrUndefined);
}

export function parseGitRemovals(args: string[], shell: Shell): GitRemoval[] {
  let { cwd } = shell;
  let gitDir = getExportedValue(shell, 'GIT_DIR');
  let words = args;
  for (;;) {
    const parsed = parseLeadingOptions(words, GIT_OPTIONS);
    if (hasOption(parsed, 'h', 'help', 'v', 'version')) return [];
    for (const { name, value = '' } of parsed.options) {
      if (name === 'C' && value !== '') cwd = joinUnresolved(cwd, value);
      if (name === 'c' && value.startsWith('alias.') && isTainted(deriveUnknown(value))) return [HIDDEN_REMOVAL];
    }
    gitDir = getOptionValue(parsed, 'git-dir') ?? gitDir;
    const [first = '', ...rest] = parsed.operands;
    if (isTainted(first)) return [HIDDEN_REMOVAL];
    if (!isKnown(first + (gitDir ?? ''))) cwd = UNKNOWN;
    const removeArguments = getRemoveArguments(parsed.operands);
    if (removeArguments) {
      return parseGitTargets(removeArguments).map((target) => ({
        by: 'git',
        cwd: knownOrUndefined(cwd),
        target,
        ...(gitDir && { gitDir }),
      }));
    }
    if (isKnown(first)) return [];
    // The unknown word may have been more of git's own options.
    words = rest;
  }
}

export function parseHerdrRemovals(args: string[], shell: Shell): Removal[] {
  const env = Object.fromEntries(HERDR_SERVER_VARIABLES.map((name) => [name, getExportedValue(shell, name)]));
  const words: string[] = [];
  let workspace: string | undefined;
  for (let index = 0; index < args.length; index++) {
    const [, option, attached] = /^--(session|workspace)(?:=(.*))?$/s.exec(args[index] ?? '') ?? [];
    const value = option ? (attached ?? args[++index]) : args[index];
    if (option === 'session') Object.assign(env, { HERDR_SESSION: value, HERDR_SOCKET_PATH: undefined });
    else if (option === 'workspace') workspace = value;
    else words.push(value ?? '');
  }
  if (isTainted(words[0] ?? '')) return [HIDDEN_REMOVAL];
  const rest = getRemoveArguments(words);
  if (!rest || hasHelpFlag(rest)) return [];
  workspace ??= rest.every(isKnown) ? getExportedValue(shell, 'HERDR_WORKSPACE_ID') : UNKNOWN;
  if (workspace === undefined) return [];
  return [
    { by: 'herdr', workspace: knownOrUndefined(workspace), env: isKnown(Object.values(env).join()) ? env : undefined },
  ];
}
