// One run's options, from the command line or the library, over the environment and the config.
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import * as v from 'valibot';
import { DURATION_FORMS } from '../../common/duration.ts';
import { GleanerError } from '../../common/errors.ts';
import { durationSchema, validate } from '../../common/schema.ts';
import { formatDuration } from '../../common/units.ts';
import type { SweepPolicy } from '../../policy/sweep/facts.ts';
import type { Tasks } from '../../policy/sweep/sources.ts';
import { type SweepConfig, thresholdSchema } from './config.ts';
import { parseTasks, readTaskFile, type TaskInput, taskIdSchema } from './task-file.ts';
import { isPathAllowed } from './test-guard.ts';

export const MIN_AGE_FLOOR_MS = 10 * 60_000;

/** A duration is text such as `"2h"`, or a number of seconds. */
export interface SweepOptions {
  /** Stop the targets. Without it a sweep only reports. */
  reap?: boolean;
  /** Also target the orphans of ended sessions and of removed worktrees. */
  ended?: boolean;
  /** Also target old detached dev servers. */
  devServers?: boolean;
  minAge?: string | number;
  orphanMinAge?: string | number;
  doneGrace?: string | number;
  blockedIdle?: string | number;
  grace?: string | number;
  claudeConfigDirs?: readonly string[];
  tmpBases?: readonly string[];
  /** Task state in place of TaskYou's: the list, or the path of a JSON file that holds it. */
  tasks?: readonly TaskInput[] | string;
  /** Limit the sweep to these tasks. */
  taskIds?: readonly (string | number)[];
  /** Tear those tasks down, whatever their state. */
  explicit?: boolean;
  /** Tell Spotlight not to index the scratchpads. */
  spotlight?: boolean;
}

export interface SweepRun {
  policy: SweepPolicy;
  reap: boolean;
  spotlight: boolean;
  grace: number;
  claudeConfigDirs: string[];
  tmpBases: string[];
  tasks?: Tasks;
  /** git is queried for removed worktrees in the repository that contains it. */
  cwd: string;
}

const flagSchema = v.optional(v.boolean(), false);
const directoriesSchema = v.optional(v.array(v.pipe(v.string(), v.nonEmpty('expected a path'))), []);
const disabledSchema = v.pipe(
  v.literal('disabled'),
  v.transform(() => Number.POSITIVE_INFINITY),
);
const ageSchema = v.optional(v.union([disabledSchema, durationSchema], `expected ${DURATION_FORMS}, or "disabled"`));

const optionsSchema = v.strictObject({
  reap: flagSchema,
  ended: flagSchema,
  devServers: flagSchema,
  explicit: flagSchema,
  spotlight: flagSchema,
  minAge: ageSchema,
  orphanMinAge: ageSchema,
  doneGrace: v.optional(thresholdSchema),
  blockedIdle: v.optional(thresholdSchema),
  grace: v.optional(durationSchema),
  claudeConfigDirs: directoriesSchema,
  tmpBases: directoriesSchema,
  tasks: v.optional(v.unknown()),
  taskIds: v.optional(v.array(taskIdSchema), []),
});

const createUsageError = (message: string) => new GleanerError('usage', message);

function readDurationVariable(name: string): number | undefined {
  const value = process.env[name];
  return value ? validate(durationSchema, value, (fault) => createUsageError(`${name}: ${fault}`)) : undefined;
}

/** The resolved, allowed directories of the first non-empty list. */
const selectDirectories = (...lists: (string | undefined)[][]): string[] =>
  (lists.find((list) => list.length > 0) ?? [])
    .flatMap((directory) => (directory ? resolve(directory) : []))
    .filter(isPathAllowed);

/** Validates `input` before any process is read. */
export async function resolveRun(input: SweepOptions, config: SweepConfig, cwd: string): Promise<SweepRun> {
  const options = validate(optionsSchema, input, createUsageError);
  const { reap, ended, devServers, explicit, spotlight, taskIds, tasks } = options;
  const minAge = options.minAge ?? readDurationVariable('PROCESS_HYGIENE_MIN_AGE_S') ?? config.minAge;
  if (reap && minAge < MIN_AGE_FLOOR_MS) {
    throw createUsageError(
      `a minimum age of ${formatDuration(minAge)} is too short to reap by: give 10m or more, or only report`,
    );
  }
  if (explicit && taskIds.length === 0) throw createUsageError('--explicit needs the task to tear down: --task ID');

  const { CLAUDE_CONFIG_DIR, CLAUDE_CODE_TMPDIR } = process.env;
  const defaultBase = process.platform === 'darwin' ? '/tmp' : tmpdir();
  return {
    policy: {
      minAge,
      orphanMinAge: options.orphanMinAge ?? config.orphanMinAge,
      doneGrace: options.doneGrace ?? config.doneGrace,
      blockedIdle: options.blockedIdle ?? config.blockedIdle,
      ended,
      devServers,
      explicit,
      taskIds,
    },
    cwd,
    reap,
    spotlight,
    grace: options.grace ?? readDurationVariable('PROCESS_HYGIENE_GRACE_S') ?? config.grace,
    claudeConfigDirs: selectDirectories(options.claudeConfigDirs, config.claudeConfigDirs, [
      CLAUDE_CONFIG_DIR,
      join(homedir(), '.claude'),
    ]),
    tmpBases: selectDirectories(options.tmpBases, config.tmpBases, [CLAUDE_CODE_TMPDIR, defaultBase]),
    tasks:
      typeof tasks === 'string'
        ? await readTaskFile(tasks)
        : tasks === undefined
          ? undefined
          : parseTasks(tasks, 'tasks'),
  };
}
