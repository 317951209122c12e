// The values of `gleaner metrics`. Labels come from fixed sets, which bounds the number of series.

import { getVersion } from '../../common/package.ts';
import { SIGNALS } from '../../features/watch/conditions.ts';
import { readIncidents } from '../../features/watch/state-file.ts';
import { ROLES } from '../../owners/owner.ts';
import { getProcessKey } from '../../policy/tree.ts';
import { mayBeRunning } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import type { Engine } from '../../reap/engine.ts';
import { listOwners } from '../../reap/requests.ts';
import type { ServiceContext } from '../context.ts';
import type { Metric } from '../metrics-text.ts';

function createMetric(name: string, help: string, samples: number | Metric['samples']): Metric {
  const type = name.endsWith('_total') ? 'counter' : 'gauge';
  return { name: `gleaner_${name}`, type, help, samples: Array.isArray(samples) ? samples : [{ value: samples }] };
}

const createLabelledSamples = (label: string, counts: Iterable<readonly [string, number]>): Metric['samples'] =>
  [...counts].map(([name, value]) => ({ labels: { [label]: name }, value }));

/** The metrics that need no running service. `isUp` is the value of `gleaner_up`. */
export async function readStateMetrics(engine: Engine, stateDir: string, isUp: boolean): Promise<Metric[]> {
  const [owners, incidents] = await Promise.all([listOwners(engine), readIncidents(stateDir)]);
  const groups = ROLES.flatMap((role) =>
    ['live', 'ended'].map((state) => ({
      labels: { role, state },
      owners: owners.filter((owner) => owner.role === role && owner.live === (state === 'live')),
    })),
  );
  const members = groups.map(({ labels, owners }) => ({
    labels,
    value: owners.reduce((sum, { snapshot }) => sum + snapshot, 0),
  }));
  const bySignal = SIGNALS.map(
    (name) => [name, incidents.filter(({ signals }) => signals.includes(name)).length] as const,
  );
  return [
    createMetric('up', 'Whether a service runs.', Number(isUp)),
    createMetric('info', 'The version and the mode.', [
      { labels: { version: getVersion(), mode: engine.settings.mode }, value: 1 },
    ]),
    createMetric(
      'owners',
      'Registered owners. An ended one counts while something of it runs.',
      groups.map(({ labels, owners }) => ({ labels, value: owners.length })),
    ),
    createMetric('members', 'Running processes that owners started.', members),
    createMetric('incidents', 'Open incidents.', incidents.length),
    createMetric(
      'incident_signals',
      'Open incidents in which that signal was told.',
      createLabelledSamples('signal', bySignal),
    ),
  ];
}

/** Subscribes to the service's events. Returns a function that reads the counters. */
export function startCounters(
  context: ServiceContext,
  watch: { samples: number; countPendingNotices(): number },
): () => Metric[] {
  const { engine, supervisor, events, ticker } = context;
  const totals = { reaps: 0, deferred: 0, targets: 0, termed: 0, killed: 0, spared: 0 };
  const notices = new Map(['stall', 'runaway'].map((kind) => [kind, 0]));
  const survivors = new Map<string, Identity>();
  const countSurvivors = () => {
    for (const [key, process] of survivors) if (!mayBeRunning(process)) survivors.delete(key);
    return survivors.size;
  };

  events.on('notice', ({ kind }) => notices.set(kind, (notices.get(kind) ?? 0) + 1));
  supervisor.on('reaped', (report) => {
    if (report.dryRun) return;
    totals.reaps++;
    if (report.deferred) totals.deferred++;
    for (const field of ['targets', 'termed', 'killed', 'spared'] as const) totals[field] += report[field];
    if (report.left.length === 0) return;
    countSurvivors();
    const left = new Set(report.left.map(({ pid }) => pid));
    for (const { pid, start } of report.decisions)
      if (left.has(pid)) survivors.set(getProcessKey({ pid, start }), { pid, start });
  });

  return () => [
    createMetric('ticks_total', 'Ticks.', ticker.stats.ticks),
    createMetric('tick_cost_seconds_total', 'CPU time of those ticks.', ticker.stats.seconds),
    createMetric(
      'tick_interval_seconds',
      'The present time between ticks.',
      (ticker.stats.intervalMs || engine.settings.tick) / 1000,
    ),
    createMetric('reaps_total', 'Reaps, dry runs aside.', totals.reaps),
    createMetric('reaps_deferred_total', 'Reaps in which some process could not be evaluated.', totals.deferred),
    createMetric('reap_targets_total', 'Processes that reaps set out to end.', totals.targets),
    createMetric('reap_spared_total', 'Processes that reaps spared.', totals.spared),
    createMetric(
      'signals_total',
      'Processes that were sent that signal.',
      createLabelledSamples('signal', [
        ['SIGTERM', totals.termed],
        ['SIGKILL', totals.killed],
      ]),
    ),
    createMetric('survivors', 'Targets that outlived their reap and still run.', countSurvivors()),
    createMetric('watch_samples_total', 'Samples of the watch.', watch.samples),
    createMetric('notices_total', 'Notices.', createLabelledSamples('kind', notices)),
    createMetric('notices_untold', 'Notices that wait for a tower.', watch.countPendingNotices()),
  ];
}
