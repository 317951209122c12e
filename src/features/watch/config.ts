import * as v from 'valibot';
import { periodSchema } from '../../common/schema.ts';

const createNumberSchema = (fallback: number, max: number) =>
  v.optional(v.pipe(v.number(), v.minValue(0), v.maxValue(max)), fallback);

/** A number of samples, which are a minute apart unless `stallWatch.sample` says otherwise. 0 turns its signal off. */
const createMinutesSchema = (fallback: number) =>
  v.optional(v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(10_080)), fallback);

const enabledSchema = v.optional(v.boolean(), true);

export const stallWatchSchema = v.optional(
  v.strictObject({
    enabled: enabledSchema,
    sample: v.optional(periodSchema, '1m'),
    cpuMinutes: createMinutesSchema(5),
    cpuPercent: createNumberSchema(75, 100_000),
    missingMinutes: createMinutesSchema(3),
    silentMinutes: createMinutesSchema(30),
    stuckCallMinutes: createMinutesSchema(60),
    abandonedMinutes: createMinutesSchema(10),
    remindMinutes: createMinutesSchema(60),
  }),
  {},
);

export const runawaySchema = v.optional(
  v.strictObject({
    enabled: enabledSchema,
    cpuMinutes: createMinutesSchema(30),
    cpuPercent: createNumberSchema(80, 100_000),
    members: createNumberSchema(50, 10_000_000),
    memoryMegabytes: createNumberSchema(8192, 2 ** 30),
  }),
  {},
);

const ARGV_MESSAGE = 'expected a program and its arguments, such as ["logger", "-t", "gleaner"]';

export const notifySchema = v.optional(
  v.strictObject({
    command: v.optional(
      v.pipe(
        v.array(v.string(), ARGV_MESSAGE),
        v.minLength(1, ARGV_MESSAGE),
        v.check((argv) => Boolean(argv[0]), ARGV_MESSAGE),
      ),
    ),
    timeout: v.optional(periodSchema, '10s'),
    herdr: enabledSchema,
  }),
  {},
);

export const towerRunsSchema = v.optional(v.strictObject({ enabled: enabledSchema }), {});

export interface WatchConfig {
  stallWatch: v.InferOutput<typeof stallWatchSchema>;
  runaway: v.InferOutput<typeof runawaySchema>;
  notify: v.InferOutput<typeof notifySchema>;
  towerRuns: v.InferOutput<typeof towerRunsSchema>;
}
