// Reads what a shell's script can do when its children exit or its traps run.
import { lstat, readFile, stat } from 'node:fs/promises';
import { withTimeout } from '../common/async.ts';
import type { ScriptFacts } from '../policy/facts.ts';
import { valueOrUndefined } from '../policy/tree.ts';
import { createMatcher, type Matcher, readDetails } from '../process/details.ts';
import type { Identity, Result } from '../process/types.ts';

const COMMAND_START = '(^|[ \t\n;&|({"\'])';
/** Each is valid as a POSIX and as a JavaScript regular expression. */
const PATTERNS = {
  isInline: '^[^ ]+( -[-a-z]+)* -[a-z]*c ',
  runsHiddenText: `${COMMAND_START}(source|eval|\\.) `,
  hasQuotedTrap: `${COMMAND_START}trap +["']`,
  mentionsKill: 'kill',
  signalsGroup: 'kill[^;&|\n]* ("?-"?[$]|0($|[^0-9]))',
  namesSignal: 'kill +-[^-0T]',
  waitsForOneJob: `${COMMAND_START}wait +[-$"%0-9]`,
  endsWithWait: '[&;\n][ \t\n]*wait[ \t\n;]*$',
};
/** On Linux, these shells keep their script open on these descriptors. */
const BASH_SCRIPT_FD = 255;
const DASH_SCRIPT_FD = 10;
const MAX_SCRIPT_BYTES = 2 ** 18;
const READ_TIMEOUT_MS = 500;

let matcher: Matcher | undefined;

async function readScriptFile({ pid }: Identity, fds: readonly number[]): Promise<string | undefined> {
  for (const fd of fds) {
    const path = `/proc/${pid}/fd/${fd}`;
    const link = await lstat(path).catch(() => undefined);
    // A writable descriptor is an output that the shell saved for a redirection.
    if (!link || link.mode & 0o200) continue;
    const stats = await stat(path);
    return stats.isFile() && stats.size <= MAX_SCRIPT_BYTES ? readFile(path, 'latin1') : undefined;
  }
  return undefined;
}

function toScriptFacts(matches: (name: keyof typeof PATTERNS) => boolean): ScriptFacts {
  // A sourced file or an evaluated string could set the trap, or define its function.
  const mayHideTrap = matches('runsHiddenText') && !matches('hasQuotedTrap');
  return {
    mayKill: matches('mentionsKill') || matches('runsHiddenText'),
    signalsGroup: matches('signalsGroup') || mayHideTrap,
    namesSignal: matches('namesSignal') || mayHideTrap,
    waitsForOneJob: matches('waitsForOneJob'),
    endsWithWait: matches('endsWithWait'),
  };
}

/** A script is the argument of `-c`, which is matched inside the addon, or a file. */
export async function readScripts(shells: readonly Identity[]): Promise<Result<ScriptFacts>[]> {
  matcher ??= createMatcher({ patterns: Object.values(PATTERNS) });
  const commandLines = await readDetails('arguments', shells, matcher);
  return Promise.all(
    shells.map(async (shell, index): Promise<Result<ScriptFacts>> => {
      const matchedNames = valueOrUndefined(commandLines[index])?.matches.map((match) => Object.keys(PATTERNS)[match]);
      const isInline = matchedNames?.includes('isInline');
      // `bash -c ./script` runs a file without `#!` itself, under the same command line.
      const fds = isInline ? [BASH_SCRIPT_FD] : [BASH_SCRIPT_FD, DASH_SCRIPT_FD];
      const text = await withTimeout(
        READ_TIMEOUT_MS,
        readScriptFile(shell, fds).catch(() => undefined),
      );
      if (text) return toScriptFacts((name) => new RegExp(PATTERNS[name]).test(text));
      if (isInline) return toScriptFacts((name) => matchedNames?.includes(name) === true);
      return { fault: 'hidden', code: 'ENOENT' };
    }),
  );
}
