// `gleaner why`: the attribution of a process, and its verdicts in the real plans.

import { GleanerError } from '../common/errors.ts';
import type { Owner } from '../owners/owner.ts';
import { attributeProcess } from '../policy/attribution.ts';
import type { Evidence, ProcessFacts, Role, Verdict } from '../policy/facts.ts';
import { getOwnerId, getProgram, isSameProcess, valueOrUndefined } from '../policy/tree.ts';
import { type CandidateSelector, scanAndPlan } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { createOwnerSelector } from './owner-selector.ts';
import { collectOwnership } from './ownership-facts.ts';
import { createProcessSelector } from './selectors.ts';
import { ProcessSnapshot } from './snapshot.ts';

export interface Explanation {
  pid: number;
  program: string;
  cwd?: string;
  owner?: { id: string; role: Role; pid: number; live: boolean };
  /** `self`: it is the owner, or its wrapper. */
  evidence?: Evidence | 'self';
  /** What its owner's end does to it. */
  atOwnersEnd?: Verdict;
  /** What `gleaner reap PID` does to it. */
  ifNamed?: Verdict;
}

async function findListeners(snapshot: ProcessSnapshot, port: number): Promise<ProcessFacts[]> {
  const processes = (await snapshot.readTable()).filter(({ isKernel }) => !isKernel);
  await snapshot.readFacts(processes, 'sockets');
  const listeners = processes.filter(({ sockets }) =>
    valueOrUndefined(sockets)?.some((socket) => socket.listening && socket.protocol !== 'unix' && socket.port === port),
  );
  if (listeners.length > 0) return listeners;
  const unseen = processes.filter(({ sockets }) => sockets?.fault && sockets.fault !== 'gone').length;
  const caveat = unseen > 0 ? `, as far as can be seen: the sockets of ${unseen} processes cannot be read` : '';
  throw new GleanerError('refused', `nothing listens on port ${port}${caveat}`);
}

async function findVerdict(
  engine: Engine,
  selector: CandidateSelector,
  process: ProcessFacts,
): Promise<Verdict | undefined> {
  const decision = (await scanAndPlan(engine, selector)).decisions.find((candidate) =>
    isSameProcess(candidate, process),
  );
  return decision && { reap: decision.reap, rule: decision.rule, reason: decision.reason };
}

export async function explainProcess(
  engine: Engine,
  { pid, port }: { pid?: number; port?: number },
): Promise<Explanation[]> {
  if ((pid === undefined) === (port === undefined)) throw new GleanerError('usage', 'name either a pid or a port');
  await engine.tracker.updateParentage();
  const snapshot = new ProcessSnapshot(engine);
  const processes = port === undefined ? await snapshot.loadPids([pid ?? 0]) : await findListeners(snapshot, port);
  if (processes.length === 0) throw new GleanerError('refused', `no process has pid ${pid}`);
  await snapshot.readFacts(processes, 'executable', 'cwd');

  const ownership = await collectOwnership(snapshot, processes);
  const explanations: Explanation[] = [];
  for (const process of processes) {
    const { owner, evidence } = attributeProcess(ownership, process)[0] ?? {};
    explanations.push({
      pid: process.pid,
      program: getProgram(process),
      cwd: valueOrUndefined(process.cwd)?.path,
      owner: owner && { id: getOwnerId(owner), role: owner.role, pid: owner.pid, live: !owner.ended },
      evidence,
      atOwnersEnd: owner && (await findVerdict(engine, createOwnerSelector(engine, owner as Owner), process)),
      ifNamed: await findVerdict(engine, createProcessSelector([process]), process),
    });
  }
  return explanations;
}
