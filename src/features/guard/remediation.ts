// Chooses the step that removes each holder. Suggested commands are checked against real reap plans.

import { forEachYielding } from '../../common/async.ts';
import { quoteForShell, toPrintable } from '../../common/text.ts';
import type { Pane } from '../../integrations/herdr/panes.ts';
import { findWorktree } from '../../integrations/worktree.ts';
import { attributeProcess, getOwnerGraph, listProvenAttributions } from '../../policy/attribution.ts';
import type { Decision, Facts, OwnerFacts, OwnershipFacts, ProcessFacts, Scope } from '../../policy/facts.ts';
import { findMarkerHolder } from '../../policy/markers.ts';
import { planInSteps } from '../../policy/plan.ts';
import {
  findProcess,
  getEnvironment,
  getOwnerId,
  getParent,
  getProcessKey,
  getProgram,
  hasCategory,
  memoizeOverAncestors,
} from '../../policy/tree.ts';
import type { Caller } from './exempt.ts';

export interface Step {
  /** Holders whose steps have the same `text` are merged into one step. */
  text: string;
  /** `text` is a command, and the holders' pids are appended to it. */
  appendsPids?: boolean;
  /** Sorted last: the command is refused while a live owner is in the worktree. */
  isLast?: boolean;
  /** A second step, for a holder that may survive this one as an orphan. */
  followedBy?: Step;
}

export interface HolderFacts {
  facts: Facts;
  ownership: OwnershipFacts;
  /** By pid, what `gleaner reap PID` would do. */
  decisionsByPid: Map<number, Decision>;
  panes: Pane[];
  caller: Caller;
}

export const formatStep = ({ text, appendsPids }: Step, pids: number[]): string =>
  toPrintable(appendsPids ? `${text} ${pids.join(' ')}` : text);

const formatOwnerTitle = (owner: OwnerFacts) => `the ${owner.role} ${getOwnerId(owner)}`;

/** Formats a pseudo-terminal's `device` number as `tty` and `who` do. */
function getTerminalName(device: number): string {
  if (process.platform === 'darwin' && device >>> 24 === 16) return `ttys${String(device & 0xffffff).padStart(3, '0')}`;
  const isPseudo = process.platform === 'linux' && ((device >>> 8) & 0xfff) === 136;
  return isPseudo ? `pts/${(device & 0xff) | ((device >>> 12) & 0xfff00)}` : 'a terminal';
}

async function planByPid(facts: Facts, scope: Scope): Promise<Map<number, Decision>> {
  const decisions = new Map<number, Decision>();
  await forEachYielding(planInSteps(facts, scope), (entry) => entry && decisions.set(entry.pid, entry));
  return decisions;
}

/** Maps each holder that is an agent to its label. An unregistered worker is found by the pid in its marker. */
async function findAgents(holders: ProcessFacts[], { facts, ownership, caller }: HolderFacts) {
  const agents = new Map<ProcessFacts | undefined, string>();
  const holderSet = new Set(holders);
  await forEachYielding(holders, (holder) => {
    const owner = getOwnerGraph(ownership).getOwnerAt(holder);
    const marker = listProvenAttributions(ownership, holder).length === 0 ? getEnvironment(holder)?.marker : undefined;
    const markerHolder = marker ? findMarkerHolder(facts, holder) : undefined;
    // The id of an unregistered run holds the pid of its wrapper, so the step names that process.
    const wrapper = owner?.source === 'inferred' ? findProcess(facts, owner.wrapper) : undefined;
    if (owner) agents.set(wrapper && holderSet.has(wrapper) ? wrapper : holder, formatOwnerTitle(owner));
    else if (markerHolder && holderSet.has(markerHolder)) agents.set(markerHolder, `the worker ${marker}`);
    else if (hasCategory(holder, 'agent') || holder.pid === caller.agentPid)
      agents.set(holder, `the agent ${getProgram(holder)}`);
  });
  return agents;
}

export async function chooseSteps(
  holders: ProcessFacts[],
  path: string,
  holderFacts: HolderFacts,
): Promise<Map<ProcessFacts, Step>> {
  const { facts, ownership, decisionsByPid, panes, caller } = holderFacts;
  const isWorktree = (await findWorktree(path).catch(() => undefined))?.path === path;
  const worktreeDecisions = await planByPid(facts, { kind: 'checkout', path });
  const agents = await findAgents(holders, holderFacts);
  const decisionsAtOwnerEnd = new Map<OwnerFacts | undefined, Map<number, Decision>>();
  for (const agent of agents.keys()) {
    const owner = agent && getOwnerGraph(ownership).getOwnerAt(agent);
    if (owner)
      decisionsAtOwnerEnd.set(
        owner,
        await planByPid({ ...facts, owners: ownership.owners }, { kind: 'owner', owner, explicit: true }),
      );
  }
  const reapLeftoversText = 'Stop what was left behind: gleaner reap';
  const reapWorktreeStep = isWorktree
    ? { text: `${reapLeftoversText} --checkout ${quoteForShell(path)}`, isLast: true }
    : undefined;
  const isCallerAncestor = (holder: ProcessFacts) => facts.selfAndCallerAncestors.has(getProcessKey(holder));
  const isCaller = (holder: ProcessFacts) =>
    caller.agentPid === undefined ? isCallerAncestor(holder) && !caller.isEmbedded : holder.pid === caller.agentPid;

  const findAgentAncestor = memoizeOverAncestors<ProcessFacts | undefined>(
    (entry) => [getParent(facts, entry)],
    (entry, [parentAgent]) => (agents.has(entry) ? entry : parentAgent),
  );

  /** The agent among `holders` whose exit also stops `holder`. Undefined if `holder` is protected. */
  function findOwningAgent(holder: ProcessFacts): ProcessFacts | undefined {
    const owner = attributeProcess(ownership, holder)[0]?.owner;
    const ownerProcess = owner && facts.processes.get(owner.pid);
    if (agents.has(holder))
      return getOwnerGraph(ownership).getOwnerAt(holder) && agents.has(ownerProcess) ? ownerProcess : holder;
    if (agents.has(ownerProcess))
      return decisionsAtOwnerEnd.get(owner)?.get(holder.pid)?.reap ? ownerProcess : undefined;
    const markerHolder = findMarkerHolder(facts, holder);
    if (!decisionsByPid.get(holder.pid)?.reap) return undefined;
    return agents.has(markerHolder) ? markerHolder : findAgentAncestor(holder);
  }

  function createAgentStep(holder: ProcessFacts): Step | undefined {
    const agent = findOwningAgent(holder);
    if (!agent) return undefined;
    const agentLabel = `${agents.get(agent)} (pid ${agent.pid})`;
    const text = isCaller(agent)
      ? `You work there yourself, as ${agentLabel}: leave the worktree, or have it removed after you end`
      : `Let ${agentLabel} finish, or end it`;
    return { text, followedBy: agents.has(holder) ? undefined : reapWorktreeStep };
  }

  function formatManualStep(holder: ProcessFacts): string | undefined {
    const name = `${getProgram(holder)} (pid ${holder.pid})`;
    const pane = panes.find(({ shellPid }) => shellPid === holder.pid);
    if (hasCategory(holder, 'editor')) return `Close the editor ${name}`;
    if (isCaller(holder))
      return `You work there yourself, in ${name}: leave the directory, or remove it after that ends`;
    if (pane) return `Leave the directory in ${name} in the pane ${pane.paneId}, or close that pane`;
    if (hasCategory(holder, 'shell') && holder.terminal !== 0 && holder.pid === holder.pgid) {
      return `Leave the directory in ${name} on ${getTerminalName(holder.terminal)}, or close that terminal`;
    }
    return isCallerAncestor(holder)
      ? `This call runs below ${name}, which works there: make it after that has ended`
      : undefined;
  }

  function formatCommandStep(holder: ProcessFacts): string {
    if (holder.uid !== facts.uid) return `Have the user with uid ${holder.uid} stop it: kill`;
    const { reap, reason } = decisionsByPid.get(holder.pid) ?? {};
    const owner = listProvenAttributions(ownership, holder).find(
      (entry) => !entry.owner.ended && !decisionsAtOwnerEnd.has(entry.owner),
    )?.owner;
    const command = reap ? 'gleaner reap' : 'kill';
    if (owner)
      return `Have ${formatOwnerTitle(owner)} (pid ${owner.pid}) stop what it runs there, or stop that yourself: ${command}`;
    return reap ? `Let it finish, or stop it: ${command}` : `It is spared (${reason}), so stop it yourself: ${command}`;
  }

  function chooseStep(holder: ProcessFacts): Step {
    if (worktreeDecisions.get(holder.pid)?.reap && !isCaller(holder))
      return reapWorktreeStep ?? { text: reapLeftoversText, appendsPids: true };
    const text = formatManualStep(holder);
    return createAgentStep(holder) ?? (text ? { text } : { text: formatCommandStep(holder), appendsPids: true });
  }

  const steps = new Map<ProcessFacts, Step>();
  await forEachYielding(holders, (holder) => steps.set(holder, chooseStep(holder)));
  return steps;
}

/** The distinct steps, in execution order. */
export async function listSteps(steps: ReadonlyMap<ProcessFacts, Step>): Promise<string[]> {
  const shared = new Map<string, { step: Step; pids: number[] }>();
  await forEachYielding(steps, ([{ pid }, first]) => {
    for (const step of first.followedBy ? [first, first.followedBy] : [first]) {
      shared.getOrInsertComputed(step.text, () => ({ step, pids: [] })).pids.push(pid);
    }
  });
  return [...shared.values()]
    .sort((left, right) => Number(left.step.isLast ?? 0) - Number(right.step.isLast ?? 0))
    .map(({ step, pids }) => formatStep(step, pids));
}
