// Nested owners, id reuse and concurrent owners.
import { test } from 'vitest';
import { ENDED, expectPlan } from '../support/plan-table.mjs';

const a = { pid: 10, ended: ENDED };
const withMarker = (marker) => ({ env: { marker } });
const wrappedBy = (pid) => ({ wrapper: { pid, start: pid, isSubreaper: true }, ancestors: [pid, 1] });

test('each kind of evidence is named in the decision', () =>
  expectPlan({
    owners: { a: { ...a, ...wrappedBy(9), aliases: ['s1'], controlGroup: { path: '/g', since: 10 } } },
    rows: [
      [8, 1, withMarker('a')],
      [9, 1, {}],
      [20, 1, { member: 'a' }, 'reap snapshot'],
      [21, 1, withMarker('a'), 'reap marker'],
      [22, 1, { env: { session: 's1' } }, 'reap marker'],
      [23, 9, {}, 'reap contained'],
      [24, 1, { controlGroup: { path: '/g' } }, 'reap contained'],
      [25, 21, {}, 'reap child'],
      [26, 1, {}],
    ],
  }));

test('a run and a session end with the worker that started them, and a registered worker does not', () =>
  expectPlan({
    owners: {
      a,
      run: { pid: 21, outer: ['a'], ...wrappedBy(20) },
      session: { pid: 30, outer: ['a'], role: 'session' },
      worker: { pid: 40, outer: ['a'] },
    },
    rows: [
      [20, 1, { member: 'a' }, 'reap snapshot'],
      [21, 20, {}, 'reap child'],
      [22, 20, withMarker('run'), 'reap contained'],
      [30, 1, { member: 'a' }, 'reap snapshot'],
      [31, 1, { member: 'session', ...withMarker('a') }, 'reap snapshot'],
      [40, 1, { member: 'a' }, 'spare live-owner'],
      [41, 40, withMarker('a')],
      [42, 1, { member: 'worker', ...withMarker('a') }],
    ],
  }));

test('a session below a live nested worker outlives the outer worker', () =>
  expectPlan({
    owners: { a, worker: { pid: 20, outer: ['a'] }, session: { pid: 30, outer: ['a', 'worker'], role: 'session' } },
    rows: [
      [20, 1, { member: 'a' }, 'spare live-owner'],
      [30, 20, { member: 'worker' }],
      [31, 30, withMarker('a')],
    ],
  }));

test('a session that was started through a multiplexer outlives the worker', () =>
  expectPlan({
    owners: {
      a,
      attached: { pid: 21, outer: ['a'], role: 'session', ancestors: [20, 1] },
      detached: { pid: 30, outer: ['a'], role: 'session', env: { multiplexer: 5 } },
    },
    rows: [
      [20, 1, { member: 'a', categories: ['multiplexer'] }, 'spare shared-service'],
      [21, 20, { member: 'a' }, 'spare live-owner'],
      [30, 1, withMarker('a'), 'spare live-owner'],
    ],
  }));

test("a nested owner's end reaps its own processes, whichever marker they carry, and none of the outer owner's", () =>
  expectPlan({
    owners: { inner: { pid: 20, ended: ENDED, outer: ['outer'], ancestors: [10, 1] }, outer: { pid: 10 } },
    rows: [
      [10, 1, {}],
      [21, 1, { member: 'inner', ...withMarker('outer') }, 'reap snapshot'],
      [22, 1, { member: 'outer', ...withMarker('inner') }, 'reap marker'],
      [23, 1, withMarker('outer')],
    ],
  }));

test('a worker inside a multiplexer has its leaks reaped', () =>
  expectPlan({
    owners: { a: { ...a, ancestors: [6, 5, 1], env: { multiplexer: 5 } } },
    rows: [
      [5, 1, { categories: ['multiplexer'] }],
      [6, 5, { categories: ['shell'], terminal: 7 }],
      [20, 1, { sid: 6, env: { marker: 'a', multiplexer: 5 } }, 'reap marker'],
    ],
  }));

test("a reused id belongs to the later owner from that owner's start on", () => {
  const owners = { first: { ...a, ids: ['w'] }, second: { pid: 30, ids: ['w'] } };
  expectPlan({
    owners,
    rows: [
      [20, 1, withMarker('w'), 'reap marker'],
      [30, 1, withMarker('w')],
      [31, 1, withMarker('w')],
    ],
  });
  expectPlan({
    owners: { second: { ...owners.second, ended: ENDED }, first: owners.first },
    rows: [
      [20, 1, withMarker('w')],
      [31, 1, withMarker('w'), 'reap marker'],
    ],
  });
});

test("an agent that the owner's parent has just started with the same id is spared until it can register", () =>
  expectPlan({
    owners: { w: { ...a, ancestors: [5, 1], ended: { reason: 'exited', at: 25 } } },
    scope: { successorSince: { anyProgram: 26, sameProgram: 26 } },
    rows: [
      [5, 1, {}],
      [20, 1, withMarker('w'), 'reap marker'],
      [30, 5, withMarker('w'), 'spare live-owner'],
      [31, 30, withMarker('w'), 'spare live-owner'],
    ],
  }));

test('a resumed session keeps the processes that carry its session id, also older ones', () =>
  expectPlan({
    owners: { first: { ...a, aliases: ['s'] }, resumed: { pid: 30, aliases: ['s'], role: 'session' } },
    rows: [
      [20, 1, { env: { session: 's' } }, 'spare live-owner'],
      [21, 1, { member: 'first' }, 'reap snapshot'],
      [31, 1, { env: { session: 's' } }],
    ],
  }));

test('a session that starts another under its own session id keeps the marker', () =>
  expectPlan({
    owners: { inner: { pid: 20, ended: ENDED, aliases: ['s'], outer: ['outer'] }, outer: { pid: 10, aliases: ['s'] } },
    rows: [
      [21, 1, { env: { session: 's' } }],
      [22, 1, { member: 'inner' }, 'reap snapshot'],
    ],
  }));

test("a marker from another instance is not the owner's, unless the id ends in the owner's pid", () =>
  expectPlan({
    owners: { a: { ...a, ids: ['a', 'a-10'] } },
    rows: [
      [20, 1, { env: { marker: 'a', instance: 5 } }],
      [21, 1, { env: { marker: 'a-10', instance: 5 } }, 'reap marker'],
    ],
  }));

test('a process that is also attributed to another live owner is spared', () =>
  expectPlan({
    owners: { a, b: { pid: 11 } },
    rows: [
      [11, 1, {}],
      [20, 1, { member: 'a', ...withMarker('b') }, 'spare live-owner'],
      [21, 1, { member: 'a', sid: 11 }, 'spare live-owner'],
      [22, 11, withMarker('a'), 'spare live-owner'],
      [23, 1, { member: 'a' }, 'reap snapshot'],
    ],
  }));

test("a live owner's detached processes can be named, and its attached ones cannot", () => {
  const rows = [
    [11, 1, {}, 'spare live-owner'],
    [20, 11, { member: 'b' }, 'spare live-owner'],
    [21, 1, { member: 'b' }, 'reap named'],
    [22, 21, { member: 'b' }, 'reap child'],
  ];
  const named = [11, 20, 21].map((pid) => ({ pid, start: pid }));
  expectPlan({ owners: { b: { pid: 11 } }, scope: { kind: 'processes', named }, rows });
});

test('an owner that sent a bye keeps its attached children while it shuts down', () =>
  expectPlan({
    owners: { a },
    scope: { shuttingDown: true },
    rows: [
      [10, 1, {}],
      [20, 10, { member: 'a' }, 'spare shutting-down'],
      [21, 1, { member: 'a' }, 'reap snapshot'],
    ],
  }));

test("a main's end reaps nothing unless the reap is explicit", () => {
  const owners = { a: { ...a, role: 'main' } };
  expectPlan({ owners, rows: [[20, 1, { member: 'a' }, 'spare main']] });
  expectPlan({ owners, scope: { explicit: true }, rows: [[20, 1, { member: 'a' }, 'reap snapshot']] });
});
