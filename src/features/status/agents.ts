// Finds the running agents, registered or not, and attributes processes to them.

import { getAgentPid } from '../../agents/adapters/table.ts';
import { forEachYielding } from '../../common/async.ts';
import { formatProcessCount } from '../../common/text.ts';
import { readGroupCpuSeconds } from '../../owners/control-groups.ts';
import type { Owner } from '../../owners/owner.ts';
import { attributeProcess } from '../../policy/attribution.ts';
import type { OwnershipFacts, ProcessFacts, Role } from '../../policy/facts.ts';
import { findMarkerHolder } from '../../policy/markers.ts';
import type { SweepFacts } from '../../policy/sweep/facts.ts';
import { createDirectoryFinder } from '../../policy/sweep/scratchpads.ts';
import {
  findProcess,
  getEnvironment,
  getOwnerId,
  getParent,
  getProgram,
  hasCategory,
  isOlder,
  memoizeOverAncestors,
  valueOrUndefined,
} from '../../policy/tree.ts';
import { scanAndPlan } from '../../reap/collect-facts.ts';
import { createOwnerSelector } from '../../reap/owner-selector.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import { compareByCost, type ProcessSummary, sumCosts, type Total } from '../sweep/cost.ts';
import type { UsageSampler } from '../sweep/usage-sampler.ts';

/** The mode of the daemon or embedded service that supervises the registered owners, if there is one. */
export type DaemonState = 'reap' | 'observe' | 'absent' | 'unknown';

export interface AgentStatus {
  pid: number;
  /** Such as `claude`, `codex` or `pi`; else its program. */
  name: string;
  /** Of a registered agent. */
  owner?: string;
  role?: Role;
  pane?: string;
  cwd: string | null;
  /** Whether its exit triggers a reap. */
  covered: boolean;
  /** What its end will stop, or why it is not covered. */
  atEnd: string;
  /** The pids that its end would stop now, where they can be planned. */
  reaps?: number[];
  /** The total CPU time of its cgroup, if it has one. */
  cpuSeconds?: number;
  /** The agent first, then the rest in descending order of cost. */
  processes: ProcessSummary[];
  total: Total;
}

/** TaskYou's MCP server counts as an agent only so that it is spared. */
const runsAgent = (process: ProcessFacts | undefined): boolean =>
  hasCategory(process, 'agent') && !['ty', 'taskyou'].includes(process ? getProgram(process) : '');

export interface AgentIndex {
  /** The agent that a process is, or belongs to. */
  getAgent(process: ProcessFacts): ProcessFacts | undefined;
  /** The commands under a `gleaner run` that has no owner record. */
  runs: ReadonlySet<ProcessFacts | undefined>;
}

/** The `classification` and `environment` of `own` must have been read. */
export async function findAgents(
  snapshot: ProcessSnapshot,
  own: ProcessFacts[],
  sweep: SweepFacts,
  ownership: OwnershipFacts,
): Promise<AgentIndex> {
  const running = sweep.sessions.sessionFiles.filter(({ state }) => state === 'running');
  const bySession = new Map(running.map(({ sessionId, pid }) => [sessionId, snapshot.processes.get(pid ?? 0)]));
  const liveOwners = ownership.owners.filter(({ ended }) => !ended);
  const ownerProcesses = new Set(liveOwners.map((owner) => findProcess(snapshot, owner)));
  const unregistered = new Set(bySession.values());
  await forEachYielding(own, (process) => {
    // A launcher script and the program that it starts are one agent.
    if (runsAgent(process) && !runsAgent(getParent(snapshot, process))) unregistered.add(process);
    const agent = snapshot.processes.get(getAgentPid(getEnvironment(process)) ?? 0);
    if (agent && agent.start <= process.start && agent.uid === process.uid && agent.pid > 1) unregistered.add(agent);
  });
  for (const process of ownerProcesses) unregistered.delete(process);

  const findScratchpad = createDirectoryFinder(sweep.scratchpads);
  function findNamedAgent(process: ProcessFacts): ProcessFacts | undefined {
    const { claudeSession = '' } = getEnvironment(process) ?? {};
    const named = [
      snapshot.processes.get(getAgentPid(getEnvironment(process)) ?? 0),
      findMarkerHolder(snapshot, process),
    ];
    return [
      bySession.get(claudeSession),
      ...named.filter((agent) => agent && agent.start <= process.start),
      bySession.get(findScratchpad(process)?.sessionId ?? ''),
    ].find((agent) => agent && (unregistered.has(agent) || ownerProcesses.has(agent)));
  }
  const findUnregisteredAgent = memoizeOverAncestors<ProcessFacts | undefined>(
    (process) => [getParent(snapshot, process)].filter((parent) => parent?.pid !== 1),
    (process, [parentAgent]) => (unregistered.has(process) ? process : (parentAgent ?? findNamedAgent(process))),
  );

  function getAgent(process: ProcessFacts): ProcessFacts | undefined {
    // A `gleaner run` wrapper is listed under the agent that started it.
    const attribution = attributeProcess(ownership, process).find(
      ({ owner, evidence }) => !owner.ended && (evidence !== 'self' || owner.pid === process.pid),
    );
    const ownerProcess = findProcess(snapshot, attribution?.owner);
    const agent = findUnregisteredAgent(process);
    // An unregistered agent that an owner started is listed by itself.
    return !ownerProcess || (agent && unregistered.has(agent) && isOlder(ownerProcess, agent)) ? agent : ownerProcess;
  }
  const runs = new Set(
    liveOwners.filter(({ source }) => source === 'inferred').map((owner) => findProcess(snapshot, owner)),
  );
  return { getAgent, runs };
}

type Coverage = Pick<AgentStatus, 'covered' | 'atEnd' | 'reaps'>;

const createUncovered = (reason: string): Coverage => ({ covered: false, atEnd: `Not covered: ${reason}` });

async function getCoverage(snapshot: ProcessSnapshot, owner: Owner, daemon: DaemonState): Promise<Coverage> {
  if (owner.mode === 'observe') return createUncovered('it registered in observe mode, so its end stops nothing.');
  if (owner.role === 'main') return createUncovered('the end of a main agent stops nothing.');
  if (daemon === 'observe') return createUncovered('`mode` is "observe", so its end is only logged.');
  if (daemon === 'absent' && !owner.wrapper) return createUncovered('no daemon runs. Start it: gleaner daemon start');
  if (daemon === 'unknown') return createUncovered('cannot see whether the daemon works. See: gleaner daemon status');
  const { decisions } = await scanAndPlan(
    snapshot.engine,
    createOwnerSelector(snapshot.engine, owner),
    undefined,
    snapshot,
  );
  const reaps = decisions.filter(({ reap }) => reap).map(({ pid }) => pid);
  const sparedCount = decisions.length - reaps.length;
  const targetsText = reaps.length > 0 ? formatProcessCount(reaps.length) : 'nothing that runs now';
  return {
    covered: true,
    reaps,
    atEnd: `Its end will stop ${targetsText}${sparedCount > 0 ? `, and leave ${sparedCount}` : ''}.`,
  };
}

const COVERED_BY_RUN: Coverage = { covered: true, atEnd: 'Under `gleaner run`: its end will stop what it leaves.' };

export async function describeAgent(
  snapshot: ProcessSnapshot,
  sampler: UsageSampler,
  [agent, members]: [ProcessFacts, ProcessFacts[]],
  { isRun, daemon }: { isRun: boolean; daemon: DaemonState },
): Promise<AgentStatus> {
  const recorded = snapshot.engine.registry.getOwnerAt(agent);
  const owner = recorded?.ended ? undefined : recorded;
  const others: ProcessSummary[] = [];
  await forEachYielding(members, (member) => member !== agent && others.push(sampler.getSummary(member)));
  const processes = [sampler.getSummary(agent), ...others.sort(compareByCost)];
  const label = runsAgent(agent) ? valueOrUndefined(agent.classification)?.label : undefined;
  const unregistered = isRun
    ? COVERED_BY_RUN
    : createUncovered('it has not registered. For later sessions: gleaner setup');
  return {
    pid: agent.pid,
    name: label && !label.includes(' ') ? label : getProgram(agent),
    ...(owner && {
      owner: getOwnerId(owner),
      role: owner.role,
      pane: owner.pane,
      cpuSeconds: await readGroupCpuSeconds(owner),
    }),
    cwd: valueOrUndefined(agent.cwd)?.path ?? null,
    ...(owner ? await getCoverage(snapshot, owner, daemon) : unregistered),
    processes,
    total: sumCosts(processes),
  };
}
