// Formats a reap report as text.
import { formatColumns, formatProcessCount, toPrintable } from '../common/text.ts';
import type { ReapReport } from '../reap/report.ts';
import { EXIT } from './output.ts';

export function formatReapReport({
  decisions,
  left,
  dryRun,
  targets,
  killed,
  spared,
  deferred,
  refused,
}: ReapReport): string[] {
  const survivors = new Set(left.map(({ pid }) => pid));
  const rows = decisions.map(({ pid, program, reap, rule, reason }) => {
    const result = dryRun ? 'would stop' : survivors.has(pid) ? 'still runs' : 'stopped';
    return [String(pid), program, reap ? result : rule === 'deferred' ? 'not evaluated' : 'spared', rule, reason];
  });
  const stopped = formatProcessCount(targets - left.length);
  const total = [
    targets === 0 ? 'Nothing to stop' : `${dryRun ? 'Would stop' : 'Stopped'} ${stopped}`,
    killed > 0 && `${killed} needed SIGKILL`,
    spared > 0 && `${spared} spared`,
    left.length > 0 && `${left.length} still running: see \`gleaner why ${left[0]?.pid}\``,
    refused,
  ];
  return [
    ...(rows.length > 0 ? formatColumns([['PID', 'PROGRAM', 'RESULT', 'RULE', 'WHY'], ...rows]) : []),
    `${total.filter(Boolean).join('; ')}.`,
    ...(deferred ? [toPrintable(`Could not evaluate everything: ${deferred}. Try again.`)] : []),
  ];
}

export function getReapExitStatus({ left, deferred }: ReapReport): number {
  return left.length > 0 ? EXIT.refused : deferred ? EXIT.unknown : EXIT.done;
}
