import * as v from 'valibot';
import { DURATION_FORMS } from '../../common/duration.ts';
import { durationSchema, periodSchema } from '../../common/schema.ts';

/** Milliseconds; infinite for `0` and `"disabled"`, which mean never. */
export const thresholdSchema = v.pipe(
  v.union([v.literal('disabled'), durationSchema], `expected ${DURATION_FORMS}, or "disabled"`),
  v.transform((value) => (value === 'disabled' || value === 0 ? Number.POSITIVE_INFINITY : value)),
);

const directoriesSchema = v.array(v.pipe(v.string(), v.startsWith('/', 'expected an absolute path')));

export const sweepSchema = v.strictObject({
  minAge: v.optional(thresholdSchema, '2h'),
  doneGrace: v.optional(thresholdSchema, '2h'),
  blockedIdle: v.optional(thresholdSchema, '24h'),
  orphanMinAge: v.optional(thresholdSchema, '24h'),
  grace: v.optional(durationSchema, '5s'),
  claudeConfigDirs: v.optional(directoriesSchema, []),
  tmpBases: v.optional(directoriesSchema, []),
  /** The load average per core from which the daemon looks for leftovers; 0 for never. */
  highLoad: v.optional(v.pipe(v.number(), v.minValue(0)), 1),
  /** How often it reads the load. */
  loadInterval: v.optional(periodSchema, '1m'),
  reapOnLoad: v.optional(v.boolean(), false),
});

export type SweepConfig = v.InferOutput<typeof sweepSchema>;
