// The terminals of one Herdr server, from snapshot to snapshot.
import { EventEmitter, setMaxListeners } from 'node:events';
import { getErrorMessage } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { HERDR_TIMEOUT_MS, readSnapshot } from '../integrations/herdr/client.ts';
import { subscribe } from '../integrations/herdr/events.ts';
import { addPaneProcesses, listPanes, type Pane } from '../integrations/herdr/panes.ts';
import { findWorktree } from '../integrations/worktree.ts';
import type { Environment, WorktreeIdentity } from '../policy/facts.ts';
import { isSameProcess, valueOrUndefined } from '../policy/tree.ts';
import { computeDigest } from '../process/details.ts';
import { watchExit } from '../process/exits.ts';
import { getKernelTime, getOwnUid } from '../process/system.ts';
import { mayBeRunning, readProcess, readProcesses } from '../process/table.ts';
import type { Identity, Process } from '../process/types.ts';
import type { EnvironmentReader } from './environment.ts';
import { readAncestorIdentities } from './metadata.ts';

/** The minimum delay between snapshots, and the backoff range after a failure. */
const MIN_SNAPSHOT_INTERVAL_MS = 50;
const MIN_RETRY_MS = 1000;
const MAX_RETRY_MS = 15_000;

/** Times are in kernel start-time units. */
export interface TrackedPane {
  pane: Pane;
  /** The pane's direct child. */
  shell?: Process & { ancestors: Identity[]; environment?: Environment; exitedAt?: number; unwatch(): void };
  /** The linked worktree of its workspace, and since when the pane has been in it. */
  worktreeAssignment?: { worktree: WorktreeIdentity; since: number };
  /** The last moment at which it is known to have been open. */
  openAt: number;
  /** Its id disappeared during a server change, which does not prove that it closed. */
  isUnverified: boolean;
}

interface Events {
  /** After each snapshot. */
  read: [];
  /** The same terminal, under the id that another server gave it. */
  renamed: [terminal: TrackedPane, oldId: string];
  closed: [TrackedPane];
  /** This server had a terminal of that id, which closed before any snapshot showed it. */
  missed: [terminalId: string];
}

function hasTerminal(identity: Identity): boolean {
  const row = readProcess(identity.pid);
  return row.fault ? row.fault !== 'gone' : isSameProcess(row, identity) && row.state !== 'dead' && row.terminal !== 0;
}

export class PaneTracker extends EventEmitter<Events> {
  /** By terminal id. */
  readonly open = new Map<string, TrackedPane>();
  readonly #abort = new AbortController();
  /** Terminal ids from events that no snapshot has covered yet. */
  readonly #announced = new Set<string>();
  #unsubscribe?: () => void;
  #isSubscribed = false;
  /** No event was lost since the last snapshot, and the server is the same. */
  #hasEventContinuity = false;
  /** When the next snapshot was first requested. */
  #refreshRequestedAt?: number;
  #reading?: Promise<void>;
  #timer?: NodeJS.Timeout;
  #retryMs = MIN_RETRY_MS;
  private readonly server: string;
  private readonly engine: { log: Log; environments: EnvironmentReader };

  constructor(server: string, engine: { log: Log; environments: EnvironmentReader }) {
    super();
    this.server = server;
    this.engine = engine;
    setMaxListeners(0, this.#abort.signal);
  }

  /** Subscribes now, also in the middle of a back-off. */
  connect(): void {
    if (this.#isSubscribed) return;
    this.#unsubscribe?.();
    const onChange = (terminalId?: string) => {
      if (!this.#isSubscribed) this.#announced.clear();
      if (terminalId) this.#announced.add(terminalId);
      this.#isSubscribed = true;
      this.refresh();
    };
    this.#unsubscribe = subscribe(this.server, onChange, () => (this.#isSubscribed = this.#hasEventContinuity = false));
  }

  /** Retains `open`, in case the server comes back. */
  disconnect(): void {
    this.#unsubscribe?.();
    this.#isSubscribed = this.#hasEventContinuity = false;
  }

  refresh(): void {
    this.#refreshRequestedAt ??= getKernelTime();
    if (this.#isSubscribed && !this.#reading && !this.#timer) this.#reading = this.#readAndSchedule();
  }

  async close(): Promise<void> {
    this.disconnect();
    this.#abort.abort();
    await this.#reading;
    clearTimeout(this.#timer);
    for (const { shell } of this.open.values()) shell?.unwatch();
  }

  async #readAndSchedule(): Promise<void> {
    const refreshRequestedAt = this.#refreshRequestedAt ?? getKernelTime();
    this.#refreshRequestedAt = undefined;
    const failure = await this.#read(refreshRequestedAt).catch(getErrorMessage);
    if (this.#abort.signal.aborted) return;
    if (failure) this.#refreshRequestedAt = refreshRequestedAt;
    if (failure && this.#retryMs === MIN_RETRY_MS) this.engine.log.warn({ why: failure }, 'herdr-unanswered');
    const next = () => {
      this.#timer = undefined;
      if (this.#refreshRequestedAt !== undefined) this.refresh();
    };
    this.#timer = setTimeout(next, failure ? this.#retryMs : MIN_SNAPSHOT_INTERVAL_MS).unref();
    this.#retryMs = failure ? Math.min(this.#retryMs * 2, MAX_RETRY_MS) : MIN_RETRY_MS;
    this.#reading = undefined;
  }

  /** Resolves with an error message if something could not be read. */
  async #read(refreshRequestedAt: number): Promise<string | undefined> {
    const { server, open } = this;
    const { signal } = this.#abort;
    const askedAt = getKernelTime();
    const announced = [...this.#announced];
    const hadEventContinuity = this.#hasEventContinuity;
    this.#hasEventContinuity = true;
    const snapshot = await readSnapshot(server, HERDR_TIMEOUT_MS, signal);
    const hasEventContinuity = hadEventContinuity && this.#hasEventContinuity;
    if (snapshot.state !== 'answered') {
      this.#hasEventContinuity = hasEventContinuity;
      return snapshot.state === 'absent' ? `Herdr at ${server} has gone` : snapshot.why;
    }
    const panes = await listPanes(server, snapshot.value);
    const listed = new Set(panes.map(({ terminalId }) => terminalId));
    const missing = [...open.values()].filter(({ pane }) => !listed.has(pane.terminalId));
    const isSameServer = hasEventContinuity || missing.length < open.size;
    if (!isSameServer) for (const terminal of missing) terminal.isUnverified = true;
    const present = await Promise.all(panes.map((pane) => this.#updatePane(pane, askedAt)));
    const unreadable = await this.#findShells(present.filter(({ shell }) => !shell || shell.exitedAt));
    if (signal.aborted) return undefined;

    for (const id of announced) {
      if (this.#announced.delete(id) && this.#hasEventContinuity && !open.has(id)) this.emit('missed', id);
    }
    for (const terminal of missing) {
      if (hasEventContinuity) terminal.openAt = Math.max(terminal.openAt, refreshRequestedAt);
      const successor = present.find(({ shell }) => isSameProcess(shell, terminal.shell));
      this.#resolveMissingPane(terminal, successor);
    }
    this.emit('read');
    return unreadable;
  }

  /** Handles a terminal that the snapshot lacks. If it stays in `open`, the exit of its shell triggers another check. */
  #resolveMissingPane(terminal: TrackedPane, successor: TrackedPane | undefined): void {
    const { pane, shell, isUnverified } = terminal;
    const isKept = shell && (hasTerminal(shell) || (isUnverified && mayBeRunning(shell)));
    if (isKept && !successor) return;
    this.open.delete(pane.terminalId);
    shell?.unwatch();
    if (successor) {
      if (successor.worktreeAssignment?.worktree.stamp === terminal.worktreeAssignment?.worktree.stamp)
        successor.worktreeAssignment = terminal.worktreeAssignment;
      this.emit('renamed', successor, pane.terminalId);
    } else if (shell || !isUnverified) {
      terminal.openAt = shell?.exitedAt ?? terminal.openAt;
      this.emit('closed', terminal);
    }
  }

  async #updatePane(pane: Pane, openAt: number): Promise<TrackedPane> {
    const before = this.open.get(pane.terminalId);
    const hasMoved = !before || before.pane.checkout !== pane.checkout;
    const terminal: TrackedPane = Object.assign(before ?? {}, { pane, openAt, isUnverified: false });
    this.open.set(pane.terminalId, terminal);
    if (hasMoved) {
      const worktree = pane.checkout ? await findWorktree(pane.checkout).catch(() => undefined) : undefined;
      terminal.worktreeAssignment =
        worktree && worktree.path === pane.checkout ? { worktree, since: getKernelTime() } : undefined;
    }
    return terminal;
  }

  async #findShells(terminals: TrackedPane[]): Promise<string | undefined> {
    const requestedPanes = terminals.map(({ pane }) => pane);
    const { panes, unreadable } = await addPaneProcesses(requestedPanes, HERDR_TIMEOUT_MS, this.#abort.signal);
    const rows = await readProcesses(panes.flatMap(({ shellPid }) => shellPid || []));
    const shells = rows.filter(({ pid, uid, state }) => pid > 1 && uid === getOwnUid() && state !== 'dead');
    const environments = await this.engine.environments.read(shells);
    for (const [index, row] of shells.entries()) {
      const terminal = this.open.get(panes.find(({ shellPid }) => shellPid === row.pid)?.terminalId ?? '');
      if (!terminal) continue;
      const environment = valueOrUndefined(environments[index]);
      const onExit = () => {
        shell.exitedAt = getKernelTime();
        this.refresh();
      };
      const shell: NonNullable<TrackedPane['shell']> = {
        ...{ ...row, environment, ancestors: readAncestorIdentities(row) },
        unwatch: watchExit(row, onExit),
      };
      terminal.shell = shell;
      // If `paneId` differs from the id in the shell's environment, the pane was moved here at an unknown time.
      const wasCreatedHere = !environment?.pane || environment.pane === computeDigest(terminal.pane.paneId);
      if (terminal.worktreeAssignment && wasCreatedHere)
        terminal.worktreeAssignment.since = Math.min(terminal.worktreeAssignment.since, row.start);
    }
    return unreadable;
  }
}
