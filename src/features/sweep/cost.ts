// Sums and sorts the resource usage of processes.

/** A process's current resource usage. A value that cannot be read is null. */
export interface Cost {
  /** Of one core. */
  cpuPercent: number | null;
  residentBytes: number | null;
  /** TCP ports on which it listens. */
  ports: number[] | null;
  ageSeconds: number;
}

/** A process as a report shows it. */
export interface ProcessSummary extends Cost {
  pid: number;
  program: string;
  /** What the program is known to be, such as `a dev server`. */
  label?: string;
}

export const sortUniquePorts = (ports: number[]): number[] => [...new Set(ports)].sort((left, right) => left - right);

export interface Total {
  processes: number;
  cpuPercent: number;
  residentBytes: number;
  ports: number[];
}

export const sumCosts = (costs: readonly Cost[]): Total => ({
  processes: costs.length,
  cpuPercent: costs.reduce((sum, { cpuPercent }) => sum + (cpuPercent ?? 0), 0),
  residentBytes: costs.reduce((sum, { residentBytes }) => sum + (residentBytes ?? 0), 0),
  ports: sortUniquePorts(costs.flatMap(({ ports }) => ports ?? [])),
});

type ResourceUsage = Pick<Cost, 'cpuPercent' | 'residentBytes'>;

/** One busy core scores the same as 2 GiB, so that a single CPU tick does not reorder a list. */
const getCostScore = ({ cpuPercent, residentBytes }: ResourceUsage): number =>
  (cpuPercent ?? 0) / 100 + (residentBytes ?? 0) / 2 ** 31;

export const compareByCost = (left: ResourceUsage, right: ResourceUsage): number =>
  getCostScore(right) - getCostScore(left);

/** Groups `items` by `getKey`. Groups and their members are in descending order of cost. */
export function groupByCost<Item extends Cost>(items: Iterable<Item>, getKey: (item: Item) => string) {
  const groups = Map.groupBy(items, getKey) as Map<string, [Item, ...Item[]]>;
  return [...groups.values()]
    .map((members) => ({ members: members.sort(compareByCost), total: sumCosts(members) }))
    .sort((left, right) => compareByCost(left.total, right.total));
}
