import { expect, test } from 'vitest';
import { plan } from '../../src/policy/plan.ts';
import {
  acceptFrom,
  connectAs,
  createFacts,
  ENDED,
  expectPlan,
  listenOn,
  readFrom,
  writeTo,
} from '../support/plan-table.mjs';

const owners = { a: { pid: 10, ended: ENDED } };
const ofA = { member: 'a' };
const kept = { ...ofA, env: { kept: true } };

test('the ancestors of a kept process are spared, and their other children are reaped', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, ofA, 'spare kept'],
      [21, 20, ofA, 'spare kept'],
      [22, 21, kept, 'spare kept'],
      [23, 20, ofA, 'reap snapshot'],
      [24, 21, {}, 'reap child'],
    ],
  }));

test('an owner that is being stopped is not spared for a kept descendant', () =>
  expectPlan({
    owners,
    scope: { includeOwner: true },
    rows: [
      [10, 1, {}, 'reap snapshot'],
      [20, 10, ofA, 'spare kept'],
      [21, 20, kept, 'spare kept'],
    ],
  }));

test('a shared service protects only a launcher above it, or the launcher of its process group', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, ofA, 'reap snapshot'],
      [21, 20, { ...ofA, categories: ['launcher'] }, 'spare shared-service'],
      [22, 21, { ...ofA, categories: ['service'] }, 'spare shared-service'],
      [30, 1, { ...ofA, categories: ['launcher'] }, 'spare shared-service'],
      [31, 1, { ...ofA, categories: ['service'], pgid: 30 }, 'spare shared-service'],
    ],
  }));

test('every stage after a spared process in a pipeline is spared, but not another writer to the same pipe', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, { ...kept, streams: [writeTo(1)] }, 'spare kept'],
      [21, 1, { ...ofA, streams: [readFrom(1), writeTo(2)] }, 'spare kept'],
      [22, 1, { ...ofA, streams: [readFrom(2)] }, 'spare kept'],
      [23, 1, { ...ofA, streams: [writeTo(1)] }, 'reap snapshot'],
    ],
  }));

test('the writer of the standard input of a kept process is spared', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, { ...ofA, streams: [writeTo(1)] }, 'spare kept'],
      [21, 1, { ...kept, streams: [readFrom(1)] }, 'spare kept'],
      [22, 1, { ...ofA, streams: [writeTo(1, 9)] }, 'reap snapshot'],
    ],
  }));

test('the servers behind a server that is in use are spared, with their workers and supervisors', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, { ...ofA, sockets: [listenOn(80), acceptFrom(80, 501), connectAs(502)] }, 'spare in-use'],
      [30, 1, ofA, 'spare in-use'],
      [31, 30, { ...ofA, sockets: [listenOn(5432)] }, 'spare in-use'],
      [32, 31, { ...ofA, sockets: [acceptFrom(5432, 502), connectAs(503)] }, 'spare in-use'],
      [40, 1, { ...ofA, sockets: [listenOn(6379), acceptFrom(6379, 503), acceptFrom(6379, 504)] }, 'spare in-use'],
      [50, 1, { ...ofA, sockets: [connectAs(504)] }, 'reap snapshot'],
    ],
  }));

test('two servers that use only each other are reaped', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, { ...ofA, sockets: [listenOn(80), acceptFrom(80, 501), connectAs(502)] }, 'reap snapshot'],
      [21, 1, { ...ofA, sockets: [listenOn(81), acceptFrom(81, 502), connectAs(501)] }, 'reap snapshot'],
    ],
  }));

const createScript = (script, ignoresInterrupt = false) => ({
  ...ofA,
  pgid: 20,
  categories: ['shell'],
  script,
  signals: { ignoresInterrupt },
});

test.each([
  ['ends by waiting for all of its background jobs', createScript({ endsWithWait: true }), true, 'spare kept'],
  ['waits for one job', createScript({ endsWithWait: true, waitsForOneJob: true }), true, 'reap snapshot'],
  ['has not reached its `wait`', createScript({ endsWithWait: true }), false, 'reap snapshot'],
  ['may not have reached its `wait`', createScript({ endsWithWait: true }, true), true, 'reap snapshot'],
  ['does not end with `wait`', createScript({}), true, 'reap snapshot'],
  ['cannot be read', createScript(undefined), true, 'reap snapshot'],
])('a script above a kept job and a younger leak that %s', (_, script, ignoresInterrupt, expected) =>
  expectPlan({
    owners,
    rows: [
      [19, 1, ofA, 'spare kept'],
      [20, 19, script, expected],
      [22, 20, { ...kept, pgid: 20 }, 'spare kept'],
      [23, 20, { ...ofA, pgid: 20, signals: { ignoresInterrupt } }, 'reap snapshot'],
    ],
  }),
);

test('a script whose youngest child is kept is spared, since an older leak is a background job', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, createScript({}), 'spare kept'],
      [21, 20, ofA, 'reap snapshot'],
      [22, 20, kept, 'spare kept'],
    ],
  }));

test.each([
  ["reads the kept process's output", { streams: [readFrom(1)] }],
  ["leads the terminal's session", { terminal: 7 }],
])("a script's foreground job is spared if the script's parent %s", (_, fields) =>
  expectPlan({
    owners,
    rows: [
      [19, 1, { ...ofA, ...fields }, 'spare kept'],
      [20, 19, createScript({}), 'spare kept'],
      [21, 20, { ...kept, streams: [writeTo(1)] }, 'spare kept'],
      [22, 20, ofA, 'spare kept'],
      [23, 22, ofA, 'spare kept'],
      [24, 19, ofA, 'reap snapshot'],
    ],
  }),
);

test('a script is stopped if the program that it waits for exits with a stopped script', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, createScript({}), 'reap snapshot'],
      [21, 20, ofA, 'spare kept'],
      [22, 21, createScript({}), 'reap snapshot'],
      [23, 22, kept, 'spare kept'],
      [24, 22, ofA, 'reap snapshot'],
    ],
  }));

test('a script whose other children are all spared is spared, and one above a stopped script is stopped', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, createScript({}), 'spare kept'],
      [21, 20, { ...kept, streams: [writeTo(1)] }, 'spare kept'],
      [22, 20, { ...ofA, streams: [readFrom(1)] }, 'spare kept'],
      [30, 1, createScript({ endsWithWait: true }), 'reap snapshot'],
      [31, 30, { ...createScript({}), signals: { ignoresInterrupt: true } }, 'reap snapshot'],
      [32, 31, kept, 'spare kept'],
      [33, 31, ofA, 'reap snapshot'],
    ],
  }));

test('a chain of 30,000 ancestors is spared without recursion, and its reasons stay short', () => {
  const rows = Array.from({ length: 30_000 }, (_, index) => [100 + index, index ? 99 + index : 1, ofA]);
  rows.at(-1)[2] = kept;
  const { facts, scope } = createFacts({ owners, rows });
  const decisions = plan(facts, scope);
  expect(decisions.filter(({ rule }) => rule === 'kept')).toHaveLength(30_000);
  expect(decisions[0].reason).toBe('is above x (101): started with GLEANER_KEEP');
});
