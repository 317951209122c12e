import { test } from 'vitest';
import {
  acceptFrom,
  connectAs,
  ENDED,
  expectPlan,
  FAILED,
  HIDDEN,
  listenOn,
  readFrom,
  toKey,
} from '../support/plan-table.mjs';

const owners = { a: { pid: 10, ended: ENDED }, b: { pid: 11 } };
const MEMBER_OF_A = { member: 'a' };
const LEAK = [99, 1, MEMBER_OF_A, 'reap snapshot'];

test("another user's process, the caller and a subreaper are protected, but not their children", () =>
  expectPlan({
    owners,
    facts: { selfAndCallerAncestors: new Map([[toKey(22), 'the caller']]), subreapers: new Set([toKey(5)]) },
    rows: [
      [5, 1, {}],
      [20, 1, { ...MEMBER_OF_A, uid: 0 }, 'spare protected'],
      [21, 20, MEMBER_OF_A, 'reap snapshot'],
      [22, 1, MEMBER_OF_A, 'spare protected'],
      [23, 22, MEMBER_OF_A, 'reap snapshot'],
    ],
  }));

test("a live pane's shell and foreground are protected", () =>
  expectPlan({
    owners,
    facts: { panes: [{ paneId: 'p1', digest: 1, shellPid: 20, foregroundPids: [21] }] },
    rows: [
      [20, 1, MEMBER_OF_A, 'spare protected'],
      [21, 20, MEMBER_OF_A, 'spare protected'],
      [22, 20, MEMBER_OF_A, 'reap snapshot'],
    ],
  }));

test('a process with a terminal is deferred while the panes cannot be read', () =>
  expectPlan({
    owners,
    facts: { readErrors: { panes: 'no answer' } },
    rows: [[20, 1, { ...MEMBER_OF_A, terminal: 7 }, 'spare deferred'], LEAK],
  }));

test('a configured program, a server and a daemon are protected with their descendants', () =>
  expectPlan({
    owners,
    facts: { protectedServers: new Map([[toKey(31), 'an `sb` server']]) },
    rows: [
      [20, 1, { ...MEMBER_OF_A, categories: ['configured'] }, 'spare protected'],
      [21, 20, MEMBER_OF_A, 'spare protected'],
      [30, 1, MEMBER_OF_A, 'spare protected'],
      [31, 30, MEMBER_OF_A, 'spare protected'],
      [32, 30, MEMBER_OF_A, 'spare protected'],
      [40, 1, MEMBER_OF_A, 'reap snapshot'],
      [41, 40, { ...MEMBER_OF_A, categories: ['gleaner-daemon'] }, 'spare protected'],
    ],
  }));

test('a keep record and GLEANER_KEEP cover children, and orphaned former descendants', () =>
  expectPlan({
    owners,
    facts: { keptKeys: new Set([toKey(20)]) },
    rows: [
      [20, 1, MEMBER_OF_A, 'spare kept'],
      [21, 20, MEMBER_OF_A, 'spare kept'],
      [22, 1, { ...MEMBER_OF_A, origin: 20 }, 'spare kept'],
      [30, 1, { ...MEMBER_OF_A, env: { kept: true } }, 'spare kept'],
      LEAK,
    ],
  }));

test("a process with a hidden environment inherits the owner's GLEANER_KEEP", () =>
  expectPlan({
    owners: { a: { ...owners.a, env: { kept: true } } },
    rows: [[20, 1, { ...MEMBER_OF_A, environment: HIDDEN }, 'spare kept'], LEAK],
  }));

test('shared services are spared, but a headless browser and the fsmonitor of a removed worktree are not', () =>
  expectPlan({
    owners,
    rows: [
      [20, 1, { ...MEMBER_OF_A, categories: ['service'] }, 'spare shared-service'],
      [21, 20, MEMBER_OF_A, 'spare shared-service'],
      [22, 1, { ...MEMBER_OF_A, categories: ['editor'] }, 'spare shared-service'],
      [23, 1, { ...MEMBER_OF_A, categories: ['browser'] }, 'spare shared-service'],
      [24, 1, { ...MEMBER_OF_A, categories: ['browser', 'automated'] }, 'reap snapshot'],
      [25, 1, { ...MEMBER_OF_A, categories: ['fsmonitor'] }, 'spare shared-service'],
      [26, 1, { ...MEMBER_OF_A, categories: ['fsmonitor'], cwd: { path: '/gone', removed: true } }, 'reap snapshot'],
    ],
  }));

test('a detached job of a shared service is spared, although it has the marker', () =>
  expectPlan({
    owners: { a: { ...owners.a, wrapper: { pid: 9, start: 9, isSubreaper: true } } },
    rows: [
      [9, 1, {}],
      [20, 9, { categories: ['multiplexer'] }, 'spare shared-service'],
      [21, 9, { categories: ['service', 'agent'] }, 'spare shared-service'],
      [30, 9, { env: { marker: 'a', multiplexer: 5 } }, 'spare shared-service'],
      [31, 9, { env: { marker: 'a', pane: 5 } }, 'spare shared-service'],
      [32, 9, { env: { marker: 'a', terminalSession: 5 } }, 'spare shared-service'],
      [33, 9, { env: { marker: 'a', codexSession: 'thread' } }, 'spare shared-service'],
      [34, 9, { environment: HIDDEN }, 'spare shared-service'],
      [35, 9, { env: { marker: 'a' } }, 'reap contained'],
    ],
  }));

test('the variables of a pane or a thread protect nothing if the owner started no service', () =>
  expectPlan({
    owners,
    rows: [
      [30, 1, { env: { marker: 'a', multiplexer: 5, pane: 5, terminalSession: 5, codexSession: 't' } }, 'reap marker'],
      [31, 1, { ...MEMBER_OF_A, environment: HIDDEN }, 'reap snapshot'],
    ],
  }));

test('a server is in use by any client that is not a target', () =>
  expectPlan({
    owners,
    facts: ({ a, b }) => ({
      clients: new Map([
        [502, b],
        [503, a],
      ]),
    }),
    rows: [
      [20, 1, { ...MEMBER_OF_A, sockets: [listenOn(80), acceptFrom(80, 501)] }, 'spare in-use'],
      [21, 1, { ...MEMBER_OF_A, sockets: [listenOn(81)] }, 'spare in-use'],
      [22, 21, { ...MEMBER_OF_A, sockets: [acceptFrom(81, 502)] }, 'spare in-use'],
      [23, 1, { ...MEMBER_OF_A, sockets: [listenOn(82), acceptFrom(82, 503)] }, 'reap snapshot'],
      [24, 1, { ...MEMBER_OF_A, sockets: [listenOn(83), acceptFrom(83, 504)] }, 'reap snapshot'],
      [25, 1, { ...MEMBER_OF_A, sockets: [connectAs(504)] }, 'reap snapshot'],
      [26, 1, { ...MEMBER_OF_A, sockets: [listenOn(84)] }, 'reap snapshot'],
    ],
  }));

test('a server stays in use between the connections of a live owner, but not of an ended one', () =>
  expectPlan({
    owners: {
      a: { ...owners.a, usedServers: [toKey(21)] },
      b: { ...owners.b, usedServers: [toKey(20)] },
      c: { pid: 12, ended: ENDED, usedServers: [toKey(21)] },
    },
    rows: [
      [20, 1, { ...MEMBER_OF_A, sockets: [listenOn(80)] }, 'spare in-use'],
      [21, 1, { ...MEMBER_OF_A, sockets: [listenOn(81)] }, 'reap snapshot'],
    ],
  }));

test.each(['environment', 'classification', 'sockets', 'streams'])(
  'a failed read of %s defers the whole tree',
  (fact) =>
    expectPlan({
      owners,
      rows: [
        [20, 1, MEMBER_OF_A, 'spare deferred'],
        [21, 20, { ...MEMBER_OF_A, [fact]: FAILED }, 'spare deferred'],
        [22, 21, MEMBER_OF_A, 'spare deferred'],
        [23, 20, MEMBER_OF_A, 'spare deferred'],
        LEAK,
      ],
    }),
);

test('a partial plan defers what could be needed by a process that it has not seen', () =>
  expectPlan({
    owners,
    facts: { isPartial: true },
    rows: [
      [20, 1, { ...MEMBER_OF_A, sockets: [listenOn(80)] }, 'spare deferred'],
      [21, 1, { ...MEMBER_OF_A, streams: [readFrom(7)] }, 'spare deferred'],
      [22, 1, { ...MEMBER_OF_A, categories: ['launcher'] }, 'spare deferred'],
      [23, 1, { ...MEMBER_OF_A, env: { multiplexer: 5 } }, 'spare deferred'],
      LEAK,
    ],
  }));

test("a session's end stops a stdio helper, but not a child whose environment is hidden", () =>
  expectPlan({
    owners: { a: { ...owners.a, role: 'session' } },
    rows: [
      [20, 1, { ...MEMBER_OF_A, direct: true, input: { channel: 7 } }, 'reap snapshot'],
      [21, 1, { ...MEMBER_OF_A, direct: true, input: { channel: 8 }, env: { isToolCall: true } }, 'spare session'],
      [22, 1, { ...MEMBER_OF_A, direct: true, input: { channel: 9 }, environment: HIDDEN }, 'spare session'],
    ],
  }));

test('the suffix of an unknown id names a live agent only if that process can have exported the marker', () => {
  const orphan = (marker) => ({ env: { marker }, cwd: '/work/tree' });
  expectPlan({
    scope: { kind: 'checkout', path: '/work/tree' },
    rows: [
      [2, 0, { uid: 0, isKernel: true }],
      [3, 1, {}],
      [4, 1, { categories: ['agent'] }],
      [5, 1, { env: { marker: 'job-5' } }],
      [20, 1, orphan('job-1'), 'reap cwd'],
      [21, 1, orphan('job-2'), 'reap cwd'],
      [22, 1, orphan('job-3'), 'reap cwd'],
      [23, 1, orphan('job-4'), 'spare live-owner'],
      [24, 1, orphan('job-5'), 'spare live-owner'],
    ],
  });
});
