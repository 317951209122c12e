import { test } from 'vitest';
import { ENDED, expectPlan, HIDDEN, WORKTREE } from '../support/plan-table.mjs';

const a = { pid: 10, ended: { ...ENDED, at: 100 }, worktree: WORKTREE };
const orphan = { cwd: WORKTREE.path };
const cleared = { ...orphan, inheritance: { isCleared: true } };
const hidden = { ...orphan, environment: HIDDEN };

test("the cwd rule selects only orphans without a terminal that started in the owner's lifetime and worktree", () =>
  expectPlan({
    owners: { a },
    rows: [
      [9, 1, orphan],
      [20, 1, orphan, 'reap cwd'],
      [21, 20, { sid: 20 }, 'reap child'],
      [22, 1, { ...orphan, terminal: 7 }],
      [23, 1, { cwd: `${WORKTREE.path}-2` }],
      [24, 9, orphan],
      [25, 1, hidden, 'reap cwd'],
      [101, 1, orphan],
    ],
  }));

test.each([{ marker: 'other' }, { session: 'other' }, { pane: 5 }, { multiplexer: 5 }, { terminalSession: 5 }])(
  'the cwd rule skips an orphan with %o in its environment',
  (env) =>
    expectPlan({
      owners: { a },
      rows: [
        [20, 1, { ...orphan, env }],
        [21, 1, orphan, 'reap cwd'],
      ],
    }),
);

test('the cwd rule skips an orphan whose former parent or session leader is an unowned process', () =>
  expectPlan({
    owners: {
      a: {
        ...a,
        foreignProcesses: [
          { pid: 20, start: 20, ppid: 15 },
          { pid: 21, start: 21, ppid: 1 },
        ],
      },
    },
    rows: [
      [5, 1, {}],
      [20, 1, orphan],
      [21, 1, orphan, 'reap cwd'],
      [22, 1, { ...orphan, sid: 5 }],
      [23, 1, { ...orphan, sid: 21 }, 'reap cwd'],
    ],
  }));

test("the cwd rule skips an orphan in a leaderless session that is older than the owner or was a terminal's", () =>
  expectPlan({
    owners: { a: { ...a, foreignSessions: [15] } },
    rows: [
      [20, 1, { ...orphan, sid: 5 }],
      [21, 1, { ...orphan, sid: 15 }],
      [22, 1, { ...orphan, sid: 16 }, 'reap cwd'],
    ],
  }));

test('with an editor open in the worktree, the cwd rule selects only orphans with a cleared environment', () =>
  expectPlan({
    owners: { a },
    rows: [
      [15, 1, { ...orphan, categories: ['editor'], isOccupant: true }],
      [20, 1, orphan],
      [21, 1, hidden],
      [22, 1, cleared, 'reap cwd'],
    ],
  }));

test('the cwd rule skips an orphan with a hidden environment that another live owner may have started', () =>
  expectPlan({
    owners: { a, b: { pid: 21 } },
    rows: [
      [20, 1, hidden, 'reap cwd'],
      [21, 1, {}],
      [22, 1, hidden],
      [23, 1, orphan, 'reap cwd'],
    ],
  }));

test('the cwd rule spares an orphan older than another owner of the worktree, and skips a younger one', () =>
  expectPlan({
    owners: { a, b: { pid: 21, worktree: WORKTREE } },
    rows: [
      [20, 1, orphan, 'spare live-owner'],
      [21, 1, { ...orphan, isCandidate: false }],
      [22, 1, orphan],
    ],
  }));

test("a child of a container's entrypoint is an orphan only if something shows that it was reparented", () =>
  expectPlan({
    owners: { a },
    rows: [
      [1, 0, { categories: ['shell'] }],
      [20, 1, { ...orphan, sid: 1 }],
      [21, 1, { ...cleared, sid: 1 }],
      [22, 1, orphan],
      [23, 1, cleared, 'reap cwd'],
      [24, 1, { ...orphan, sid: 10 }, 'reap cwd'],
    ],
  }));

test('the cwd rule is disabled under a wrapper that is a subreaper', () =>
  expectPlan({ owners: { a: { ...a, wrapper: { pid: 9, start: 9, isSubreaper: true } } }, rows: [[20, 1, cleared]] }));
