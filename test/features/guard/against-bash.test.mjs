// Runs generated command lines in bash with a stub git. The analysis must detect every removal that bash executes.
import { copyFileSync, existsSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { analyseCommandLine } from '../../../src/features/guard/shell/analyse.ts';
import { getFixturePath } from '../../support/fixtures.mjs';
import { createCommandLineArbitrary, quote } from '../../support/shell-lines.mjs';
import { requireCapability, test } from '../../support/test.mjs';

const seed = Number(process.env.GUARD_SEED ?? 1);
const numRuns = Number(process.env.GUARD_LINES ?? 200);

/** Returns, for each generated line, the removals that the analysis detected and those that bash executed. */
async function compareWithBash({ environment, skip }, generatorOptions) {
  requireCapability({ skip }, process.platform === 'linux', 'bash 4 and GNU coreutils');
  // Deep enough that no generated `cd ..` leaves the test root.
  const home = environment.createDirectory(...'0123456789abcdefghij');
  for (const directory of ['a/b', 'a/a', 's p', 'bin'])
    environment.createDirectory(...'0123456789abcdefghij', directory);
  symlinkSync('a/b', join(home, 'link'));
  copyFileSync(getFixturePath('recording-git.sh'), join(home, 'bin/git'));
  const recordPath = join(environment.root, 'record');
  const env = { HOME: home, PATH: `${home}/bin:${environment.env.PATH}`, RECORD: recordPath };
  const lines = await fc.sample(createCommandLineArbitrary(generatorOptions), { seed, numRuns });
  const found = lines.map((line) => {
    try {
      return analyseCommandLine(line, home, env, Number.POSITIVE_INFINITY).removals;
    } catch (error) {
      throw new Error(`${error.message}: ${line}`);
    }
  });

  writeFileSync(recordPath, '');
  const script = lines.map((line, index) => `CASE=${index} bash -c ${quote(line)} </dev/null`).join('\n');
  await environment.run('bash', [], { input: script, cwd: home, env, stdio: ['pipe', 'ignore', 'ignore'] });
  const rows = readFileSync(recordPath, 'utf8').split('\n');
  return lines.map((line, index) => ({
    line,
    found: found[index].map(({ cwd, target }) => [cwd && existsSync(cwd) ? realpathSync.native(cwd) : cwd, target]),
    removed: rows.filter((row) => row.startsWith(`${index}\t`)).map((row) => row.split('\t').slice(1)),
  }));
}

const createExactMatcher = (actual) => (part, index) => part === actual[index];
const createLenientMatcher = (actual) => (part, index) => part === undefined || part === actual[index];
const listMissed = (results, createMatcher) =>
  results.filter(
    ({ found, removed }) => !removed.every((actual) => found.some((detected) => detected.every(createMatcher(actual)))),
  );

test('the shell analysis reports every removal that bash executes, exactly or as unknown', async ({
  environment,
  skip,
}) => {
  const results = await compareWithBash({ environment, skip }, { dynamic: true });
  expect(results.filter(({ removed }) => removed.length > 0).length).toBeGreaterThan(numRuns / 2);
  expect(listMissed(results, createLenientMatcher)).toEqual([]);
});

test('the shell analysis resolves the target of a literal removal', async ({ environment, skip }) => {
  const results = await compareWithBash({ environment, skip }, {});
  expect(results.filter(({ removed }) => removed.length > 0).length).toBeGreaterThan(numRuns / 2);
  expect(listMissed(results, createLenientMatcher)).toEqual([]);
  // Nested loops can exceed the analysis's limit on execution paths.
  expect(listMissed(results, createExactMatcher).length).toBeLessThanOrEqual(numRuns / 100);
});

test('the shell analysis finds no removal in a line that only mentions one', async ({ environment, skip }) => {
  const results = await compareWithBash({ environment, skip }, { removes: false });
  expect(results.filter(({ found, removed }) => found.length + removed.length > 0)).toEqual([]);
});
