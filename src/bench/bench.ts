// Implements `gleaner bench`. The service has no supervisor, socket or watch, so it sends no signals or notices.
import { availableParallelism, cpus, release } from 'node:os';
import { getVersion } from '../common/package.ts';
import { findHolders } from '../features/guard/holders.ts';
import { readOwnerMetadata } from '../owners/metadata.ts';
import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import { OwnerStore } from '../owners/store.ts';
import { Ticker } from '../owners/ticker.ts';
import { readTable } from '../process/table.ts';
import { Engine } from '../reap/engine.ts';
import { requireOwnProcess } from '../reap/validate-owner.ts';
import { BaselineUnavailableError, findHoldersWithLsof, readTableWithPs } from './baselines.ts';
import { checkProcessCapacity } from './resource-limits.ts';
import { measureTiming, type SamplingOptions, type Timing } from './sample.ts';
import { comparePids, compareWithPs, type PidComparison, type TickContext, timeTick } from './tick.ts';
import { getMembersPerOwner, Workload } from './workload.ts';

export interface WorkloadSize {
  /** Total process count, including owners and their members. */
  processes: number;
  owners: number;
  churn: number;
  load: number;
}

export interface BenchResult extends Timing {
  name: 'tick' | 'tick-churn' | 'read-table' | 'holders' | Baseline;
  baseline?: Baseline;
  /** The baseline's median CPU time divided by this result's. */
  ratio?: number;
}

type Baseline = 'ps' | 'lsof';

export interface BenchReport {
  host: ReturnType<typeof describeHost> & { processes: number };
  crowd: WorkloadSize;
  results: BenchResult[];
  checks: Partial<Record<Baseline, PidComparison>>;
  /** The reason for each unavailable baseline. */
  skipped: string[];
}

/** Runs `work`, optionally displaying `label` as progress. */
export type StepRunner = <T>(label: string, work: () => Promise<T>) => Promise<T>;

const HOLDER_COUNT = 3;
const MAX_TIMER_MS = 2 ** 31 - 1;

export const describeHost = () => ({
  gleaner: getVersion(),
  node: process.versions.node,
  platform: process.platform,
  release: release(),
  arch: process.arch,
  cpu: cpus()[0]?.model ?? 'unknown',
  cores: availableParallelism(),
});

async function populateWorkload(
  workload: Workload,
  engine: Engine,
  { processes, owners, load }: WorkloadSize,
): Promise<void> {
  const memberCount = getMembersPerOwner(processes, owners);
  await workload.addUnownedProcesses(processes - owners * (memberCount + 1));
  for (let count = 0; count < owners; count++) workload.owners.push(await workload.startOwner(memberCount));
  for (const { id, pid, cwd } of workload.owners) {
    const process = requireOwnProcess(pid);
    const metadata = await readOwnerMetadata(process, engine.environments, cwd);
    engine.registry.registerOwner(process, { ...metadata, source: 'hello', ids: [id], role: 'worker' });
  }
  // The shell itself stays outside the directory: a shell holder would trigger a Herdr request.
  await workload
    .startShell({ env: { HELD: workload.createDirectory('held') } })
    .startProcesses(HOLDER_COUNT, '(cd "$HELD" && exec cat)');
  await engine.tracker.discoverMembers(engine.registry.liveOwners);
  await workload.addLoad(load);
}

async function runMeasurements(
  workload: Workload,
  service: TickContext,
  size: WorkloadSize,
  sampling: SamplingOptions,
  runStep: StepRunner,
) {
  const { abort } = sampling;
  const processes = (await readTable()).length;
  const report: BenchReport = {
    host: { ...describeHost(), processes },
    crowd: size,
    results: [],
    checks: {},
    skipped: [],
  };
  const recordTiming = async (name: BenchResult['name'], work: () => Promise<Timing>) => {
    const result: BenchResult = { name, ...(await runStep(`timing ${name}`, work)) };
    report.results.push(result);
    return result;
  };
  const compareWithBaseline = async (
    name: Baseline,
    gleanerResults: BenchResult[],
    run: () => unknown,
    check: () => Promise<PidComparison>,
  ) => {
    try {
      report.checks[name] = await runStep(`comparing with ${name}`, check);
      const { cpuMs } = await recordTiming(name, () => measureTiming(run, sampling));
      for (const result of gleanerResults)
        Object.assign(result, { baseline: name, ratio: cpuMs.median / result.cpuMs.median });
    } catch (error) {
      if (!(error instanceof BaselineUnavailableError)) throw error;
      report.skipped.push(error.message);
    }
  };

  const tableResults = [await recordTiming('tick', () => timeTick(service, sampling))];
  const churn = () => workload.replaceChurnProcesses(size.churn);
  if (size.churn > 0) tableResults.push(await recordTiming('tick-churn', () => timeTick(service, sampling, churn)));
  tableResults.push(await recordTiming('read-table', () => measureTiming(readTable, sampling)));
  const runPs = () => readTableWithPs(abort);
  await compareWithBaseline('ps', tableResults, runPs, () => compareWithPs(service, abort));

  const directory = workload.createDirectory('held');
  const findHolderPids = async () => {
    const [found] = await findHolders(service, [directory], { isEmbedded: true, deadline: performance.now() + 10_000 });
    return found?.holders.map(({ pid }) => pid) ?? [];
  };
  const runLsof = () => findHoldersWithLsof(directory, abort);
  await compareWithBaseline(
    'lsof',
    [await recordTiming('holders', () => measureTiming(findHolderPids, sampling))],
    runLsof,
    () => comparePids(findHolderPids, runLsof),
  );
  return report;
}

export async function runBenchmark(
  size: WorkloadSize,
  sampling: SamplingOptions,
  runStep: StepRunner,
): Promise<BenchReport> {
  await checkProcessCapacity(Math.max(size.processes, size.owners) + size.churn + size.load);
  const workload = await Workload.open(sampling.abort);
  await using disposables = new AsyncDisposableStack();
  disposables.defer(() => runStep('cleaning up', () => workload.close()));
  const stateDir = workload.createDirectory('state');
  const engine = new Engine({ settings: { ...DEFAULT_SETTINGS, tick: MAX_TIMER_MS }, stateDirs: [stateDir] });
  const service = { engine, ticker: new Ticker(engine), store: new OwnerStore(stateDir, engine.registry, engine.log) };
  disposables.defer(
    async () => void (await Promise.all([service.ticker.stop(), service.store.close(), engine.close()])),
  );
  await runStep('starting processes', () => populateWorkload(workload, engine, size));
  return await runMeasurements(workload, service, size, sampling, runStep);
}
