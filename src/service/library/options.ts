// Validates the options that an embedder passes. Each error names the option.

import * as v from 'valibot';
import { GleanerError } from '../../common/errors.ts';
import type { Log } from '../../common/log.ts';
import { pidSchema, validate } from '../../common/schema.ts';
import { type ConfigInput, configSchema } from '../config-schema.ts';
import type { NoticeSink } from '../context.ts';

export interface ServiceOptions {
  /** A directory used only by this service, for its records, socket and log. */
  stateDir: string;
  /** The keys of the config file. Without it, `config.json` in `stateDir` is read, and reloaded on change. */
  config?: ConfigInput;
  /** False: no control socket, only `handle()`. */
  socket?: boolean;
  /** A pino logger, used instead of `gleaner.log` in `stateDir`. */
  logger?: Log;
  /**
   * Pids that are never signalled, with their descendants down to any owner. A function is called before each decision.
   */
  protect?: readonly number[] | (() => readonly number[]);
  sink?: NoticeSink;
}

const isLogger = (value: unknown) =>
  ['info', 'warn', 'error'].every((level) => typeof Object(value)[level] === 'function');

export const serviceOptionsSchema = v.strictObject({
  stateDir: v.pipe(v.string(), v.nonEmpty('expected a directory')),
  config: v.optional(configSchema),
  socket: v.optional(v.boolean(), true),
  logger: v.optional(v.custom<Log>(isLogger, 'expected a pino logger')),
  protect: v.optional(
    v.union(
      [v.array(pidSchema), v.custom<() => readonly number[]>((value) => typeof value === 'function')],
      'expected pids, or a function that gives them',
    ),
    [],
  ),
  sink: v.optional(v.custom<NoticeSink>((value) => typeof value === 'function', 'expected a function')),
});

export type ValidatedOptions = v.InferOutput<typeof serviceOptionsSchema>;

/** `functionName` is the prefix of the error message. */
export const validateOptions = <Schema extends v.GenericSchema>(
  functionName: string,
  schema: Schema,
  options: unknown,
) => validate(schema, options, (issues) => new GleanerError('usage', `${functionName}: ${issues}`));
