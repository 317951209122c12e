// The addon takes and returns identities as a Float64Array of pid, start, pid, start…
import type { Identity } from './types.ts';

export function encodeIdentities(identities: readonly Identity[]): Float64Array {
  const pairs = new Float64Array(identities.length * 2);
  identities.forEach(({ pid, start }, index) => {
    pairs[index * 2] = pid;
    pairs[index * 2 + 1] = start;
  });
  return pairs;
}

export const decodeIdentityAt = (pairs: Float64Array, index: number): Identity => ({
  pid: (pairs[index * 2] ?? 0) | 0,
  start: pairs[index * 2 + 1] ?? 0,
});

export const decodeIdentities = (pairs: Float64Array): Identity[] =>
  Array.from({ length: pairs.length / 2 }, (_, index) => decodeIdentityAt(pairs, index));
