// Runs `plan()` on a process table that a test writes out literally.
import { expect } from 'vitest';
import { plan } from '../../src/policy/plan.ts';

export const UID = 1000;
export const WORKTREE = { path: '/work/tree', stamp: 'tree' };
export const HIDDEN = { fault: 'hidden', code: 'EPERM' };
export const FAILED = { fault: 'failed', code: 'EMFILE' };
/** The `ended` field of an owner that exited after every process of the table started. */
export const ENDED = { reason: 'exited', at: 1000 };

export const toKey = (pid) => `${pid}:${pid}`;
const toIdentity = (pid) => ({ pid, start: pid });

function createEnvironment({ marker, session, ...fields } = {}) {
  const unset = { kept: false, isToolCall: false, multiplexer: 0, pane: 0, terminalSession: 0, instance: 0 };
  return { ...unset, marker, claudeSession: session, markers: [marker, session].filter(Boolean), ...fields };
}

export const listenOn = (port) => ({ protocol: 'tcp', listening: true, named: false, port, id: port, peer: 0 });
/** The server's end of a connection whose client holds `connectAs(clientId)`. */
export const acceptFrom = (port, clientId) => ({ ...listenOn(port), listening: false, id: -clientId, peer: clientId });
export const connectAs = (clientId) => ({ ...listenOn(0), listening: false, id: clientId, peer: -clientId });
export const readFrom = (channel, fd = 0) => ({ fd, readChannel: channel, writeChannel: 0 });
export const writeTo = (channel, fd = 1) => ({ fd, readChannel: 0, writeChannel: channel });

/** `pid` is also the start time. `ancestors` are pids, and `outer` lists names in `owners`. */
function createOwners(owners) {
  const entries = Object.entries(owners).map(([name, { pid, env, ancestors = [1], outer = [], ...fields }]) => [
    name,
    {
      ...{ key: toKey(pid), ...toIdentity(pid), pgid: pid, sid: pid, tty: 0, input: 0, source: 'hello' },
      ...{ ids: [name], aliases: [], role: 'worker', environment: createEnvironment(env) },
      ancestors: ancestors.map(toIdentity),
      ancestorOwnerKeys: outer.map((outerName) => toKey(owners[outerName].pid)),
      ...fields,
    },
  ]);
  return Object.fromEntries(entries);
}

/** `member` names the owner below which the process was seen. */
function createProcess(
  [pid, ppid, { env, member, origin, direct, categories = [], cwd = '/', program = 'x', ...fields }],
  owners,
) {
  return {
    ...{ ...toIdentity(pid), ppid, pgid: pid, sid: pid, uid: UID, terminal: 0, foregroundGroup: 0, state: 'sleeping' },
    ...{
      executable: { program, stamp: 1 },
      classification: { categories, label: categories[0] },
      sockets: [],
      streams: [],
    },
    cwd: typeof cwd === 'string' ? { path: cwd } : cwd,
    environment: createEnvironment(env),
    member: member && { owner: owners[member], rule: 'snapshot', direct, origin: origin && toIdentity(origin) },
    ...fields,
  };
}

/**
 * Each row is `[pid, ppid, fields, expected]`, where `expected` is `reap RULE`, `spare RULE`, or absent for a process
 * that the scope does not concern. Pid 1 is an init unless a row says otherwise. The default scope is the end of the
 * first owner. `facts` and `scope` may be functions of the owners.
 */
export function createFacts({ owners: ownerFields = {}, rows, scope = {}, facts = {} }) {
  const owners = createOwners(ownerFields);
  const resolve = (value) => (typeof value === 'function' ? value(owners) : value);
  const all = [[1, 0, { uid: 0, categories: ['init'] }], ...rows].map((row) => createProcess(row, owners));
  const processes = new Map(all.map((process) => [process.pid, process]));
  const occupants = all.filter(({ isOccupant }) => isOccupant);
  const worktrees = new Map(Object.values(owners).map(({ key }) => [key, { isRemoved: false, occupants }]));
  return {
    facts: {
      ...{ uid: UID, processes, owners: Object.values(owners), worktrees, panes: [], instance: 0, readErrors: {} },
      candidates: all.filter(({ pid, isOccupant, isCandidate = !isOccupant }) => pid !== 1 && isCandidate),
      ...{
        subreapers: new Set(),
        keptKeys: new Set(),
        selfAndCallerAncestors: new Map(),
        protectedServers: new Map(),
        clients: new Map(),
      },
      history: { belowTargetKeys: new Set(), targetGroups: new Set(), targetParents: new Set(), forkWindows: [] },
      ...resolve(facts),
    },
    scope: { kind: 'owner', owner: Object.values(owners)[0], ...resolve(scope) },
  };
}

export function expectPlan(table) {
  const { facts, scope } = createFacts(table);
  const actual = plan(facts, scope).map(({ pid, reap, rule }) => [pid, `${reap ? 'reap' : 'spare'} ${rule}`]);
  const expected = table.rows.filter((row) => row[3]).map((row) => [row[0], row[3]]);
  expect(Object.fromEntries(actual)).toEqual(Object.fromEntries(expected));
}
