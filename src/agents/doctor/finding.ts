import { GleanerError, getErrorMessage } from '../../common/errors.ts';

export interface Finding {
  check: string;
  /** `gap`: works with a limitation. `unknown`: could not be determined, which does not imply `ok`. */
  status: 'ok' | 'gap' | 'failed' | 'unknown';
  detail: string;
  /** The suggested fix. */
  next?: string;
}

export type Outcome = Omit<Finding, 'check'>;

export const createSuccess = (detail: string): Outcome => ({ status: 'ok', detail });
export const createWarning = (detail: string, next: string): Outcome => ({ status: 'gap', detail, next });
export const createFailure = (detail: string, next: string): Outcome => ({ status: 'failed', detail, next });
export const createUnknown = (detail: string, next: string): Outcome => ({ status: 'unknown', detail, next });

export const REPORT_BUG_HINT = 'Report this, with the output of: gleaner doctor --json';

/** Checks by name. A check returns undefined if it does not apply to this system. */
export type Checks = Record<string, () => Promise<Outcome | undefined> | Outcome | undefined>;

/** Runs `checks` sequentially. An exception becomes a `failed` or `unknown` finding. */
export async function* runChecks(checks: Checks): AsyncGenerator<Finding> {
  for (const [check, run] of Object.entries(checks)) {
    try {
      const outcome = await run();
      if (outcome) yield { check, ...outcome };
    } catch (error) {
      const isCertain = error instanceof GleanerError && error.kind !== 'unknown';
      yield {
        check,
        ...(isCertain ? createFailure : createUnknown)(getErrorMessage(error), 'Mend that, then run: gleaner doctor'),
      };
    }
  }
}
