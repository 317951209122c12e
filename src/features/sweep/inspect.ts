// Turns one sweep scan into report rows. Sends no signal and takes no lock.
import { forEachYielding } from '../../common/async.ts';
import type { Decision, ProcessFacts } from '../../policy/facts.ts';
import { planInSteps } from '../../policy/plan.ts';
import type { OptIn, Origin, SweepVerdict } from '../../policy/sweep/facts.ts';
import { findProcess, getProcessKey } from '../../policy/tree.ts';
import { type ScanResult, scanAndPlan } from '../../reap/collect-facts.ts';
import type { ProcessSnapshot } from '../../reap/snapshot.ts';
import type { ProcessSummary } from './cost.ts';
import type { SweepSelector } from './selector.ts';
import type { UsageSampler } from './usage-sampler.ts';

export interface SweepDecision extends Decision, ProcessSummary {
  origin: Origin;
  /** It is kept, but would be stopped with that option. */
  needs?: OptIn;
}

const UNKNOWN: Origin = { kind: 'unknown', name: '' };

export const getOriginKey = ({ origin }: { origin: Origin }): string => `${origin.kind}:${origin.name}`;

export function createRow(
  decision: Decision,
  verdict: SweepVerdict | undefined,
  summary: ProcessSummary,
  needs?: OptIn,
): SweepDecision {
  // The protections report a pane as `shared-service`. Prefer the sweep's more specific rule.
  const isInPane =
    decision.rule === 'shared-service' && (verdict?.rule === 'live-pane' || verdict?.rule === 'not-detached');
  const { rule, reason } = isInPane ? verdict : decision;
  const { pid, start, program, reap } = decision;
  const { label, cpuPercent, residentBytes, ports, ageSeconds } = summary;
  const origin = verdict?.origin ?? UNKNOWN;
  return {
    pid,
    start,
    program,
    reap,
    rule,
    reason,
    needs,
    origin,
    label,
    cpuPercent,
    residentBytes,
    ports,
    ageSeconds,
  };
}

/** The targets that each disabled option would add. Needs a full plan, since protections and children count. */
async function planOptIns(selector: SweepSelector, { facts }: ScanResult) {
  const neededOptions = new Set<OptIn | undefined>();
  await forEachYielding(selector.verdicts.values(), ({ needs }) => neededOptions.add(needs));
  const targets = new Map<string, { needs: OptIn; decision: Decision; verdict?: SweepVerdict }>();
  for (const needs of (['devServers', 'ended'] as const).filter((option) => neededOptions.has(option))) {
    const optInVerdicts = new Map<string, SweepVerdict>();
    await forEachYielding(
      planInSteps(facts, selector.createScope({ ...selector.run.policy, [needs]: true }, optInVerdicts)),
      (decision) => {
        if (decision?.reap)
          targets.set(getProcessKey(decision), {
            needs,
            decision,
            verdict: optInVerdicts.get(getProcessKey(decision)),
          });
      },
    );
  }
  return targets;
}

/** One row for each process that has a decision. */
export async function inspectProcesses(
  selector: SweepSelector,
  snapshot: ProcessSnapshot,
  sampler: UsageSampler,
): Promise<SweepDecision[]> {
  const scan = await scanAndPlan(snapshot.engine, selector, undefined, snapshot);
  const optIns = await planOptIns(selector, scan);
  const verdicts = new Map<string, { needs?: OptIn; decision: Decision; verdict?: SweepVerdict }>();
  await forEachYielding(scan.decisions, (decision) => {
    verdicts.set(getProcessKey(decision), { decision, verdict: selector.verdicts.get(getProcessKey(decision)) });
  });
  await forEachYielding(optIns, ([key, withOptIn]) => {
    const withoutOptIn = verdicts.get(key);
    if (withoutOptIn?.decision.reap) return;
    const { decision, verdict } = withoutOptIn?.verdict?.needs === withOptIn.needs ? withoutOptIn : withOptIn;
    verdicts.set(key, { needs: withOptIn.needs, decision: { ...decision, reap: false }, verdict });
  });

  const processes: ProcessFacts[] = [];
  await forEachYielding(verdicts.values(), ({ decision }) => {
    const process = findProcess(snapshot, decision);
    if (process) processes.push(process);
  });
  await Promise.all([sampler.measure(processes), snapshot.readFacts(processes, 'sockets')]);
  const rows: SweepDecision[] = [];
  await forEachYielding(verdicts.values(), ({ needs, decision, verdict }) => {
    const process = findProcess(snapshot, decision);
    if (process) rows.push(createRow(decision, verdict, sampler.getSummary(process), needs));
  });
  return rows;
}
