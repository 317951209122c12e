import { type OpenIncident, readIncidents } from '../../../features/watch/state-file.ts';
import { readStateMetrics } from '../../components/metrics.ts';
import type { Metric } from '../../metrics-text.ts';
import type { CommandContext } from '../dispatcher.ts';

export async function handleMetrics(
  _: object,
  { openEngine, service }: CommandContext,
): Promise<{ metrics: Metric[] }> {
  await using handle = await openEngine({ requiresIntactStore: true });
  const stateMetrics = await readStateMetrics(handle.engine, handle.paths.stateDir, service !== undefined);
  return { metrics: [...stateMetrics, ...(service?.metricCollectors.flatMap((collect) => collect()) ?? [])] };
}

export async function handleIncidents(_: object, { getPaths }: CommandContext): Promise<{ incidents: OpenIncident[] }> {
  return { incidents: await readIncidents(getPaths().stateDir) };
}
