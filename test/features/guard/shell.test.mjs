// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these strings are shell
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import * as fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { mayRemoveWorktree } from '../../../src/features/guard/prefilter.ts';
import { analyseCommandLine } from '../../../src/features/guard/shell/analyse.ts';

const home = realpathSync(mkdtempSync(join(tmpdir(), 'gl-')));
mkdirSync(join(home, 'a/b'), { recursive: true });
afterAll(() => rmSync(home, { recursive: true }));

const analyseTestLine = (line, env = {}) =>
  analyseCommandLine(line, home, { HOME: home, ...env }, performance.now() + 20_000);
/** Formats each removal in `line` as `DIRECTORY:TARGET`, with `?` for an unknown value. */
const formatRemovals = (line) =>
  analyseTestLine(line)
    .removals.map(({ cwd, target = '?' }) => `${cwd ? relative(home, cwd) : '?'}:${target.replace(home, '~')}`)
    .sort()
    .join(' ');

test.each([
  ['git worktree remove x', ':x'],
  ['git worktree remove x --force', ':x'],
  ['git worktree remove -- -x', ':-x'],
  ['git worktree remove $FORCE x', ':x'],
  ['/usr/bin/git -C a -c k=v -C b --no-pager worktree remove x', 'a/b:x'],
  ['cd a; git worktree remove x', 'a:x'],
  ['cd missing; git worktree remove x', ':x'],
  ['cd missing/../a || git worktree remove x', ':x'],
  ['mkdir new && cd new && git worktree remove x', 'new:x'],
  ['cd a || exit 1\ngit worktree remove x', 'a:x'],
  ['make && cd a; git worktree remove x', ':x a:x'],
  ['(cd a); cd a | cat; cd a & git worktree remove x', ':x'],
  ['pushd a; pushd b; popd; git worktree remove x', 'a:x'],
  ['cd a/b; cd ..; cd -; git worktree remove x', 'a/b:x'],
  ['CDPATH=a; cd b; git worktree remove x', 'a/b:x'],
  ['git worktree remove ~/x; git worktree remove "~/y"', ':~/x :~/y'],
  ['W=x; W=y git worktree remove $W', ':x'],
  ['W=x; git worktree remove "${W:?}"', ':x'],
  ['W=x; bash -c \'git worktree remove "$W"\'', ':?'],
  ['W=x bash -lc \'git worktree remove "$W"\'', ':x'],
  ['sh +x -c \'git worktree remove "$1"\' sh x', ':x'],
  ['for w in x{1,2} "y z"; do git worktree remove "$w"; done', ':x1 :x2 :y z'],
  ['rm() { local w=$1; git worktree remove "$w"; }; rm x; rm y', ':x :y'],
  ['git() { command git -C a "$@"; }; git worktree remove x', 'a:x'],
  ['C="git worktree remove"; $C x', ':x'],
  ['a=work b=tree; git $a$b remove x', ':x'],
  ['git {worktree,remove} x', ':x'],
  ['sudo -u git -E A=b git worktree remove x', ':x'],
  ['sudo --chdir=a -- git worktree remove x', 'a:x'],
  ['env -i -S "git worktree" remove x', ':x'],
  ['timeout --signal KILL 5 nice -10 exec git worktree remove x', ':x'],
  ['flock -w 1 lock git -c k=v worktree remove x; flock lock -c "git worktree remove y"', ':x :y'],
  ['gleaner run --grace 1s -- git worktree remove x', ':x'],
  ['$SUDO git worktree remove x; "$GIT" worktree remove y; "$SHELL" -c "git worktree remove z"', ':x :y :z'],
  ["bash <<'END'\ncd a\ngit worktree remove x\nEND", 'a:x'],
  ['cat <<END\n$(git worktree remove x)\nEND', ':x'],
  ['echo "${A:-$(git worktree remove x)}" $(( $(git worktree remove y) )) > "$(git worktree remove z)"', ':x :y :z'],
  ['git status\r\ngit worktree remove x', ':x'],
  ['git worktree remove "$(pwd)"', ':?'],
  ['git worktree remove "$ELSEWHERE"', ':?'],
  ['git worktree remove ../wt-*', ':?'],
  ['git worktree "$ACTION" x', ':x'],
  ['ls | xargs -n1 git worktree remove', ':?'],
  ['ls | xargs -i git -C a worktree remove {}', 'a:?'],
  ['find . -name "wt*" -exec git worktree remove {} \\;', ':?'],
  ['parallel -j2 git worktree remove ::: x y', ':?'],
  ['cd "$THERE" && git worktree remove x', '?:x'],
  ['git $OPTIONS worktree remove x', '?:x'],
  ['echo "git worktree remove x" | sh', '?:?'],
  ['ls | sed "s/^/git worktree remove /" | while read -r c; do eval "$c"; done', '?:?'],
  ['source <(echo git worktree remove x)', '?:?'],
  ['git -c alias.rm="worktree remove" rm x', '?:?'],
])('the shell analysis of %j finds %j', (line, expected) => {
  expect(formatRemovals(line)).toBe(expected);
});

test.each([
  'echo git worktree remove x',
  'git commit -m "git worktree remove x"',
  'git commit -m "$(cat <<\'END\'\nGuard `git worktree remove`\nEND\n)"',
  'git log --grep worktree remove',
  'git worktree list # git worktree remove x',
  'git worktree add remove',
  'git help worktree remove',
  'git worktree remove --help x',
  'git worktree remove',
  'git worktree remove x y',
  'git -C missing worktree remove x',
  'cd missing && git worktree remove x',
  'grep -r "git worktree remove" . | head',
  'sudo echo git worktree remove x',
  'bash -c "echo git worktree remove x"',
  'bash -n -c "git worktree remove x"',
  'eval "$(ssh-agent)"; source env.sh; "$PYTHON" x.py; echo "git worktree remove x"',
  'ssh host git worktree remove x',
  'herdr worktree remove',
])('the shell analysis of %j finds no removal', (line) => {
  expect(analyseTestLine(line).removals).toEqual([]);
});

test('the shell analysis tracks the git directory separately from the working directory', () => {
  for (const prefix of ['git --git-dir=a', 'git --git-dir a', 'GIT_DIR=a git', 'export GIT_DIR=a; git']) {
    expect(analyseTestLine(`${prefix} worktree remove x`).removals).toEqual([
      { by: 'git', cwd: home, gitDir: 'a', target: 'x' },
    ]);
  }
  expect(analyseTestLine('env -u GIT_DIR git worktree remove x', { GIT_DIR: 'a' }).removals[0].gitDir).toBeUndefined();
});

test.each([
  ['herdr worktree remove --workspace w1 --force --workspace w2', 'w2', undefined],
  ['herdr --session s worktree remove --workspace w2', 'w2', 's'],
  ['HERDR_SESSION=s herdr worktree remove --workspace "$HERDR_WORKSPACE_ID"', 'w9', 's'],
  ['herdr worktree remove --json', 'w9', undefined],
  ['herdr worktree remove --workspace "$(cat id)"', undefined, undefined],
])('the shell analysis of %j finds the Herdr workspace and session', (line, workspace, session) => {
  const [removal, ...others] = analyseTestLine(line, { HERDR_WORKSPACE_ID: 'w9' }).removals;
  expect([removal.workspace, removal.env.HERDR_SESSION, others]).toEqual([workspace, session, []]);
});

test.each([
  ['git worktree remove "x', /does not parse \(unterminated double quote\)/],
  ['if true; then git worktree remove x', /does not parse/],
  ["bash -c 'git worktree remove \"x'", /does not parse/],
  ['f() { f; }; f; git worktree remove x', /nested too deeply/],
  [`git worktree remove x # ${'x'.repeat(300_000)}`, /longer than 256 KiB/],
  [`a=${'x'.repeat(9000)}; git worktree remove ${'$a'.repeat(9000)}`, /more than 1 MiB/],
])('the shell analysis rejects unanalysable line %#', (line, reason) => {
  expect(() => analyseTestLine(line)).toThrow(reason);
});

test('the shell analysis aborts exponential expansion at the deadline', () => {
  const line = `${'for i in {1,2,3,4,5,6,7,8,9}; do '.repeat(12)} git worktree remove x ${'; done'.repeat(12)}`;
  expect(() => analyseCommandLine(line, home, {}, performance.now() + 50)).toThrow(/too long to follow/);
});

test('the shell analysis accepts an unparsable line that mentions no removal', () => {
  expect(analyseTestLine('echo "unfinished').removals).toEqual([]);
});

test('the shell analysis of random tokens returns a result or throws a GleanerError', async () => {
  const tokens = 'git worktree remove x $( ) ` " \' { } ; && | <<E \n E $a ${a[ for in do done cd eval -c sh \\ (( =';
  const tokenSequences = fc.array(fc.constantFrom(...tokens.split(' '), ' ', ' ', ' '), { maxLength: 30 });
  const checkTokens = (words) => {
    try {
      expect(analyseTestLine(`git worktree remove y; ${words.join('')}`).removals[0].target).toBe('y');
    } catch (error) {
      if (error.name !== 'GleanerError') throw error;
    }
  };
  await fc.assert(fc.property(tokenSequences, checkTokens), { seed: 1, numRuns: 2000 });
});

test.each([
  'ls -la && npm test',
  'git commit -m "$(cat message)" && echo "$HOME"',
  'git worktree list --porcelain',
  'git remote remove origin',
  "sed 's/\\(a\\)/\\1/' $file",
])('the prefilter skips the analysis of %j', (line) => {
  expect(mayRemoveWorktree(line)).toBe(false);
});
