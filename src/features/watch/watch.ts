// Runs one sample: queries the peers, reads files and processes, updates the incidents and returns the notices.
import { setImmediate } from 'node:timers/promises';
import { forEachYielding, withTimeout } from '../../common/async.ts';
import type { Log } from '../../common/log.ts';
import type { Notice } from '../../common/notice.ts';
import type { Intercom, Session } from '../../integrations/intercom.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { findProcess, getProcessKey, type ProcessTable } from '../../policy/tree.ts';
import { mayBeRunning } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import type { Agent, SampleContext } from './agent.ts';
import type { Limits } from './conditions.ts';
import { describeAgent, describeDetached } from './describe.ts';
import { type DetachedProcess, findDetachedProcesses } from './detached.ts';
import { formatNotice, type ProcessDescription } from './format.ts';
import { IncidentTracker, type Notification } from './incident-tracker.ts';
import { Panes } from './panes.ts';
import type { Orphan, Sources } from './sources.ts';
import type { StateFile } from './state-file.ts';
import type { StoredIncident } from './state-schema.ts';
import { getCpuSeconds, readWithUsage } from './usage.ts';
import { WatchedAgents } from './watched-agents.ts';

/** Waking a pool thread costs more than the read, so reads run concurrently to share wake-ups. */
const FILE_CONCURRENCY = 25;
const FILES_TIMEOUT_MS = 3000;
/** The sum of a sample's timeouts. */
const MAX_PEER_WAIT_MS = 20_000;
/** Full table scans are spaced to average this many rows per sample, up to `MAX_SCAN_INTERVAL_SAMPLES` apart. */
const ROWS_PER_SAMPLE = 250;
const MAX_SCAN_INTERVAL_SAMPLES = 10;

export interface WatchOptions {
  sources: Sources;
  file: StateFile;
  intercom: Intercom;
  env: NodeJS.ProcessEnv;
  log: Log;
  stopping: AbortSignal;
}

export interface Outcome {
  /** Stored already, so that a restart does not repeat them. */
  notices: Notice[];
  /** The keys of the processes whose incident ended without a notice. */
  ended: string[];
}

export class Watch {
  readonly #options: WatchOptions;
  readonly #incidents = new IncidentTracker();
  readonly #panes: Panes;
  readonly #watchedAgents: WatchedAgents;
  /** Each open incident as of its last notice, by process key. */
  readonly #notified = new Map<string, StoredIncident>();
  #orphans: Orphan[] = [];
  #samplesToScan = 0;
  #lastSampleMs = 0;

  constructor(options: WatchOptions) {
    const { sources, log, file } = options;
    this.#options = options;
    this.#panes = new Panes(sources, log);
    this.#watchedAgents = new WatchedAgents(sources.registry, file.state.sessions);
    for (const incident of file.state.incidents) {
      const { pid, start, checkout, signals, openedAt, notifiedAt, reminders, clearSampleCount } = incident;
      this.#notified.set(getProcessKey(incident), incident);
      this.#incidents.restore(getProcessKey(incident), { signals, openedAt, notifiedAt, reminders, clearSampleCount });
      if (checkout) this.#orphans.push({ pid, start, checkout });
    }
  }

  /** Calls must not overlap. */
  async sample(limits: Limits): Promise<Outcome> {
    const startedAt = performance.now();
    const outcome: Outcome = { notices: [], ended: [] };
    const { agents } = this.#watchedAgents;
    if (limits.stallWatch.enabled) {
      const context = await this.#collectContext(limits, outcome);
      const peerWaitMs = Math.min(MAX_PEER_WAIT_MS, this.#lastSampleMs + performance.now() - startedAt);
      this.#incidents.beginRound(context.at, limits.stallWatch.sample, peerWaitMs);
      await this.#evaluateAll(context, limits, outcome);
    } else {
      agents.clear();
      for (const key of this.#incidents.keys) this.#endIncident(key, 'the watch is off', outcome);
    }
    const { file, intercom } = this.#options;
    const sessions = [...agents.values()].map(({ known }) => known);
    intercom.stayRegistered(sessions.some(({ listedBy }) => listedBy));
    const incidents = [...this.#notified].map(([key, notified]) => ({
      ...notified,
      ...this.#incidents.getIncident(key),
    }));
    await file.update({ sessions, incidents });
    this.#lastSampleMs = performance.now() - startedAt;
    return outcome;
  }

  async #collectContext(limits: Limits, outcome: Outcome): Promise<SampleContext> {
    const { sources, intercom, env, stopping } = this.#options;
    const { registry } = sources;
    const sessions = await this.#queryPeers();
    if (registry.owners.length > 0) await sources.updateParentage();
    for (const { key } of this.#watchedAgents.update(this.#panes)) this.#endIncident(key, 'its pane closed', outcome);

    const agents = [...this.#watchedAgents.agents.values()];
    const queue = agents.values();
    const pollFiles = async () => {
      for (const agent of queue) if (!stopping.aborted) await agent.pollFiles(env);
    };
    await withTimeout(FILES_TIMEOUT_MS, Promise.all(Array.from({ length: FILE_CONCURRENCY }, pollFiles)), {
      abort: stopping,
    });
    stopping.throwIfAborted();
    await Promise.all([this.#findDescendants(agents), this.#findOrphans(limits)]);

    const watched = [
      ...agents.flatMap(({ known, owner, descendants }) => (owner ? known : [known, ...descendants])),
      ...this.#orphans,
      ...registry.owners.flatMap((owner) => [owner, ...owner.members]),
    ];
    const at = Date.now();
    const [table, kept] = await Promise.all([
      readWithUsage(new Set(watched.map(({ pid }) => pid))),
      sources.readKeptKeys(),
    ]);
    await this.#removeExited(watched, table);
    return { at, table, kept, registry, sessions, intercom: JSON.stringify([intercom.path, intercom.scope]) };
  }

  async #queryPeers(): Promise<Session[] | undefined> {
    const { sources, intercom, env, stopping } = this.#options;
    await this.#panes.refresh(env);
    stopping.throwIfAborted();
    const mayBePi =
      this.#watchedAgents.agents.size + sources.registry.liveOwners.length > 0 ||
      this.#panes.all.some(({ info }) => info.agent === 'pi');
    const sessions = mayBePi ? await intercom.list() : undefined;
    stopping.throwIfAborted();
    await this.#panes.findPis(sessions);
    return sessions;
  }

  /** Ticks do not track an unregistered pi's descendants, so scan for them while it may be in a tool call. */
  async #findDescendants(agents: readonly Agent[]): Promise<void> {
    const waiting = agents.filter(({ owner, mayBeInCall }) => !owner && mayBeInCall);
    if (waiting.length === 0) return;
    const subtrees = await this.#options.sources.findDescendants(waiting.map(({ known }) => known));
    for (const [index, agent] of waiting.entries()) {
      const descendants = [...agent.members.running, ...(subtrees[index] ?? [])];
      agent.descendants = [...new Map(descendants.map((identity) => [getProcessKey(identity), identity])).values()];
    }
  }

  async #findOrphans({ stallWatch, runaway }: Limits): Promise<void> {
    if (--this.#samplesToScan > 0 || !runaway.enabled || runaway.cpuMinutes * runaway.cpuPercent === 0) return;
    // The CPU time of a quarter of a sample at `cpuPercent`. Most processes use less, and are skipped cheaply.
    const minCpuSeconds = (stallWatch.sample / 4000) * (runaway.cpuPercent / 100);
    const { size, orphans } = await this.#options.sources.findOrphans(minCpuSeconds);
    this.#samplesToScan = Math.min(Math.ceil(size / ROWS_PER_SAMPLE), MAX_SCAN_INTERVAL_SAMPLES);
    // An orphan with an open incident stays watched until it recovers or exits, even if its cwd changes.
    const notified = this.#orphans.filter((orphan) => this.#notified.has(getProcessKey(orphan)));
    this.#orphans = [
      ...new Map([...notified, ...orphans].map((identity) => [getProcessKey(identity), identity])).values(),
    ];
  }

  /** Ticks detect exits late, and until then an exited member would count as activity in every sample. */
  async #removeExited(watched: readonly Identity[], table: ProcessTable): Promise<void> {
    const { registry } = this.#options.sources;
    await forEachYielding(watched, (process) => findProcess(table, process) || registry.removeProcess(process));
  }

  async #evaluateAll(context: SampleContext, limits: Limits, outcome: Outcome): Promise<void> {
    const { agents } = this.#watchedAgents;
    for (const agent of agents.values()) {
      await this.#evaluateAgent(agent, context, limits, outcome);
      await setImmediate();
    }

    const detachedByKey = await findDetachedProcesses(this.#orphans, context);
    const due: [DetachedProcess, Notification][] = [];
    await forEachYielding(detachedByKey, ([key, detached]) => {
      if (agents.has(key)) return;
      const notification = this.#incidents.observe(
        key,
        { at: context.at, cpuSeconds: getCpuSeconds(detached.process) },
        limits,
      );
      if (notification) due.push([detached, notification]);
    });
    for (const [detached, notification] of due) await this.#notifyDetached(detached, notification, limits, outcome);

    await forEachYielding(this.#incidents.keys, (key) => {
      const notified = this.#notified.get(key);
      if (agents.has(key) || detachedByKey.has(key)) {
        if (notified && !this.#incidents.getIncident(key))
          this.#endIncident(key, 'it is kept, or its signals are off', outcome);
      } else
        this.#endIncident(
          key,
          notified && mayBeRunning(notified) ? 'it is kept, or no longer watched' : 'it exited',
          outcome,
        );
    });
  }

  async #evaluateAgent(agent: Agent, context: SampleContext, limits: Limits, outcome: Outcome): Promise<void> {
    const { key, known, owner } = agent;
    const process = findProcess(context.table, known);
    if (!process || !((owner && !owner.ended) || known.paneAddress || agent.hasLostTerminal(process))) {
      this.#watchedAgents.agents.delete(key);
      return this.#endIncident(key, process ? 'it has ended' : 'it exited', outcome);
    }
    const sample = { at: context.at, cpuSeconds: getCpuSeconds(process), agent: await agent.sample(process, context) };
    if (!owner) agent.descendants = agent.members.running;
    const notification = this.#incidents.observe(key, sample, limits);
    if (!notification) return;
    const subject = await describeAgent(agent, process, notification.signals, context.table);
    outcome.notices.push(this.#createNotice(process, subject, notification, limits, known.paneAddress?.server));
  }

  async #notifyDetached(
    detached: DetachedProcess,
    notification: Notification,
    limits: Limits,
    outcome: Outcome,
  ): Promise<void> {
    const { process, owner } = detached;
    // `verdict` only affects the advice, so a failure must not drop the notice.
    const verdict = await this.#options.sources.getVerdict(process).catch(() => undefined);
    if (verdict?.rule === 'kept') return this.#endIncident(getProcessKey(process), 'it is kept', outcome);
    const paneAddress = owner && this.#watchedAgents.agents.get(owner.key)?.known.paneAddress;
    const subject = await describeDetached(detached, paneAddress?.paneId ?? owner?.pane);
    const sparedFor = verdict?.reap === false && verdict.rule !== 'deferred' ? verdict.reason : undefined;
    outcome.notices.push(
      this.#createNotice(process, { ...subject, sparedFor }, notification, limits, paneAddress?.server),
    );
  }

  #createNotice(
    process: ProcessFacts,
    subject: ProcessDescription,
    notification: Notification,
    limits: Limits,
    server?: string,
  ): Notice {
    const { pid, start } = process;
    const { owner, pane, program, checkout } = subject;
    const { kind, title, text, steps } = formatNotice(subject, notification, limits);
    const shared = { kind, title, text, pid, start, owner, pane };
    const incident = this.#incidents.getIncident(getProcessKey(process));
    if (incident) this.#notified.set(getProcessKey(process), { ...shared, ...incident, program, checkout, steps });
    else this.#notified.delete(getProcessKey(process));
    return {
      ...shared,
      ...notification,
      server,
      messageId: `${kind}:${pid}:${start}:${notification.occasion}:${Date.now()}`,
    };
  }

  #endIncident(key: string, why: string, { ended }: Outcome): void {
    const notified = this.#notified.get(key);
    this.#incidents.remove(key);
    if (!notified) return;
    this.#notified.delete(key);
    ended.push(key);
    const { pid, start, owner, pane, signals } = notified;
    this.#options.log.info({ pid, start, owner, pane, signals, why }, 'stall-ended');
  }
}
