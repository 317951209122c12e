// Times are on the clock of `performance.now()`.

import { withTimeout } from '../../common/async.ts';
import { GleanerError } from '../../common/errors.ts';

/** Well below the hook timeout, after which an agent host runs the tool call unchecked. */
const DEADLINE_MS = 5000;
/** Calls to git and Herdr time out this much earlier, so that the error can name the program. */
const MARGIN_MS = 1000;

export const getIntegrationTimeout = (deadline: number): number =>
  Math.max(0, deadline - MARGIN_MS - performance.now());

/** Passes a deadline to `work`, and rejects if `work` has not settled by then. */
export async function withDeadline<T>(work: (deadline: number) => Promise<T>): Promise<T> {
  const error = new GleanerError('unknown', `no answer within ${DEADLINE_MS / 1000} s`);
  return withTimeout(DEADLINE_MS, work(performance.now() + DEADLINE_MS), { error });
}
