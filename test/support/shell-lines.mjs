// Generates shell lines around `git worktree remove`. Every loop in them is bounded.
// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these strings are shell
import * as fc from 'fast-check';

export const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const doubleQuote = (text) => `"${text.replace(/["\\$`]/g, '\\$&')}"`;
const { constantFrom } = fc;
const joinWords = (...parts) => fc.tuple(...parts).map((words) => words.filter(Boolean).join(' '));

const createSpellings = (word) =>
  fc
    .tuple(fc.integer({ min: 1, max: word.length - 1 }), fc.nat(9))
    .map(([cut, style]) => [word.slice(0, cut), word.slice(cut), style])
    .map(
      ([head, tail, style]) =>
        [
          `${head}""${tail}`,
          `'${head}'"${tail}"`,
          `${head}\\${tail}`,
          `${head}\\\n${tail}`,
          `${head}$'\\x${tail.charCodeAt(0).toString(16)}'${tail.slice(1)}`,
          `${head}\${EMPTY}${tail}`,
        ][style] ?? word,
    );

const DIRECTORIES = ['a', 'a/b', '..', '"s p"', 'link', 'link/..', '~', '~/a', 'missing', '"$D"', '"$HOME/a"'];
const TARGETS = ['one', '../two', '"s p"', 's\\ p', '~/x', '"$W"', '$W', '${W}/x', '"$PWD/y"', '"${L[1]}"'];
const DYNAMIC_TARGETS = ['"$(echo one)"', '`echo two`', 'a*', '${W%e}', '$((N + 1))', '"$1"'];
const LAUNCHERS = [
  ...['env', 'env -u X A=b', 'env -C a', 'command', 'command --', 'timeout 20', 'timeout -k 1 -s TERM 20'],
  ...['nice', 'nice -n 1', 'nohup', 'stdbuf -oL', 'env nice timeout 20', 'A=b', 'W=prefix', '>/dev/null', 'time'],
];
const CHANGES = [
  ...['W=one', 'W=two', 'W+=x', 'export W=three', 'declare W=$D', 'W="s p"', 'unset W', 'D=a/b', 'D=..', 'L=(p q)'],
  ...['L+=(r)', 'true', 'false', 'test -d b'],
];
const DYNAMIC_CHANGES = [
  ...['W=$(echo four)', 'read W <<<five', 'printf -v W six', 'N=1; W=w$N; ((N++)); W=w$N', 'cd "$(echo a)"'],
  ...['set -- x y', 'shift', 'cd -', 'pushd +1', 'IFS=n', 'unset W; : ${W:=seven}', 'mkdir -p made && cd made'],
];
const MENTIONS = [
  'echo git worktree remove no',
  'git commit -m "git worktree remove no"',
  ': # git worktree remove no\n:',
  "{ cat <<'END'\n$(git worktree remove no)\nEND\n}",
  '{ cat <<END\ngit worktree remove no\nEND\n}',
  "M='git worktree remove no'",
  'command -v git worktree remove no',
  'unused() { git worktree remove no; }',
];

const TEMPLATES = [
  (a, b) => `${a}; ${b}`,
  (a, b) => `${a}\n${b}`,
  (a, b) => `${a} && ${b}`,
  (a, b) => `${a} || ${b}`,
  (a, b) => `{ ${a}; } | { ${b}; }`,
  (a, b) => `( ${a} ); ${b}`,
  (a, b) => `{ ${a}; } & wait; ${b}`,
  (a, b) => `! { ${a}; } && ${b}`,
  (a, b) => `{ ${a}; } 2>/dev/null; ${b}`,
  (a, b, c) => `if ${a}; then ${b}; else ${c}; fi`,
  (a, b, c) => `if ${a}; then :; elif ${b}; then ${c}; fi`,
  (a, b, c) => `case x in x) ${a} ;& y) ${b} ;; esac; ${c}`,
  (a, b) => `for W in one two; do ${a}; done; ${b}`,
  (a, b, c) => `for W in "\${L[@]}" z; do ${a} && break; ${b}; done; ${c}`,
  (a, b) => `: "$( ${a} )"; ${b}`,
  (a, b) => `V=$( ${a} ); ${b}`,
  (a, b) => `cat <( ${a} ); ${b}`,
  (a, b) => `[[ -n $( ${a} ) ]] || ${b}`,
  (a, b) => `: \`${a.replace(/[\\`$]/g, '\\$&')}\`; ${b}`,
  (a, b) => `eval ${quote(a)}; ${b}`,
  (a, b) => `eval ${doubleQuote(a)}; ${b}`,
  (a, b, c) => `f${a.length}() { local W=inner; ${a}; }; ${b}; f${a.length} arg; ${c}`,
  (a, b) => `( ${a} || exit; ${b} )`,
];
const DYNAMIC_TEMPLATES = [
  (a, b) => `bash -c ${quote(a)} name arg; ${b}`,
  (a, b) => `bash -eo pipefail -c ${doubleQuote(a)}; ${b}`,
  (a, b) => `bash <<<${quote(a)}; ${b}`,
  (a, b) => `( trap ${quote(a)} EXIT; ${b} )`,
  (a, b) => `C=${quote(a)}; eval "$C"; ${b}`,
  (a, b) => `while read -r W; do ${a}; done <<<$'one\\ntwo'; ${b}`,
  (a, b) => `for ((i${a.length} = 0; i${a.length} < 5; i${a.length}++)); do ${a}; done; ${b}`,
  (a, b) => `echo ${quote(a)} | bash; ${b}`,
  (a, b) => `bash -c "$(echo ${quote(a)})"; ${b}`,
];

/** `dynamic`: include parts that are known only at run time. `removes`: false for lines that only mention a removal. */
export function createCommandLineArbitrary({ dynamic = false, removes = true } = {}) {
  const chooseFrom = (staticValues, dynamicValues) => constantFrom(...staticValues, ...(dynamic ? dynamicValues : []));
  const git = fc.oneof(createSpellings('git'), constantFrom('"$HOME/bin/git"', '~/bin/git'));
  const gitOptions = fc.array(
    fc.oneof(constantFrom('-c a.b=c', '--no-pager'), joinWords(constantFrom('-C'), constantFrom(...DIRECTORIES))),
    {
      maxLength: 2,
    },
  );
  const start = joinWords(
    fc.option(constantFrom(...LAUNCHERS), { freq: 2 }),
    git,
    gitOptions.map((options) => options.join(' ')),
    createSpellings('worktree'),
    createSpellings('remove'),
    constantFrom('', '', '--force', '-f -f', '--', '2>&1'),
  );
  const removal = joinWords(start, chooseFrom(TARGETS, DYNAMIC_TARGETS));
  const viaXargs = constantFrom('xargs git worktree remove', 'xargs -I% sh -c "git worktree remove %"').map(
    (x) => `echo one | ${x}`,
  );
  const changeDirectory = fc.oneof(
    joinWords(constantFrom('cd', 'cd -P', 'pushd', 'builtin cd'), constantFrom(...DIRECTORIES)),
    constantFrom('popd', 'cd'),
  );
  const simple = fc.oneof(
    { arbitrary: removes ? removal : constantFrom(...MENTIONS), weight: 8 },
    { arbitrary: changeDirectory, weight: 4 },
    { arbitrary: chooseFrom(CHANGES, DYNAMIC_CHANGES), weight: 4 },
    { arbitrary: dynamic ? viaXargs : constantFrom(...MENTIONS), weight: 1 },
  );
  const wrapInTemplate = (inner) =>
    fc
      .tuple(chooseFrom(TEMPLATES, DYNAMIC_TEMPLATES), inner, inner, inner)
      .map(([template, ...parts]) => template(...parts));
  const shallow = fc.oneof(simple, wrapInTemplate(simple));
  return wrapInTemplate(dynamic ? fc.oneof(shallow, wrapInTemplate(shallow)) : shallow).map(
    (line) => `export EMPTY= W=one D=a; L=(m n); ${line}`,
  );
}
