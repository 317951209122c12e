// The addon's functions that send signals. Only reap/signaller.ts may import this.
import { getAddon } from './addon.ts';
import type { Matcher } from './details.ts';
import { decodeIdentities } from './identity-encoding.ts';
import type { ProcessTableCursor } from './table-cursor.ts';
import type { Identity } from './types.ts';

const SIGNALS = ['SIGTERM', 'SIGKILL', 'SIGSTOP', 'SIGCONT'] as const;
const OUTCOMES = ['sent', 'gone', 'changed', 'denied', 'failed'] as const;

export type Signal = (typeof SIGNALS)[number];
export type SignalOutcome = (typeof OUTCOMES)[number];

/** A process as it was when it was selected. Each stamp is the digest of a path; 0 skips that check. */
export interface Target extends Identity {
  executableStamp: number;
  cwdStamp: number;
}

/** Sends `signal` to each of `targets` whose identity and stamps are unchanged. SIGCONT follows SIGTERM. */
export async function sendSignals(targets: readonly Target[], signal: Signal): Promise<SignalOutcome[]> {
  const rows = Float64Array.from(
    targets.flatMap((target) => [target.pid, target.start, target.executableStamp, target.cwdStamp]),
  );
  const outcomes = await getAddon().sendSignals(rows, SIGNALS.indexOf(signal));
  return targets.map((_, index) => (outcomes.fault ? 'failed' : (OUTCOMES[outcomes[index] ?? -1] ?? 'failed')));
}

/** Selects new orphans. native/core/orphan_scan.h describes the matching. */
export interface OrphanFilter {
  probe: Matcher;
  ids: string[];
  container: number;
  controlGroup: string;
  directory: string;
  subreapers: number[];
  ancestors: number[];
}

export interface OrphanScanResult {
  found: Identity[];
  /** The scan saw an interval without forks, so it missed no process. */
  settled: boolean;
}

/** Matches the processes that started since `cursor` was opened against `filter`. Consumes `cursor`. */
export async function scanNewOrphans(
  cursor: ProcessTableCursor,
  filter: OrphanFilter & { startedSince: number; testRoot: string; suspend: boolean },
): Promise<OrphanScanResult> {
  const result = await getAddon().scanNewOrphans(cursor.handle, filter.probe, filter);
  return result.fault
    ? { found: [], settled: false }
    : { found: decodeIdentities(result.found), settled: result.settled };
}
