// Formats holders as text, with control characters escaped.
import { formatColumns, formatProcessCount, toPrintable } from '../../common/text.ts';
import { formatDuration } from '../../common/units.ts';
import type { Holder, Holders } from './holders.ts';

const STATES = { live: 'live', ended: 'ended', unknown: 'unknown', unmarked: 'no marker' };

const toRow = ({ pid, program, cpuSeconds, ageSeconds, owner, ownerState, blocks }: Holder): string[] => [
  String(pid),
  program,
  formatDuration(cpuSeconds * 1000),
  formatDuration(ageSeconds * 1000),
  owner ? `${owner} (${STATES[ownerState]})` : STATES[ownerState],
  blocks ? '' : 'a shared service: it does not block',
];

/** The last lines are the remediation steps. `maxRows` keeps a refusal short enough for a model's context. */
export function describeHolders(result: Holders, maxRows = Number.POSITIVE_INFINITY): string[] {
  const { held, holders, steps, unreadable, unchecked } = result;
  const path = toPrintable(result.path);
  const count = formatProcessCount(holders.filter(({ blocks }) => blocks).length);
  const notHeldMessage = unchecked ? `Could not tell whether ${path} is in use.` : `Nothing holds ${path}.`;
  const rows = holders.slice(0, maxRows).map(toRow);
  const table = rows.length > 0 ? formatColumns([['PID', 'PROGRAM', 'CPU', 'AGE', 'OWNER'], ...rows]) : [];
  return [
    held ? `${path} is in use by ${count}.` : notHeldMessage,
    ...table.map((line) => `  ${line}`),
    holders.length > maxRows && `  and ${holders.length - maxRows} more, which \`gleaner holders\` lists`,
    unreadable > 0 && `Not seen: the cwd of ${formatProcessCount(unreadable)} cannot be read.`,
    unchecked && `Not checked: ${toPrintable(unchecked)}.`,
    steps.length > 0 && (steps.length > 1 ? 'To free it, in this order:' : 'To free it:'),
    ...steps.map((step) => `  ${step}`),
  ].filter((line) => typeof line === 'string');
}
