// Infers an agent's activity from the statuses that other programs report and from its session file. No I/O.

import type { AgentSample } from './conditions.ts';
import type { Progress } from './progress.ts';

export interface ActivityReports extends Progress {
  /** From its hello or beat. */
  activity?: 'working' | 'idle';
  /** Herdr's `agent_status`. */
  paneStatus?: string;
  /** pi-intercom's `status`. */
  intercomStatus?: string;
  membersActive?: boolean;
  /** A member that started after the last message is still running. */
  callHasProcess: boolean;
}

const IS_WORKING_BY_STATUS: Record<string, boolean> = {
  ...{ working: true, busy: true, thinking: true, tool: true },
  ...{ idle: false, done: false, shell: false, blocked: false, waiting: false },
};

/** A hung agent keeps its last status, so one working status among `statuses` is enough. */
function isReportedWorking(statuses: unknown[]): boolean | undefined {
  const results = statuses.map((status) => IS_WORKING_BY_STATUS[/^[a-z]*/.exec(String(status))?.[0] ?? '']);
  return results.includes(true) ? true : results.includes(false) ? false : undefined;
}

function hasCall({ turn, isUnwritten, intercomStatus, membersActive }: ActivityReports): boolean | undefined {
  if (turn) return turn.calls.length > 0;
  if (intercomStatus?.startsWith('tool:')) return true;
  // Fall back to `membersActive`: pi may write no file before the first reply, and Claude Code can be configured not to.
  return isUnwritten ? membersActive : undefined;
}

export function inferActivity(
  reports: ActivityReports,
): Pick<AgentSample, 'working' | 'callInFlight' | 'awaitsPerson'> {
  const { activity, paneStatus, intercomStatus, claude, turn } = reports;
  // Ignore `activity` for Claude Code: its hooks do not fire on Esc or on a granted permission, so it can be stale.
  const reportedWorking = isReportedWorking(
    claude ? [paneStatus, claude.status] : [paneStatus, intercomStatus, activity],
  );
  const call = hasCall(reports);
  const isPrompting =
    paneStatus === 'blocked' || claude?.status === 'waiting' || (!claude && call && activity === 'idle');
  if (isPrompting) return { working: false, callInFlight: call, awaitsPerson: true };
  // In Claude Code's transcript, a permission prompt looks like a call in flight.
  const mayBePrompting = claude && !reportedWorking && activity !== 'working' && !reports.callHasProcess;
  return {
    working: reportedWorking ?? (activity === 'idle' ? false : turn?.awaitsModel),
    callInFlight: reportedWorking === false ? false : call,
    awaitsPerson: mayBePrompting ? undefined : false,
  };
}
