// Collects the `ProcessDescription` for a notice.

import type { ProcessFacts } from '../../policy/facts.ts';
import { getOwnerId, type ProcessTable, valueOrUndefined } from '../../policy/tree.ts';
import { readDetails } from '../../process/details.ts';
import { toEpochMs } from '../../process/system.ts';
import type { Agent } from './agent.ts';
import type { Signal } from './conditions.ts';
import type { DetachedProcess } from './detached.ts';
import type { ProcessDescription } from './format.ts';
import { createDetachedPredicate, getCpuSeconds, getResidentBytes } from './usage.ts';

const MAX_LISTED_MEMBERS = 8;

const readProgramNames = async (processes: readonly ProcessFacts[]): Promise<string[]> =>
  (await readDetails('executable', processes)).map((executable) => valueOrUndefined(executable)?.program ?? '?');

async function describeProcess(process: ProcessFacts) {
  const [program = '?'] = await readProgramNames([process]);
  return { pid: process.pid, program, startedAt: toEpochMs(process.start), cpuSeconds: getCpuSeconds(process) ?? 0 };
}

export async function describeAgent(
  { known: session, owner, members: { running } }: Agent,
  process: ProcessFacts,
  signals: readonly Signal[],
  table: ProcessTable,
): Promise<ProcessDescription> {
  const getSortKey = signals.includes('memory') ? getResidentBytes : ({ start }: ProcessFacts) => start;
  const listed = running.toSorted((left, right) => getSortKey(right) - getSortKey(left)).slice(0, MAX_LISTED_MEMBERS);
  const programs = await readProgramNames(listed);
  const isDetached = createDetachedPredicate(table, process);
  return {
    ...(await describeProcess(process)),
    isAgent: true,
    owner: owner && getOwnerId(owner),
    pane: session.paneAddress?.paneId ?? owner?.pane,
    sessionId: session.sessionId,
    sessionName: session.sessionName,
    members: listed.map((member, index) => ({
      pid: member.pid,
      program: programs[index] ?? '?',
      isDetached: isDetached(member),
    })),
    memberCount: running.length,
    memberBytes: running.reduce((sum, member) => sum + getResidentBytes(member), 0),
  };
}

export async function describeDetached(
  { process, owner, checkout }: DetachedProcess,
  pane?: string,
): Promise<ProcessDescription> {
  const noMembers = { members: [], memberCount: 0, memberBytes: 0 };
  return {
    ...(await describeProcess(process)),
    ...noMembers,
    isAgent: false,
    owner: owner && getOwnerId(owner),
    pane,
    checkout,
  };
}
