// Formats a sweep report as text.
import { formatCount, formatProcessCount } from '../../common/text.ts';
import { groupByCost, sumCosts } from './cost.ts';
import { formatOrigin, formatTotal, OPT_IN_FLAGS } from './format.ts';
import { getOriginKey, type SweepDecision } from './inspect.ts';
import {
  abbreviatePath,
  colorize,
  formatHeadingRow,
  formatProblems,
  formatProcessRow,
  wrapCommandLine,
  wrapText,
} from './process-listing.ts';
import type { SweepReport } from './sweep.ts';

const WIDTHS = { program: 15, ports: 6 };

const formatExplanation = ({ reason, needs }: SweepDecision): string =>
  needs ? `${reason}; stopped only with ${OPT_IN_FLAGS[needs]}` : reason;

/** Rows with the same explanation are adjacent, and it is printed once below them. */
function formatGroup(
  members: [SweepDecision, ...SweepDecision[]],
  formatVerdict: (line: SweepDecision) => string,
): string[] {
  const formatRow = (line: SweepDecision) =>
    `${formatVerdict(line)} ${formatProcessRow(line, line.program, WIDTHS)} ${line.rule}`;
  return [
    ...wrapText(formatOrigin(members[0].origin, abbreviatePath)).map((line) => colorize('bold', line)),
    ...groupByCost(members, formatExplanation).flatMap(({ members: decisions }) => [
      ...decisions.map(formatRow),
      ...wrapText(formatExplanation(decisions[0]), ' '.repeat(13)).map((line) => colorize('dim', line)),
    ]),
  ];
}

/** `reapCommand` holds the words of the command that carries out this report. */
export function formatSweepReport(report: SweepReport, reapCommand: string[]): string[] {
  const { decisions, dryRun, left, killed, deferred, spotlight } = report;
  const survivors = new Set(left.map(({ pid }) => pid));
  const formatVerdict = ({ reap, pid }: SweepDecision) =>
    reap ? colorize('red', dryRun ? 'reap' : survivors.has(pid) ? 'LEFT' : 'gone') : 'keep';
  const table = groupByCost(decisions, getOriginKey).flatMap(({ members }) => [
    ...formatGroup(members, formatVerdict),
    '',
  ]);

  const stopped = decisions.filter(({ reap, pid }) => reap && !survivors.has(pid));
  const outcome = [
    stopped.length > 0 ? `${dryRun ? 'Would stop' : 'Stopped'} ${formatTotal(sumCosts(stopped))}` : 'Nothing to stop',
    killed > 0 && `${killed} needed SIGKILL`,
    decisions.length > report.targets && `${decisions.length - report.targets} kept`,
    left.length > 0 && `${formatProcessCount(left.length)} still running: see \`gleaner why ${left[0]?.pid}\``,
  ];
  const optIns = Object.entries(OPT_IN_FLAGS).flatMap(([option, flag]) => {
    const rows = decisions.filter(({ needs }) => needs === option);
    if (rows.length === 0) return [];
    return [
      ...wrapText(`With ${flag}, another ${formatTotal(sumCosts(rows))}.`),
      ...wrapCommandLine([...reapCommand, flag], '  '),
    ];
  });
  return [
    ...(table.length > 0 ? [colorize('dim', `     ${formatHeadingRow(WIDTHS)} RULE`)] : []),
    ...table,
    ...formatProblems(
      [...report.problems, ...(deferred ? [`could not evaluate everything: ${deferred}`] : [])],
      decisions,
    ),
    ...(spotlight === undefined
      ? []
      : [`Hid ${formatCount(spotlight, 'more directory', 'more directories')} from Spotlight.`]),
    ...wrapText(`${outcome.filter(Boolean).join('; ')}.`),
    ...(dryRun && stopped.length > 0 ? wrapCommandLine(reapCommand, '  ') : []),
    ...optIns,
  ];
}
