import { execFileSync } from 'node:child_process';
import { appendFileSync, renameSync, rmSync, truncateSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { SessionFile } from '../../../src/features/watch/session-file.ts';
import { claudeLine as claude, piLine as pi } from '../../support/session-lines.mjs';
import { test } from '../../support/test.mjs';

async function openSessionFile(environment, ...lines) {
  const file = new SessionFile(join(environment.root, 'session.jsonl'));
  writeFileSync(file.path, lines.join(''));
  await file.poll();
  return file;
}

function appendAndRead(file, ...lines) {
  for (const line of lines) appendFileSync(file.path, line);
  return file.poll();
}

test.for([
  ['a prompt', [pi.header(), pi.prompt()], [], true],
  ['only a header', [pi.header(), pi.housekeeping()], [], false],
  ['one of two calls answered', [pi.prompt(), pi.calls(['a', 'b']), pi.result('a'), pi.housekeeping()], ['b'], true],
  ['an aborted reply', [pi.prompt(), pi.calls(['a'], '', 'aborted')], [], false],
  ['a call of a killed pi, then a prompt', [pi.calls(['a']), pi.prompt()], [], true],
  ['a call of an earlier reply', [pi.calls(['a']), pi.calls([], '', 'stop')], [], false],
  ['a result that quotes a call', [pi.calls(['a']), pi.result('a', pi.calls(['b']))], [], true],
  ['CRLF and blank lines', [pi.prompt(), pi.calls(['a']).replace('\n', '\r\n\r\n\n')], ['a'], false],
  ['lines of other shapes', [pi.calls(['a']), 'null\n[]\n{"type":"message","message":7}\n\xff\n'], ['a'], false],
  ['a reply over several lines', [claude.call('a', 'r'), claude.call('b', 'r'), claude.result('b')], ['a'], true],
  ['such a reply with no id', [claude.prompt(), claude.call('a'), claude.call('b'), claude.result('b')], ['a'], true],
  ['a meta line beside a call', [claude.call('a', 'r'), claude.prompt('x', { isMeta: true })], ['a'], false],
  ['an interruption', [claude.call('a', 'r'), claude.prompt('[Request interrupted by user]')], [], false],
  [
    'a finished turn',
    [claude.call('a', 'r'), claude.result('a'), claude.answer('s'), claude.housekeeping()],
    [],
    false,
  ],
])('SessionFile reports the turn state after %s', async ([, lines, calls, awaitsModel], { environment }) => {
  expect((await openSessionFile(environment, ...lines)).turn).toMatchObject({ calls, awaitsModel });
});

test('SessionFile counts only a complete new message as progress', async ({ environment }) => {
  const file = await openSessionFile(environment, pi.header(), pi.prompt());
  const reply = pi.calls(['a']);
  expect(await file.poll()).toBe(false);
  expect(await appendAndRead(file, pi.housekeeping())).toBe(false);
  expect(await appendAndRead(file, reply.slice(0, 40))).toBe(false);
  expect(await appendAndRead(file, reply.slice(40), pi.housekeeping())).toBe(true);
  expect(file.turn.calls).toEqual(['a']);
});

test('SessionFile reads a message that is appended to a truncated line', async ({ environment }) => {
  const file = await openSessionFile(environment, pi.prompt(), pi.result('x').slice(0, 50));
  expect(await appendAndRead(file, pi.calls(['a']))).toBe(true);
  expect(file.turn.calls).toEqual(['a']);
});

test('SessionFile reports no progress for a missing file and keeps the call of a deleted file', async ({
  environment,
}) => {
  const file = new SessionFile(join(environment.root, 'later.jsonl'));
  expect([await file.poll(), file.isUnwritten]).toEqual([false, true]);
  expect(await appendAndRead(file, pi.calls(['a']))).toBe(true);
  rmSync(file.path);
  expect([await file.poll(), file.isUnwritten, file.turn.calls]).toEqual([false, false, ['a']]);
});

test('SessionFile rereads a replaced file and does not count an identical copy as progress', async ({
  environment,
}) => {
  const lines = [pi.header(), pi.calls(['a'])];
  const file = await openSessionFile(environment, ...lines);
  writeFileSync(`${file.path}.new`, lines.join(''));
  renameSync(`${file.path}.new`, file.path);
  expect(await file.poll()).toBe(false);
  writeFileSync(file.path, pi.calls(['b']) + pi.housekeeping().repeat(20));
  expect([await file.poll(), file.turn.calls]).toEqual([true, ['b']]);
  writeFileSync(file.path, pi.prompt());
  expect([await file.poll(), file.turn.calls]).toEqual([true, []]);
});

test('SessionFile counts every write to an unknown format as progress and reports no turn', async ({ environment }) => {
  const file = await openSessionFile(environment, '{"type":"response_item"}\n');
  expect([await file.poll(), await appendAndRead(file, '{}\n'), file.turn]).toEqual([false, true, undefined]);
});

test('SessionFile does not block on a FIFO or a directory', async ({ environment }) => {
  execFileSync('mkfifo', [join(environment.root, 'fifo')]);
  for (const path of [join(environment.root, 'fifo'), environment.root]) {
    const file = new SessionFile(path);
    expect([await file.poll(), file.turn, file.isUnwritten]).toEqual([false, undefined, false]);
  }
});

test('SessionFile reads a 2 GB file from its end', async ({ environment }) => {
  const file = await openSessionFile(environment, pi.header());
  truncateSync(file.path, 2 ** 31 + 5);
  await appendAndRead(file, '\n');
  expect(file.turn).toBeUndefined();
  expect(await appendAndRead(file, pi.calls(['a']))).toBe(true);
  const fresh = new SessionFile(file.path);
  await fresh.poll();
  expect([file.turn.calls, fresh.turn.calls]).toEqual([['a'], ['a']]);
});

test('SessionFile parses a 100 MB line like a short one', async ({ environment }) => {
  const file = await openSessionFile(environment, pi.prompt(), pi.calls(['a', 'b'], 'x\\"\n'.repeat(100_000)));
  expect(file.turn.calls).toEqual(['a', 'b']);
  const [head, tail] = pi.result('a', 'TEXT').split('TEXT');
  expect(await appendAndRead(file, head, Buffer.alloc(100e6, 'x\\\\\\"'))).toBe(false);
  expect(await appendAndRead(file, tail)).toBe(true);
  expect(file.turn.calls).toEqual(['b']);
  expect(await appendAndRead(file, pi.housekeeping())).toBe(false);
});

test("SessionFile counts a subagent's message as progress", async ({ environment }) => {
  const file = await openSessionFile(environment, claude.call('task', 'r'));
  const subagent = join(environment.createDirectory('session/subagents'), 'agent-1.jsonl');
  const since = Date.now() - 10_000;
  writeFileSync(subagent, claude.prompt());
  utimesSync(subagent, 1, 1);
  expect(await file.subagentsProgressed(since)).toBe(false);
  appendFileSync(subagent, claude.answer('r'));
  expect(await file.subagentsProgressed(since)).toBe(true);
  appendFileSync(subagent, claude.housekeeping());
  expect(await file.subagentsProgressed(since)).toBe(false);
});

test('SessionFile reports the same turn for incremental and single reads', async ({ environment }) => {
  const id = fc.constantFrom('a', 'b', 'c');
  const text = fc.tuple(fc.constantFrom('é', '"', '\\'), fc.constantFrom(1, 127, 128, 33_000, 300_000));
  const long = text.map(([unit, times]) => unit.repeat(times));
  const line = fc.oneof(
    long.map(pi.prompt),
    fc.tuple(fc.uniqueArray(id), long).map((args) => pi.calls(...args)),
    fc.tuple(id, long).map((args) => pi.result(...args)),
    fc.constant(pi.housekeeping()),
  );
  const property = fc.property(
    fc.array(line, { maxLength: 6 }),
    fc.integer({ min: 1, max: 9 }),
    async (lines, chunkCount) => {
      let expected = [];
      for (const { message } of lines.map((text) => JSON.parse(text))) {
        if (message?.role === 'toolResult') expected = expected.filter((call) => call !== message.toolCallId);
        else if (message) expected = message.content.flatMap((block) => block.id ?? []);
      }
      const bytes = Buffer.from(lines.join(''));
      const incremental = await openSessionFile(environment, pi.header());
      const size = Math.ceil(bytes.length / chunkCount);
      for (let offset = 0; offset < bytes.length; offset += size)
        await appendAndRead(incremental, bytes.subarray(offset, offset + size));
      const fresh = new SessionFile(incremental.path);
      await fresh.poll();
      expect([incremental.turn.calls, fresh.turn.calls]).toEqual([expected, expected]);
    },
  );
  await fc.assert(property, { seed: 3, numRuns: 60 });
});
