// The reap of a `gleaner run` without a daemon.

import { findWorktree } from '../../integrations/worktree.ts';
import { describeEnvironment } from '../../owners/environment.ts';
import { readAncestorIdentities } from '../../owners/metadata.ts';
import type { Owner } from '../../owners/owner.ts';
import { loadOwners } from '../../owners/store-reader.ts';
import { Ticker } from '../../owners/ticker.ts';
import { getKernelTime } from '../../process/system.ts';
import { readSelf } from '../../process/table.ts';
import type { Engine } from '../../reap/engine.ts';
import { createOwnerSelector } from '../../reap/owner-selector.ts';
import { createReport, logReport, type ReapReport } from '../../reap/report.ts';
import { runReap, waitToSettle } from '../../reap/terminate.ts';
import { type InProcessEngineOptions, openInProcessEngine } from '../in-process-engine.ts';
import { resolveInstancePaths } from '../paths.ts';
import type { RunContext } from './run.ts';

async function registerRunOwner(
  { registry, settings }: Engine,
  { id, cwd, env, wrapped }: RunContext,
): Promise<Owner | undefined> {
  const { row, isSubreaper } = wrapped;
  if (!row) return undefined;
  const self = readSelf();
  const { pid, start } = self;
  // The store may already have a record: from a daemon that has exited, or from the command's own hello.
  return registry.registerOwner(row, {
    source: 'run',
    ids: [id],
    role: 'worker',
    cwd,
    worktree: await findWorktree(cwd).catch(() => undefined),
    environment: describeEnvironment(env, settings.markerKey),
    ancestors: [{ pid, start }, ...readAncestorIdentities(self)],
    wrapper: { pid, start, isSubreaper },
  });
}

export async function reapInProcess(run: RunContext, options: InProcessEngineOptions): Promise<ReapReport> {
  await using handle = await openInProcessEngine({ ...options, maySignal: true });
  const { engine } = handle;
  const owner = await registerRunOwner(engine, run);
  if (!owner) return createReport({ owner: run.id, reason: 'did not start' }, []);
  const ticker = new Ticker(engine);
  ticker.resume();
  const timedOut = await run.completion;
  await ticker.stop();
  // Other owners may have registered while the command ran.
  await loadOwners(resolveInstancePaths().stateDir, engine.registry);

  engine.registry.endOwner(owner, {
    reason: timedOut ? 'timed out' : 'exited',
    at: getKernelTime(),
    includeOwner: timedOut,
  });
  const selector = createOwnerSelector(engine, owner);
  if (run.settle && !timedOut) await waitToSettle(engine, selector, run.settle);
  const report = await runReap(engine, selector, { grace: run.grace, skipGraceSignal: run.wrapped.skipGraceSignal });
  if (report.decisions.length > 0 || report.deferred) logReport(engine.log, report);
  return report;
}
