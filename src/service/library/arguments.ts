// The arguments of the service's methods. They are validated on the embedder's thread, and only the result is sent
// to the service's thread, because a structured clone of the caller's object would lose inherited getters.
import { resolve } from 'node:path';
import * as v from 'valibot';
import { GleanerError, getErrorMessage } from '../../common/errors.ts';
import { durationSchema, graceSchema, pidSchema } from '../../common/schema.ts';
import { idSchema } from '../field-schemas.ts';
import { getWorkingDirectory } from '../paths.ts';

/** One of `owner`, `checkout` and `pids`. */
export interface ReapOptions {
  owner?: string;
  checkout?: string;
  pids?: readonly number[];
  dryRun?: boolean;
  grace?: string | number;
}

export interface RemoveOptions {
  /** Passed to git; 2 removes a locked worktree. It overrides no holder. */
  force?: boolean | 2;
  dryRun?: boolean;
  grace?: string | number;
}

const directorySchema = v.pipe(
  v.string(),
  v.nonEmpty('expected a directory'),
  v.transform((path) => resolve(path)),
);

export const reapOptionsSchema = v.strictObject({
  owner: v.optional(v.string()),
  checkout: v.optional(directorySchema),
  pids: v.optional(v.array(pidSchema)),
  dryRun: v.optional(v.boolean()),
  grace: v.optional(graceSchema),
});
/** Node's `spawn` validates these options. */
const SPAWN_OPTIONS = [
  ...['cwd', 'env', 'argv0', 'stdio', 'detached', 'uid', 'gid', 'serialization', 'shell', 'signal', 'timeout'],
  ...['killSignal', 'windowsHide', 'windowsVerbatimArguments'],
];
export const workerSchema = v.strictObject({
  args: v.array(v.unknown(), 'expected an array, before the options'),
  options: v.strictObject({
    ...v.entriesFromList(SPAWN_OPTIONS as [string], v.optional(v.unknown())),
    id: v.optional(idSchema),
    grace: v.optional(graceSchema),
  }),
});
export const keepSchema = v.strictObject({ for: v.optional(durationSchema) });
export const whySchema = v.strictObject({ pid: v.optional(pidSchema), port: v.optional(pidSchema) });
export const guardSchema = v.strictObject({ cwd: v.optional(directorySchema, getWorkingDirectory) });
export const removeSchema = v.strictObject({
  force: v.optional(v.pipe(v.union([v.boolean(), v.literal(2)], 'expected true, false or 2'), v.transform(Number))),
  dryRun: v.optional(v.boolean()),
  grace: v.optional(graceSchema),
});
/** The arguments that precede a method's options. */
export const positionalSchemas = {
  pid: v.object({ pid: pidSchema }),
  directory: v.object({ path: directorySchema }),
  target: v.object({ path: v.string() }),
  line: v.object({ line: v.string() }),
};

function isPlainObject(message: object): boolean {
  const prototype = Object.getPrototypeOf(message);
  return Array.isArray(message) || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Converts `message` to what the socket would have received. The service validates its fields. */
export function toJsonMessage(message: unknown): unknown {
  if (typeof message !== 'object' || message === null) return undefined;
  if (!isPlainObject(message))
    throw new GleanerError('usage', 'bad message: expected a plain object, not one of a class');
  try {
    return JSON.parse(JSON.stringify(message));
  } catch (error) {
    throw new GleanerError('usage', `bad message: ${getErrorMessage(error)}`);
  }
}
