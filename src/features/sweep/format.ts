// Formatting shared by the sweep report, the status and the high-load notice.
import { formatProcessCount } from '../../common/text.ts';
import { formatBytes } from '../../common/units.ts';
import type { OptIn, Origin } from '../../policy/sweep/facts.ts';
import type { Total } from './cost.ts';

const MAX_LISTED_PORTS = 5;

export const OPT_IN_FLAGS: Record<OptIn, string> = { ended: '--ended', devServers: '--dev-servers' };

export function formatTotal({ processes, cpuPercent, residentBytes, ports }: Total): string {
  const more = ports.length > MAX_LISTED_PORTS ? ` and ${ports.length - MAX_LISTED_PORTS} more` : '';
  const portsText =
    ports.length > 0 ? `, port${ports.length > 1 ? 's' : ''} ${ports.slice(0, MAX_LISTED_PORTS).join(' ')}${more}` : '';
  return `${formatProcessCount(processes)}: ${cpuPercent}% CPU, ${formatBytes(residentBytes)}${portsText}`;
}

export function formatOrigin({ kind, name, host }: Origin, formatPath: (path: string) => string): string {
  const titles = {
    session: `${host} session ${name}`,
    owner: `Agent ${name}`,
    task: `Task ${name}`,
    checkout: `Removed worktree ${formatPath(name)}`,
    folder: `Directory ${formatPath(name)}`,
    'dev-server': `Dev server in ${formatPath(name)}`,
    unknown: name ? `Unknown origin, in ${formatPath(name)}` : 'Unknown origin',
  };
  return titles[kind];
}
