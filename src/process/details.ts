import { splitIntoChunks } from '../common/async.ts';
import { GleanerError } from '../common/errors.ts';
import { getAddon, type Handle } from './addon.ts';
import { encodeIdentities } from './identity-encoding.ts';
import type { Details, Identity } from './types.ts';

/** Matches environments and command lines inside the addon, so that their raw text never reaches JavaScript. */
export type Matcher = Handle<'matcher'>;

interface MatcherOptions {
  ids?: readonly string[];
  digests?: readonly string[];
  /** POSIX extended regular expressions, matched against the arguments joined by spaces. */
  patterns?: readonly string[];
}

export function createMatcher({ ids = [], digests = [], patterns = [] }: MatcherOptions): Matcher {
  const matcher = getAddon().createMatcher(ids, digests, patterns);
  if (typeof matcher === 'string')
    throw new GleanerError('usage', `not a POSIX extended regular expression: ${matcher}`);
  return matcher;
}

/** The digest that a `Matcher` reports for an environment variable with this `value`. */
export const computeDigest = (value = ''): number => getAddon().computeDigest(value);

// Small enough that converting one batch to objects does not block the event loop.
const BATCH_SIZE = 64;
const MAX_CONCURRENT_BATCHES = 3;

/** Reads the detail `kind` of each of `processes`, in order. Never rejects. */
export async function readDetails<Kind extends keyof Details>(
  kind: Kind,
  processes: readonly Identity[],
  ...[matcher]: Kind extends 'environment' | 'arguments' ? [Matcher] : []
): Promise<Details[Kind][]> {
  const read = getAddon().details[kind];
  const results: Details[Kind][] = new Array(processes.length);
  const batches = splitIntoChunks(processes, BATCH_SIZE);
  let nextIndex = 0;
  const readBatches = async () => {
    for (const batch of batches) {
      const firstIndex = nextIndex;
      nextIndex += batch.length;
      const batchResults = await read(encodeIdentities(batch), matcher);
      for (let index = 0; index < batch.length; index++) {
        results[firstIndex + index] = (batchResults.fault ? batchResults : batchResults[index]) as Details[Kind];
      }
    }
  };
  await Promise.all(
    Array.from({ length: Math.min(MAX_CONCURRENT_BATCHES, Math.ceil(processes.length / BATCH_SIZE)) }, readBatches),
  );
  return results;
}
