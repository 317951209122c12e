// The read-only overview. It sends no signal, takes no lock and writes nothing.

import { forEachYielding } from '../../common/async.ts';
import { getErrorMessage } from '../../common/errors.ts';
import { formatProcessCount } from '../../common/text.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import type { Engine } from '../../reap/engine.ts';
import { collectOwnership } from '../../reap/ownership-facts.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import { listOwnProcesses } from '../sweep/candidates.ts';
import { compareByCost, sumCosts, type Total } from '../sweep/cost.ts';
import { inspectProcesses } from '../sweep/inspect.ts';
import type { SweepRun } from '../sweep/options.ts';
import { SweepSelector } from '../sweep/selector.ts';
import { UsageSampler } from '../sweep/usage-sampler.ts';
import { type OpenIncident, readIncidents } from '../watch/state-file.ts';
import { type AgentStatus, type DaemonState, describeAgent, findAgents } from './agents.ts';
import {
  findUnattributedOrphans,
  formatSweepCommand,
  groupLeftovers,
  isSwept,
  type LeftoverGroup,
} from './leftovers.ts';

export interface Status {
  daemon: DaemonState;
  /** `agents` and `leftovers` are in descending order of cost. */
  agents: AgentStatus[];
  leftovers: LeftoverGroup[];
  incidents: OpenIncident[];
  /** What `command` would free. There is no command when a sweep has nothing to stop. */
  reclaimable: Total & { command?: string };
  /** What could not be seen. */
  problems: string[];
}

/** The error code for an environment overwritten by a process title. It is not reported as a problem. */
const OVERWRITTEN_ENVIRONMENT_CODE = 'EILSEQ';

function describeUnreadable(own: readonly ProcessFacts[]): string[] {
  const hidden = own.filter(({ cwd, environment }) =>
    [cwd, environment].some(
      (result) => result?.fault && result.fault !== 'gone' && result.code !== OVERWRITTEN_ENVIRONMENT_CODE,
    ),
  );
  return hidden.length > 0
    ? [`cannot see the directory or the environment of ${formatProcessCount(hidden.length)} of yours`]
    : [];
}

export async function readStatus(
  engine: Engine,
  stateDir: string,
  run: SweepRun,
  daemon: DaemonState,
): Promise<Status> {
  const snapshot = new ProcessSnapshot(engine);
  await engine.tracker.updateParentage();
  const sampler = await UsageSampler.start(snapshot);
  const own = (await listOwnProcesses(snapshot)).filter(({ pid }) => pid !== process.pid);
  const ownership = await collectOwnership(snapshot, own);
  const selector = new SweepSelector(run);
  const rows = await inspectProcesses(selector, snapshot, sampler);
  await sampler.measure(own);

  const { lastScan } = selector;
  const swept = rows.filter(isSwept);
  const rowsByPid = new Map(rows.map((row) => [row.pid, row]));
  const agentIndex = await findAgents(snapshot, own, lastScan.sweep, ownership);
  const members = new Map<ProcessFacts, ProcessFacts[]>();
  const unattributed: ProcessFacts[] = [];
  await forEachYielding(own, (process) => {
    const row = rowsByPid.get(process.pid);
    if (row && isSwept(row)) return;
    const agent = agentIndex.getAgent(process);
    if (!agent) unattributed.push(process);
    else members.getOrInsertComputed(agent, () => []).push(process);
  });

  const agents: AgentStatus[] = [];
  await snapshot.readFacts([...members.values()].flat(), 'sockets');
  for (const entry of members) {
    agents.push(await describeAgent(snapshot, sampler, entry, { isRun: agentIndex.runs.has(entry[0]), daemon }));
  }
  const unattributedOrphans = await findUnattributedOrphans(snapshot, sampler, lastScan, rowsByPid, unattributed);
  const deferrals = rows.filter(({ rule }) => rule === 'deferred').map(({ reason }) => reason);
  const problems = [...lastScan.problems, ...new Set(deferrals), ...describeUnreadable(own)];
  const incidents = await readIncidents(stateDir).catch((error: unknown) => {
    problems.push(`cannot see the incidents: ${getErrorMessage(error)}`);
    return [];
  });
  // An old dev server may still be in use, so `reclaimable` excludes it.
  const proven = swept.filter(({ needs }) => needs !== 'devServers');
  return {
    daemon,
    agents: agents.sort((left, right) => compareByCost(left.total, right.total)),
    leftovers: groupLeftovers([...swept, ...unattributedOrphans]),
    incidents,
    reclaimable: { ...sumCosts(proven), ...(proven.length > 0 && { command: formatSweepCommand(proven) }) },
    problems,
  };
}
