// Watches each owner for its end, reaps, and re-evaluates what had to be spared.
import { EventEmitter } from 'node:events';
import { sleep } from '../common/async.ts';
import { getErrorMessage } from '../common/errors.ts';
import type { Notice } from '../common/notice.ts';
import { quoteForShell } from '../common/text.ts';
import { isRemoved } from '../integrations/worktree.ts';
import { readKeeps } from '../owners/keep-records.ts';
import type { Owner } from '../owners/owner.ts';
import { getOwnerId } from '../policy/tree.ts';
import { watchExit } from '../process/exits.ts';
import { getKernelTime } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Engine } from './engine.ts';
import { createOwnerSelector } from './owner-selector.ts';
import { logReport, type ReapReport } from './report.ts';
import { type ReapOptions, runReap, waitToSettle } from './terminate.ts';

/** How long an ended session may take to register from another process. */
const SESSION_TRANSFER_TIMEOUT_MS = 3000;
/** The interval between two evaluations: for a reason whose end raises no event, and at most. */
const MIN_RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;
const NOTICE_AFTER_MS = 60_000;
const MAX_EXIT_WATCHES = 8;

interface ReapJob {
  /** Cancels the exit watches and the reap loop. */
  abort: AbortController;
  /** Ends the current wait of the reap loop. */
  wake: AbortController;
  report: Promise<ReapReport>;
  resolve(report: ReapReport | Promise<ReapReport>): void;
  reject(error: Error): void;
  metadataReady?: Promise<unknown>;
  loop?: Promise<void>;
  last?: ReapReport;
}

/** Equal for two reports with the same deferral, targets and spared pids. */
const getReportFingerprint = (report?: ReapReport): string =>
  JSON.stringify([report?.deferred, report?.decisions.map(({ pid, reap }) => (reap ? pid : -pid))]);

/** `cleared`: every remaining process of that owner was spared. */
export class OwnerSupervisor extends EventEmitter<{ reaped: [ReapReport]; cleared: [Owner]; notice: [Notice] }> {
  readonly #jobs = new WeakMap<Owner, ReapJob>();
  readonly #openJobs = new Set<ReapJob>();
  private readonly engine: Engine;

  constructor(engine: Engine) {
    super();
    this.engine = engine;
  }

  /**
   * Watches a live or ended `owner`, or a closed pane. Call again for an owner that resumes after its bye. No reap
   * begins before `metadataReady` resolves.
   */
  watchOwner(owner: Owner, metadataReady?: Promise<unknown>): void {
    const earlier = this.#jobs.get(owner);
    earlier?.abort.abort();
    if (earlier) this.#openJobs.delete(earlier);
    const { promise: report, ...resolvers } = Promise.withResolvers<ReapReport>();
    report.catch(() => {});
    earlier?.resolve(report);
    const job: ReapJob = {
      abort: new AbortController(),
      wake: new AbortController(),
      report,
      metadataReady,
      ...resolvers,
    };
    this.#jobs.set(owner, job);
    this.#openJobs.add(job);
    job.abort.signal.addEventListener('abort', () => job.wake.abort());

    const watches = [watchExit(owner, () => this.endOwner(owner, 'exited'))];
    const { wrapper } = owner;
    if (wrapper) watches.push(watchExit(wrapper, () => this.endOwner(owner, 'its wrapper exited', true)));
    job.abort.signal.addEventListener('abort', () => watches.map((cancel) => cancel()));
    if (owner.ended) this.#startReapLoop(owner, job);
  }

  /** `includeOwner` ends its own process too. */
  endOwner(owner: Owner, reason: string, includeOwner = false): void {
    const job = this.#jobs.get(owner);
    if (!job || job.abort.signal.aborted) return;
    this.engine.registry.endOwner(owner, { reason, at: getKernelTime(), ...(includeOwner && { includeOwner }) });
    job.wake.abort();
    this.#startReapLoop(owner, job);
    this.reevaluate(({ rule }) => rule === 'live-owner' || rule === 'in-use');
  }

  /** Resolves with the report of the reap at the end of `owner`. Rejects if the supervisor is stopped first. */
  waitForReport(owner: Owner): Promise<ReapReport> {
    return this.#jobs.get(owner)?.report ?? Promise.reject(new Error(`${getOwnerId(owner)} is not followed`));
  }

  /** Call when a reason to spare may have ended. Wakes the jobs with a decision that `isAffected` accepts. */
  reevaluate(isAffected: (decision: { rule: string }) => boolean = () => true): void {
    for (const { last, wake } of this.#openJobs) if (last?.decisions.some(isAffected)) wake.abort();
  }

  /** Interrupts the reaps in progress; the stored record lets the next start finish it. */
  async stop(): Promise<void> {
    const jobs = [...this.#openJobs];
    for (const job of jobs) {
      job.abort.abort();
      job.reject(new Error('the service was stopped before this worker was reaped'));
    }
    await Promise.all(jobs.map(({ loop }) => loop));
  }

  #startReapLoop(owner: Owner, job: ReapJob): void {
    job.loop ??= this.#runReapLoop(owner, job).catch((error) => {
      this.engine.log.error({ owner: getOwnerId(owner), error: getErrorMessage(error) }, 'procs-error');
      job.reject(error);
    });
  }

  async #runReapLoop(owner: Owner, job: ReapJob): Promise<void> {
    const { engine } = this;
    const abort = job.abort.signal;
    await job.metadataReady;
    const grace = owner.grace ?? engine.settings.grace;
    const shutdownDeadline = performance.now() + grace;
    const selector = createOwnerSelector(engine, owner, { shutdownDeadline });
    if (owner.allowsSessionTransfer) await sleep(SESSION_TRANSFER_TIMEOUT_MS, abort);
    if (owner.settle && !owner.ended?.includeOwner) await waitToSettle(engine, selector, owner.settle, abort);

    let resume: ReapOptions['resume'];
    let deferredSince: number | undefined;
    for (let round = 0, logged: string | undefined; !abort.aborted; round++) {
      job.wake = new AbortController();
      const since = getKernelTime();
      const ownerRuns = mayBeRunning(owner) && !owner.ended?.includeOwner;
      const report = await runReap(engine, selector, { dryRun: owner.mode === 'observe', grace, abort, resume });
      if (abort.aborted) return;
      job.last = report;
      resume = { since: report.deferred ? (resume?.since ?? 0) : since, previousCandidates: report.decisions };
      const shouldLog = report.targets > 0 || report.deferred || (logged === undefined && !ownerRuns);
      if (shouldLog && getReportFingerprint(report) !== logged) {
        logged = getReportFingerprint(report);
        logReport(engine.log, report);
        this.emit('reaped', report);
      }
      if (!ownerRuns) job.resolve(report);
      if (!ownerRuns && !report.deferred && report.left.length === 0) this.emit('cleared', owner);

      const remaining = report.dryRun
        ? report.decisions
        : report.decisions.filter((decision) => !decision.reap || report.left.length > 0);
      if (remaining.length === 0 && !ownerRuns && !report.deferred) break;
      deferredSince = report.deferred ? (deferredSince ?? Date.now()) : undefined;
      if (deferredSince && Date.now() - deferredSince > NOTICE_AFTER_MS) {
        deferredSince = Number.POSITIVE_INFINITY;
        this.emit('notice', createDeferralNotice(owner, report));
      }
      const shutdownLeft =
        ownerRuns && performance.now() < shutdownDeadline ? shutdownDeadline - performance.now() : MAX_RETRY_MS;
      await this.#waitForRetry(
        owner,
        job,
        remaining,
        Math.min(shutdownLeft, await this.#getRetryDelayMs(report, round)),
      );
    }
    if (abort.aborted) return;
    job.abort.abort();
    this.#openJobs.delete(job);
    engine.registry.removeOwner(owner);
  }

  async #getRetryDelayMs({ decisions, deferred }: ReapReport, round: number): Promise<number> {
    if (deferred || decisions.some(({ rule }) => rule === 'in-use')) return MIN_RETRY_MS;
    const keeps = decisions.some(({ rule }) => rule === 'kept') ? await readKeeps(this.engine.stateDirs) : undefined;
    const untilExpiry = Math.min(...(keeps?.until.values() ?? [])) - Date.now() + 1;
    return Math.min(untilExpiry, MAX_RETRY_MS, 500 * 2 ** round);
  }

  /** Waits for `ms`, for `job.wake`, for the exit of one of `remaining`, or for the removal of a session's worktree. */
  async #waitForRetry(owner: Owner, job: ReapJob, remaining: ReapReport['decisions'], ms: number): Promise<void> {
    const { wake } = job;
    // The oldest are the roots of spared trees, and the youngest are what spared ancestors support.
    const byAge = remaining.toSorted((left, right) => left.start - right.start);
    const watched = byAge.toSpliced(MAX_EXIT_WATCHES / 2, Math.max(0, byAge.length - MAX_EXIT_WATCHES));
    const watches = watched.filter(mayBeRunning).map((process) => watchExit(process, () => wake.abort()));
    const worktree =
      owner.role === 'session' &&
      owner.worktree &&
      !(await isRemoved(owner.worktree).catch(() => true)) &&
      owner.worktree;
    const poll =
      worktree &&
      setInterval(
        () =>
          isRemoved(worktree).then(
            (removed) => removed && wake.abort(),
            () => {},
          ),
        MIN_RETRY_MS,
      );
    if (!job.abort.signal.aborted) await sleep(ms, wake.signal);
    if (poll) clearInterval(poll);
    for (const cancel of watches) cancel();
  }
}

function createDeferralNotice(owner: Owner, { deferred }: ReapReport): Notice {
  const id = getOwnerId(owner);
  const flags = owner.source !== 'closed-pane' ? `--owner ${id}` : `--checkout ${quoteForShell(owner.cwd)}`;
  return {
    kind: 'reap-deferred',
    messageId: `reap-deferred:${owner.key}`,
    title: `Leftovers of ${id} cannot be evaluated`,
    text:
      `For a minute, Gleaner could not tell whether processes left by ${id} are protected: ${deferred}. ` +
      `It keeps trying. Mend that, or see them with \`gleaner reap ${flags} --dry-run\`.`,
    pane: owner.pane,
  };
}
