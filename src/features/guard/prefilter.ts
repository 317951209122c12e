// Runs before every shell line of every agent, so it imports nothing.

/** A letter written as a number, as in `$'\x77'`. */
const ENCODED_LETTER = /\\(?:x[67]|[uU]0|1[4-7][0-7])/;
const COMPUTED_ACTION = /worktree["']?\s+"?[$`]/;

/** Whether `word` is in `commandLine`, whole or in fragments that quotes, variables or braces could join. */
function canFormWord(commandLine: string, word: string): boolean {
  if (commandLine.includes(word)) return true;
  const reached = [0];
  for (const start of reached) {
    for (let end = start + 1; end <= word.length; end++) {
      if (!reached.includes(end) && hasFragment(commandLine, word.slice(start, end))) reached.push(end);
    }
  }
  return reached.includes(word.length);
}

function hasFragment(commandLine: string, fragment: string): boolean {
  const isLetter = (index: number) => commandLine.charAt(index) >= 'a' && commandLine.charAt(index) <= 'z';
  for (let offset = commandLine.indexOf(fragment); offset >= 0; offset = commandLine.indexOf(fragment, offset + 1)) {
    // The letter of an escape such as `\t` is not part of the following fragment.
    if ((!isLetter(offset - 1) || commandLine[offset - 2] === '\\') && !isLetter(offset + fragment.length)) return true;
  }
  return false;
}

/** False only for a shell line that the guard would pass without looking at any worktree. */
export function mayRemoveWorktree(commandLine: string): boolean {
  if (commandLine.includes('$') && ENCODED_LETTER.test(commandLine)) return true;
  return (
    canFormWord(commandLine, 'worktree') && (canFormWord(commandLine, 'remove') || COMPUTED_ACTION.test(commandLine))
  );
}
