// The one module that sends signals, and the kill guard.
import { realpathSync, statSync } from 'node:fs';
import { splitIntoChunks } from '../common/async.ts';
import type { Log } from '../common/log.ts';
import type { Decision, ProcessFacts } from '../policy/facts.ts';
import { isWithin, valueOrUndefined } from '../policy/tree.ts';
import {
  type OrphanFilter,
  type OrphanScanResult,
  type Signal,
  type SignalOutcome,
  scanNewOrphans,
  sendSignals,
} from '../process/signal.ts';
import { getKernelTime, toEpochMs } from '../process/system.ts';
import { ProcessTableCursor } from '../process/table-cursor.ts';
import type { Identity } from '../process/types.ts';

export type { OrphanFilter };

export interface Target {
  process: ProcessFacts;
  decision: Decision;
}

export interface OrphanScan {
  collect(filter: OrphanFilter, suspend: boolean): Promise<OrphanScanResult>;
  close(): void;
}

/** `refused`: by the kill guard. */
export type SignalResult = SignalOutcome | 'refused';

const BATCH_SIZE = 64;
/** File times are coarse, and the wall clock drifts against start times. */
const CLOCK_SLACK_MS = 1000;

/** With SB_TEST_ROOT set, only what was started after that directory was created, and works in it, may be signalled. */
function readKillGuard(): { root: string; createdAt: number } | undefined {
  const root = process.env.SB_TEST_ROOT;
  if (!root) return undefined;
  const stats = statSync(root, { throwIfNoEntry: false });
  // Without birth times Node reports the change time, which says nothing about when the test began.
  const createdAt = stats && stats.birthtimeMs !== stats.ctimeMs ? stats.birthtimeMs : 0;
  return { root: stats ? realpathSync(root) : root, createdAt };
}

/** Sends the signals of one reap, and logs each with the reap's id. */
export class Signaller {
  readonly #guard = readKillGuard();
  private readonly log: Log;
  private readonly reap: string;
  private readonly checksCwd: boolean;

  constructor(log: Log, reap: string, checksCwd: boolean) {
    this.log = log;
    this.reap = reap;
    this.checksCwd = checksCwd;
  }

  /** One result for each target. They are signalled in order, so that a script is stopped before its child's exit lets it go on. */
  async send(targets: readonly Target[], signal: Signal): Promise<SignalResult[]> {
    const results: SignalResult[] = [];
    for (const batch of splitIntoChunks(targets, BATCH_SIZE)) {
      const allowed = batch.filter(({ process }) => this.#allows(process));
      const checked = allowed.map(({ process: { pid, start, executable, cwd } }) => ({
        pid,
        start,
        executableStamp: valueOrUndefined(executable)?.stamp ?? 0,
        cwdStamp: this.checksCwd ? (valueOrUndefined(cwd)?.stamp ?? 0) : 0,
      }));
      const outcomes = await sendSignals(checked, signal);
      for (const target of batch) {
        const result = outcomes[allowed.indexOf(target)] ?? 'refused';
        const { pid, start, program, rule } = target.decision;
        const fields = { reap: this.reap, pid, start, program, rule, signal };
        if (result === 'sent') this.log.info(fields, 'procs-signal');
        if (result === 'refused') this.log.error({ ...fields, testRoot: this.#guard?.root }, 'procs-kill-guard');
        results.push(result);
      }
    }
    return results;
  }

  /** Sends SIGCONT to processes that the fork-loop scan has stopped. */
  async resume(suspended: readonly Identity[]): Promise<void> {
    if (suspended.length === 0) return;
    await sendSignals(
      suspended.map(({ pid, start }) => ({ pid, start, executableStamp: 0, cwdStamp: 0 })),
      'SIGCONT',
    );
    for (const { pid, start } of suspended)
      this.log.info({ reap: this.reap, pid, start, rule: 'chase', signal: 'SIGCONT' }, 'procs-signal');
  }

  /** Call before a search. `collect` then finds the orphans that started during it, and stops them if `suspend` is set. */
  beginOrphanScan(): OrphanScan {
    const startedSince = getKernelTime();
    const tableCursor = new ProcessTableCursor();
    return {
      collect: async (filter, suspend) => {
        const result = await scanNewOrphans(tableCursor, {
          ...filter,
          startedSince,
          suspend,
          testRoot: this.#guard?.root ?? '',
        });
        for (const { pid, start } of suspend ? result.found : []) {
          this.log.info({ reap: this.reap, pid, start, rule: 'chase', signal: 'SIGSTOP' }, 'procs-signal');
        }
        return result;
      },
      close: () => tableCursor.close(),
    };
  }

  #allows({ start, cwd }: ProcessFacts): boolean {
    if (!this.#guard) return true;
    if (toEpochMs(start) < this.#guard.createdAt - CLOCK_SLACK_MS) return false;
    // A non-dumpable process hides its cwd, and one that is exiting has none.
    return cwd?.fault ? cwd.fault !== 'failed' : cwd !== undefined && isWithin(cwd.path, this.#guard.root);
  }
}
