// Checks `plan()` against an independent model of the rules, on random trees with random read failures.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { plan } from '../../src/policy/plan.ts';

const UID = 1000;
const ROOT = '/work/tree';
const FAILED = { fault: 'failed', code: 'EMFILE' };
const EMPTY_ENVIRONMENT = { markers: [], kept: false, isToolCall: false, multiplexer: 0, pane: 0, instance: 0 };
const PROTECTED_CATEGORIES = ['service', 'multiplexer', 'editor', 'configured', 'gleaner-daemon'];

const withLowProbability = (value, otherwise) =>
  fc.oneof({ weight: 1, arbitrary: value }, { weight: 9, arbitrary: fc.constant(otherwise) });

const processSpec = fc.record({
  parent: fc.nat(),
  marker: fc.constantFrom(undefined, undefined, 'ended', 'ended', 'live', 'unknown'),
  member: fc.constantFrom(undefined, undefined, undefined, 'ended', 'live'),
  cwd: fc.constantFrom(ROOT, `${ROOT}/src`, `${ROOT}-2`, '/'),
  category: withLowProbability(fc.constantFrom(...PROTECTED_CATEGORIES, 'shell', 'launcher')),
  uid: withLowProbability(fc.constant(0), UID),
  terminal: withLowProbability(fc.constant(7), 0),
  keptBy: withLowProbability(fc.constantFrom('record', 'variable')),
  failedRead: withLowProbability(fc.constantFrom('environment', 'classification', 'cwd', 'sockets')),
  isCaller: withLowProbability(fc.constant(true), false),
});

function createRow(pid, ppid, overrides) {
  const base = {
    pid,
    start: pid,
    ppid,
    pgid: pid,
    sid: pid,
    uid: UID,
    terminal: 0,
    foregroundGroup: 0,
    state: 'sleeping',
  };
  const read = {
    environment: EMPTY_ENVIRONMENT,
    classification: { categories: [] },
    executable: { program: 'x' },
    cwd: { path: '/' },
    sockets: [],
  };
  return { ...base, ...read, ...overrides };
}

function createFacts(specs) {
  const owner = (id, pid, overrides) => ({
    ...{ key: `${pid}:${pid}`, pid, start: pid, pgid: pid, sid: pid, tty: 0, input: 0, role: 'worker' },
    ...{
      ids: [id],
      aliases: [],
      ancestors: [{ pid: 1, start: 1 }],
      ancestorOwnerKeys: [],
      environment: EMPTY_ENVIRONMENT,
      ...overrides,
    },
  });
  const owners = {
    ended: owner('ended', 12, { worktree: { path: ROOT, stamp: 's' }, ended: { reason: 'exited', at: 30 } }),
    live: owner('live', 5),
  };
  const rows = [createRow(1, 0, { uid: 0, classification: { categories: ['init'] } }), createRow(5, 1)];
  for (const [index, spec] of specs.entries()) {
    // Some are older than the ended owner, and some start after its end.
    const pid = index < 3 ? 6 + index : 13 + index;
    const { marker, member, cwd, category, uid, terminal, keptBy, failedRead } = spec;
    const parent = spec.parent % 3 === 0 ? rows[0] : rows[spec.parent % rows.length];
    rows.push(
      createRow(pid, parent.pid, {
        spec,
        uid,
        terminal,
        cwd: { path: cwd },
        classification: { categories: category ? [category] : [] },
        environment: { ...EMPTY_ENVIRONMENT, marker, markers: marker ? [marker] : [], kept: keptBy === 'variable' },
        member: member && pid > owners[member].pid ? { owner: owners[member], rule: 'snapshot' } : undefined,
        ...(failedRead && { [failedRead]: FAILED }),
      }),
    );
  }
  const selectKeys = (predicate) =>
    rows.filter(({ spec }) => spec && predicate(spec)).map(({ pid }) => `${pid}:${pid}`);
  const facts = {
    ...{
      uid: UID,
      candidates: rows,
      processes: new Map(rows.map((candidate) => [candidate.pid, candidate])),
      owners: Object.values(owners),
    },
    selfAndCallerAncestors: new Map(selectKeys(({ isCaller }) => isCaller).map((key) => [key, 'the caller'])),
    keptKeys: new Set(selectKeys(({ keptBy }) => keptBy === 'record')),
    ...{
      subreapers: new Set(),
      protectedServers: new Map(),
      panes: [],
      clients: new Map(),
      worktrees: new Map([[owners.ended.key, { isRemoved: false, occupants: [] }]]),
      instance: 0,
      readErrors: {},
    },
    history: { belowTargetKeys: new Set(), targetGroups: new Set(), targetParents: new Set(), forkWindows: [] },
  };
  const listSelfAndAncestors = (process) =>
    process.pid === 1 ? [] : [process, ...listSelfAndAncestors(facts.processes.get(process.ppid))];
  return { facts, owners, rows, listSelfAndAncestors };
}

const protectsDescendants = ({ spec }) =>
  spec &&
  (PROTECTED_CATEGORIES.includes(spec.category) ||
    spec.keptBy ||
    ['environment', 'classification', 'sockets'].includes(spec.failedRead));
const belongsToLiveOwner = ({ pid, spec, member }) =>
  pid === 5 || spec.marker === 'live' || member?.owner.ids[0] === 'live';
const belongsToEndedOwner = ({ pid, spec, member }) =>
  pid > 12 && (spec.marker === 'ended' || member?.owner.ids[0] === 'ended');
const isCwdLeftover = ({ pid, ppid, spec }) =>
  ppid === 1 && pid > 12 && pid <= 30 && !spec.marker && !spec.terminal && `${spec.cwd}/`.startsWith(`${ROOT}/`);

const checkProperty = (property) =>
  fc.assert(
    fc.property(fc.array(processSpec, { minLength: 1, maxLength: 30 }), (specs) => void property(createFacts(specs))),
    { seed: 20270104, numRuns: 1500 },
  );

const listTargets = (facts, scope) =>
  plan(facts, scope)
    .filter(({ reap }) => reap)
    .map(({ pid }) => facts.processes.get(pid));

test('no scope targets a protected or unreadable process, or a descendant of one', async () => {
  let targets = 0;
  await checkProperty(({ facts, owners, rows, listSelfAndAncestors }) => {
    const scopes = [
      { kind: 'owner', owner: owners.ended },
      { kind: 'checkout', path: ROOT },
      { kind: 'processes', named: rows },
      { kind: 'rules', select: () => ({ reap: true, rule: 'all', reason: '' }) },
    ];
    for (const scope of scopes) {
      for (const target of listTargets(facts, scope)) {
        const ancestors = listSelfAndAncestors(target);
        targets++;
        expect(target.pid !== 1 && target.uid === UID && !target.spec?.isCaller).toBe(true);
        expect(ancestors.some(protectsDescendants)).toBe(false);
        expect(
          scope.kind === 'processes' ? ancestors.some(({ pid }) => pid === 5) : ancestors.some(belongsToLiveOwner),
        ).toBe(false);
      }
    }
  });
  expect(targets).toBeGreaterThan(1000);
});

test("an owner's end targets nothing without evidence", async () => {
  await checkProperty(({ facts, owners, listSelfAndAncestors }) => {
    for (const target of listTargets(facts, { kind: 'owner', owner: owners.ended })) {
      expect(
        listSelfAndAncestors(target).some((candidate) => belongsToEndedOwner(candidate) || isCwdLeftover(candidate)),
      ).toBe(true);
    }
  });
});

test("an owner's end targets every process that has evidence and no protection", async () => {
  let leaks = 0;
  await checkProperty(({ facts, owners, rows, listSelfAndAncestors }) => {
    const targets = listTargets(facts, { kind: 'owner', owner: owners.ended });
    for (const process of rows.slice(2)) {
      const { uid, spec } = process;
      const isPlain = uid === UID && !spec.isCaller && !spec.failedRead && spec.category !== 'launcher';
      if (
        !isPlain ||
        listSelfAndAncestors(process).some(
          (candidate) => belongsToLiveOwner(candidate) || protectsDescendants(candidate),
        )
      )
        continue;
      // It may be spared as a dependency: dependencies.test.mjs has those rules.
      const root = listSelfAndAncestors(process).at(-1);
      if (rows.some((candidate) => protectsDescendants(candidate) && listSelfAndAncestors(candidate).includes(root)))
        continue;
      if (!belongsToEndedOwner(process) && !isCwdLeftover(process)) continue;
      // With a cleared environment, it may have come out of a pane.
      const hasMultiplexer = rows.some((row) => row.spec?.category === 'multiplexer' && row.start <= process.start);
      if (hasMultiplexer && !spec.marker && !process.member) continue;
      leaks++;
      expect(targets).toContain(process);
    }
  });
  expect(leaks).toBeGreaterThan(500);
});

test("within the owner's start tick, a marker counts only for processes forked after the owner", () => {
  const { facts, owners } = createFacts([]);
  const environment = { ...EMPTY_ENVIRONMENT, marker: 'ended', markers: ['ended'] };
  const candidates = [11, 13, 32_000].map((pid) => createRow(pid, 1, { start: 12, environment }));
  for (const process of candidates) facts.processes.set(process.pid, process);
  expect(listTargets({ ...facts, candidates }, { kind: 'owner', owner: owners.ended })).toMatchObject([{ pid: 13 }]);
});

test('a chain as deep as the table is planned without recursion', () => {
  const { facts, owners } = createFacts([]);
  const chain = Array.from({ length: 30_000 }, (_, index) => createRow(100 + index, index ? 99 + index : 1));
  chain[0].member = { owner: owners.ended, rule: 'snapshot' };
  for (const process of chain) facts.processes.set(process.pid, process);
  expect(
    listTargets({ ...facts, candidates: chain.toReversed() }, { kind: 'owner', owner: owners.ended }),
  ).toHaveLength(30_000);
});
