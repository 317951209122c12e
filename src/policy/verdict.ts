import type { Verdict } from './facts.ts';

export const reap = (rule: string, reason: string): Verdict => ({ reap: true, rule, reason });

export const spare = (rule: string, reason: string): Verdict => ({ reap: false, rule, reason });

/** Spares the process until the missing fact can be read. */
export const defer = (reason: string): Verdict => spare('deferred', reason);

export const isDeferred = (verdict: Verdict | undefined): boolean => verdict?.rule === 'deferred';
