import type { SweepRun } from '../../../features/sweep/options.ts';
import { SweepSelector } from '../../../features/sweep/selector.ts';
import { type SweepReport, sweep } from '../../../features/sweep/sweep.ts';
import type { PendingTableRead } from '../../../features/sweep/usage-sampler.ts';
import type { CommandContext } from '../dispatcher.ts';

interface SweepRequest {
  run: SweepRun;
  /** A read of the process table that the caller has already started. */
  table?: PendingTableRead;
}

export async function handleSweep({ run, table }: SweepRequest, context: CommandContext): Promise<SweepReport> {
  const { service } = context;
  await using handle = await context.openEngine({ requiresIntactStore: run.reap });
  const { engine, paths } = handle;
  const report = await sweep(engine, paths.stateDir, new SweepSelector(run), { table, abort: service?.stopping });
  if (report.termed > 0) service?.supervisor.reevaluate();
  return report;
}
