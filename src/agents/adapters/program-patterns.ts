// Building blocks of the program table in policy/programs.ts, shared with the agent adapters.

/** Matches a process if every field that is set matches. */
export interface ProgramMatcher {
  /** Space-separated executable names, without a version or `.exe`. A trailing `*` matches any suffix. */
  programs?: string;
  /** A POSIX extended regular expression over the arguments, joined by spaces. */
  commandLine?: string;
  /** Tested against the executable's path. */
  path?: RegExp;
}

export const INTERPRETERS = 'node nodejs bun deno python sh dash bash';

/** A `commandLine` pattern that matches `names` (a regex alternation) as the program or as an interpreter's script. */
export const createScriptPattern = (names: string): string =>
  `^([^ ]+ (-[^ ]* )*)?([^ ]*/)?(${names})(\\.[cm]?js)?( |$)`;
