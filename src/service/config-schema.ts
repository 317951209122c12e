import * as v from 'valibot';
import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { createDurationSchema, graceSchema, validate } from '../common/schema.ts';
import { sweepSchema } from '../features/sweep/config.ts';
import { notifySchema, runawaySchema, stallWatchSchema, towerRunsSchema } from '../features/watch/config.ts';
import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import { createMatcher } from '../process/details.ts';
import { isSupported } from '../process/system.ts';

// Trimmed, because a name with surrounding whitespace would match no program.
const programSchema = v.pipe(v.string(), v.regex(/\S/, "expected a program's name"), v.trim());

const patternSchema = v.pipe(
  v.string(),
  v.nonEmpty('an empty pattern would match every process'),
  v.rawCheck(({ dataset, addIssue }) => {
    try {
      if (dataset.typed && isSupported()) createMatcher({ patterns: [dataset.value] });
    } catch (error) {
      addIssue({ message: getErrorMessage(error) });
    }
  }),
);

const CGROUPS_EXPECTATION = "expected true, false or a cgroup's directory";

const createListSchema = <Item extends v.GenericSchema<string>>(item: Item) =>
  v.optional(v.pipe(v.array(item), v.maxLength(1000)), []);

export const configSchema = v.strictObject({
  $schema: v.optional(v.string()),
  mode: v.optional(v.picklist(['reap', 'observe']), DEFAULT_SETTINGS.mode),
  tick: v.optional(createDurationSchema(10, 3_600_000, '10ms to 1h'), `${DEFAULT_SETTINGS.tick / 1000}s`),
  grace: v.optional(graceSchema, `${DEFAULT_SETTINGS.grace / 1000}s`),
  markerKey: v.optional(
    v.pipe(v.string(), v.regex(/^[A-Za-z_][A-Za-z0-9_]{0,127}$/, 'expected the name of an environment variable')),
    DEFAULT_SETTINGS.markerKey,
  ),
  sessionRole: v.optional(v.picklist(['session', 'worker']), DEFAULT_SETTINGS.sessionRole),
  autostart: v.optional(v.boolean(), true),
  cgroups: v.optional(
    v.union([v.boolean(), v.pipe(v.string(), v.regex(/^\//, CGROUPS_EXPECTATION))], CGROUPS_EXPECTATION),
    DEFAULT_SETTINGS.cgroups,
  ),
  protect: v.optional(
    v.strictObject({ programs: createListSchema(programSchema), patterns: createListSchema(patternSchema) }),
    {},
  ),
  stallWatch: stallWatchSchema,
  runaway: runawaySchema,
  notify: notifySchema,
  towerRuns: towerRunsSchema,
  sweep: v.optional(sweepSchema, {}),
  slots: v.optional(
    v.strictObject({
      cap: v.optional(v.pipe(v.number(), v.integer(), v.minValue(1))),
      maxLoad: v.optional(v.pipe(v.number(), v.minValue(0))),
      minFreeMemoryMb: v.optional(v.pipe(v.number(), v.minValue(0))),
    }),
    {},
  ),
});

/** The config as the user writes it. */
export type ConfigInput = v.InferInput<typeof configSchema>;
/** The config with defaults applied, and durations in milliseconds. */
export type Config = v.InferOutput<typeof configSchema>;

/** `source` names the input in an error. */
export function parseConfig(input: unknown, source: string): Config {
  const createError = (issues: string) => new GleanerError('usage', `${source}: ${issues}`);
  if (typeof input !== 'object' || input === null || Array.isArray(input)) throw createError('expected a JSON object');
  // valibot would accept an array where it expects an object.
  const arrayEntry = Object.entries(input).find(([key, value]) => key in configSchema.entries && Array.isArray(value));
  if (arrayEntry) throw createError(`${arrayEntry[0]}: takes no list. See docs/config.md`);
  return validate(configSchema, input, createError);
}
