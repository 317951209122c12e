// Converts between owners and the records of format version 1, whose field names are fixed: see docs/files.md.
import { findOrigin, type Owner, type OwnerRecord, type TrackedProcess } from './owner.ts';
import type { StoredRecord } from './record-schema.ts';

export const VERSION = 1;

/** A member's stored kind is its index here. `direct` is a `snapshot` whose parent was the owner's own process. */
export const MEMBER_KINDS = ['snapshot', 'marker', 'contained', 'cwd', 'child', 'direct'] as const;

/** Appends pid, start time, kind and the pid of its origin. */
export function appendRow(rows: number[], member: TrackedProcess): void {
  const kind = MEMBER_KINDS.indexOf(member.direct ? 'direct' : member.rule);
  rows.push(member.pid, member.start, kind, findOrigin(member)?.pid ?? 0);
}

export const isMemberRows = (value: unknown): value is number[] =>
  Array.isArray(value) && value.length % 4 === 0 && value.every(Number.isFinite);

export function toStoredRecord(owner: Owner): object {
  const { worktree, ancestorOwnerKeys, wrapper, ended, members, activity: _, ...rest } = owner;
  const { hadPseudoTerminal, allowsSessionTransfer, stoppedSince, ...unchanged } = rest;
  const rows: number[] = [];
  for (const member of members) appendRow(rows, member);
  return {
    ...unchanged,
    root: worktree,
    outer: ancestorOwnerKeys,
    wrapper: wrapper && { pid: wrapper.pid, start: wrapper.start, adopts: wrapper.isSubreaper },
    ended: ended && { reason: ended.reason, at: ended.at, withOwner: ended.includeOwner },
    hostedTerminal: hadPseudoTerminal,
    handsOver: allowsSessionTransfer,
    frozenSince: stoppedSince,
    members: rows,
  };
}

export function fromStoredRecord(record: StoredRecord): OwnerRecord {
  const { root, outer, wrapper, ended, hostedTerminal, handsOver, frozenSince, members: _, ...unchanged } = record;
  return {
    ...unchanged,
    source: record.source ?? (wrapper ? 'run' : 'hello'),
    worktree: root,
    ancestorOwnerKeys: outer,
    wrapper: wrapper && { pid: wrapper.pid, start: wrapper.start, isSubreaper: wrapper.adopts },
    ended: ended && { reason: ended.reason, at: ended.at, includeOwner: ended.withOwner },
    hadPseudoTerminal: hostedTerminal,
    allowsSessionTransfer: handsOver,
    stoppedSince: frozenSince,
  };
}
