// Formats the status as text.
import { formatCount } from '../../common/text.ts';
import { formatDuration } from '../../common/units.ts';
import { type ProcessSummary, sumCosts } from '../sweep/cost.ts';
import { formatOrigin, formatTotal } from '../sweep/format.ts';
import {
  abbreviatePath,
  colorize,
  formatHeadingRow,
  formatProblems,
  formatProcessRow,
  wrapCommandLine,
  wrapText,
} from '../sweep/process-listing.ts';
import type { AgentStatus } from './agents.ts';
import type { LeftoverGroup } from './leftovers.ts';
import type { Status } from './status.ts';

const WIDTHS = { program: 30, ports: 17 };
const MAX_ROWS = 10;
const MAX_GROUPS = 20;
const HIGH_CPU_PERCENT = 50;

const formatTitle = (text: string): string[] => wrapText(text).map((line) => colorize('bold', line));

const formatHeading = (name: string): string[] => [
  colorize('bold', name),
  colorize('dim', `    ${formatHeadingRow(WIDTHS)}`.trimEnd()),
];

function formatSummaryRow(summary: ProcessSummary): string {
  const label = summary.label?.replace(/^an? /, '');
  const program = label && label !== summary.program ? `${summary.program} (${label})` : summary.program;
  const line = `    ${formatProcessRow(summary, program, WIDTHS)}`.trimEnd();
  return (summary.cpuPercent ?? 0) >= HIGH_CPU_PERCENT ? colorize('red', line) : line;
}

function formatSummaryRows(processes: readonly ProcessSummary[], maxRows: number): string[] {
  const visibleCount = processes.length > maxRows ? maxRows - 1 : maxRows;
  const rest = processes.slice(visibleCount);
  const overflowLines = rest.length > 0 ? wrapText(`and another ${formatTotal(sumCosts(rest))}`, ' '.repeat(12)) : [];
  return [...processes.slice(0, visibleCount).map(formatSummaryRow), ...overflowLines];
}

function formatAgent(
  { name, owner, role, pane, cwd, atEnd, covered, cpuSeconds, processes }: AgentStatus,
  maxRows: number,
): string[] {
  const facts = [owner && `${role} ${owner}`, pane && `pane ${pane}`].filter(Boolean).join(', ');
  const cpuText = cpuSeconds === undefined ? '' : ` It has used ${formatDuration(cpuSeconds * 1000)} of CPU in all.`;
  return [
    ...formatTitle(
      `${name}${facts && ` (${facts})`} in ${cwd === null ? 'a directory that cannot be seen' : abbreviatePath(cwd)}`,
    ),
    ...formatSummaryRows(processes, maxRows),
    ...wrapText(atEnd + cpuText, '  ').map((line) => colorize(covered ? 'dim' : 'yellow', line)),
  ];
}

function formatLeftoverGroup({ origin, swept, reason, command, processes }: LeftoverGroup, maxRows: number): string[] {
  const isCoveredByFooter = swept && !command.includes('--dev-servers');
  return [
    ...formatTitle(formatOrigin(origin, abbreviatePath)),
    ...formatSummaryRows(processes, maxRows),
    ...wrapText(`${reason.replace(/^./, (first) => first.toUpperCase())}.`, '  ').map((line) => colorize('dim', line)),
    ...(isCoveredByFooter ? [] : wrapCommandLine(['If unwanted:', ...command.split(' ')], '  ')),
  ];
}

const formatSection = (name: string, groups: string[][]): string[] =>
  groups.length > 0 ? [...formatHeading(name), ...groups.flatMap((lines) => [...lines, ''])] : [];

function formatIncidents({ incidents }: Status): string[] {
  const lines = incidents.flatMap((incident) => [
    ...formatTitle(incident.title),
    ...wrapText(incident.steps, '  '),
    '',
  ]);
  return lines.length > 0 ? [colorize('bold', 'INCIDENTS'), ...lines] : [];
}

function formatFooter({ agents, leftovers, reclaimable }: Status): string[] {
  const { command } = reclaimable;
  if (command)
    return [...formatTitle(`Reaping would free ${formatTotal(reclaimable)}`), ...wrapCommandLine([command], '  ')];
  if (leftovers.length > 0) return ['Nothing is proven to be left over. Each group above has its own command.'];
  return [
    `${agents.length > 0 ? `${formatCount(agents.length, 'agent')} running` : 'No agents running'}, and no leftovers.`,
  ];
}

/** Each group lists at most `maxRows` processes. `footer` must stay visible if `body` is truncated. */
export function formatStatus(status: Status, maxRows = MAX_ROWS): { body: string[]; footer: string[] } {
  const { agents, leftovers, problems } = status;
  const omittedCount = leftovers.length - MAX_GROUPS;
  return {
    body: [
      ...formatSection(
        'AGENTS',
        agents.map((agent) => formatAgent(agent, maxRows)),
      ),
      ...formatSection(
        'LEFTOVERS',
        leftovers.slice(0, MAX_GROUPS).map((group) => formatLeftoverGroup(group, maxRows)),
      ),
      ...(omittedCount > 0 ? [`And ${omittedCount} more that cost less: see \`gleaner sweep\`.`, ''] : []),
      ...formatIncidents(status),
      ...formatProblems(
        problems,
        [...agents, ...leftovers].flatMap(({ processes }) => processes),
      ),
    ],
    footer: formatFooter(status),
  };
}
