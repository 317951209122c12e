// Checks whether leftovers are the cause of a high load average.
import type { Notice } from '../../common/notice.ts';
import type { Engine } from '../../reap/engine.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import { compareByCost, sumCosts } from './cost.ts';
import { formatTotal } from './format.ts';
import { inspectProcesses, type SweepDecision } from './inspect.ts';
import type { SweepRun } from './options.ts';
import { SweepSelector } from './selector.ts';
import { sweep } from './sweep.ts';
import { UsageSampler } from './usage-sampler.ts';

const TOP_PROCESS_COUNT = 5;

/** Whether `cpuPercent` is at least half the sum of the `TOP_PROCESS_COUNT` highest `allCpuPercents`. */
export function holdsHalfOfTop(cpuPercent: number, allCpuPercents: readonly number[]): boolean {
  const top = allCpuPercents
    .filter((entry) => entry > 0)
    .sort((left, right) => right - left)
    .slice(0, TOP_PROCESS_COUNT);
  return 2 * cpuPercent >= top.reduce((sum, entry) => sum + entry, 0);
}

/** The leftovers if their CPU usage passes `holdsHalfOfTop` among all users' processes; otherwise none. */
async function findHighCpuLeftovers(engine: Engine, run: SweepRun): Promise<SweepDecision[]> {
  const snapshot = new ProcessSnapshot(engine);
  const sampler = await UsageSampler.start(snapshot);
  const rows = await inspectProcesses(new SweepSelector(run), snapshot, sampler);
  const leftovers = rows.filter(({ reap, needs }) => reap || needs === 'ended');
  const { cpuPercent } = sumCosts(leftovers);
  if (cpuPercent === 0) return [];
  // Exclude this process, whose CPU usage comes from the scan.
  const table = (await snapshot.readTable()).filter(({ pid }) => pid !== process.pid);
  await sampler.measure(table);
  return holdsHalfOfTop(
    cpuPercent,
    table.map((entry) => sampler.getCpuPercent(entry) ?? 0),
  )
    ? leftovers
    : [];
}

function formatSummary(rows: readonly SweepDecision[]): string {
  const named = rows
    .toSorted(compareByCost)
    .slice(0, TOP_PROCESS_COUNT)
    .map(({ program, pid }) => `${program} (${pid})`);
  return `${formatTotal(sumCosts(rows))}. Costliest: ${named.join(', ')}.`;
}

/** With `run.reap` it first stops what a plain `sweep --reap` would. Undefined when leftovers are not the cause. */
export async function checkHighLoad(
  engine: Engine,
  stateDir: string,
  run: SweepRun,
  abort: AbortSignal,
): Promise<Notice | undefined> {
  const highCpuLeftovers = await findHighCpuLeftovers(engine, run);
  if (highCpuLeftovers.length === 0 || abort.aborted) return undefined;
  const report = run.reap ? await sweep(engine, stateDir, new SweepSelector(run), { abort }) : undefined;
  const survivors = new Set(report?.left.map(({ pid }) => pid));
  const stopped = (report?.dryRun ? [] : (report?.decisions ?? [])).filter(
    ({ reap, pid }) => reap && !survivors.has(pid),
  );
  const stoppedPids = new Set(stopped.map(({ pid }) => pid));
  const running = highCpuLeftovers.filter(({ pid }) => !stoppedPids.has(pid));
  const command = `gleaner sweep --reap${running.some(({ needs }) => needs) ? ' --ended' : ''}`;
  return {
    kind: 'leftover-test-processes',
    messageId: `leftover-test-processes:${Date.now()}`,
    title:
      running.length > 0 ? 'Leftover processes are loading the machine' : 'Stopped leftovers that loaded the machine',
    text: [
      ...(stopped.length > 0 ? [`Stopped ${formatSummary(stopped)}`] : []),
      ...(running.length > 0
        ? [`Agents left ${formatSummary(running)}`, `See them with \`gleaner\`. To stop them: ${command}`]
        : []),
    ].join('\n'),
  };
}
