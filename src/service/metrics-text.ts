// Prometheus's text format.

export interface Metric {
  name: string;
  type: 'counter' | 'gauge';
  help: string;
  samples: { labels?: Record<string, string>; value: number }[];
}

function formatLabels(labels: Record<string, string> = {}): string {
  const escapeValue = (value: string) => value.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
  const pairs = Object.entries(labels).map(([name, value]) => `${name}="${escapeValue(value)}"`);
  return pairs.length > 0 ? `{${pairs.join(',')}}` : '';
}

export const formatMetricLines = (metrics: readonly Metric[]): string[] =>
  metrics.flatMap(({ name, type, help, samples }) => [
    `# HELP ${name} ${help}`,
    `# TYPE ${name} ${type}`,
    ...samples.map(({ labels, value }) => `${name}${formatLabels(labels)} ${value}`),
  ]);

export const formatMetricsText = ({ metrics }: { metrics: readonly Metric[] }): string =>
  `${formatMetricLines(metrics).join('\n')}\n`;
