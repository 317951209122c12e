// Registers the current pi process as an owner: sets its marker and sends hello, beat and bye to the daemon.

import { SerialQueue, withTimeout } from '../common/async.ts';
import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import { readSelf } from '../process/table.ts';
import {
  ensureDaemon,
  isWrappedBy,
  readAgentSettings,
  sendDaemonRequest,
  sendHello,
  toAliases,
} from './daemon-client.ts';

const BEAT_INTERVAL_MS = 30_000;
/** Herdr kills a closing pane's processes after 500 ms. If the bye is lost, the daemon still detects the exit. */
const BYE_TIMEOUT_MS = 300;
/** The maximum time for which a slow daemon start may block pi. */
const FIRST_HELLO_TIMEOUT_MS = 8000;
const MAX_ID_LENGTH = 64;

export interface PiSession {
  cwd: string;
  id?: string;
  file?: string;
  warn(text: string): void;
}

/** Uses Straw Boss's marker format, so that both programs recognise each other's markers. */
function createMarker(name: string, pid: number | string): string {
  const prefix = name.replace(/[^\w.-]+/g, '-').replace(/^-+|-+$/g, '') || 'pi';
  return `${prefix.slice(0, MAX_ID_LENGTH - `-${pid}`.length)}-${pid}`;
}

/** Returns PI_SUBAGENT_ID, or undefined if it is unset or was inherited from an ancestor worker. */
function claimSubagentId(marker = ''): string | undefined {
  const id = process.env.PI_SUBAGENT_ID?.trim();
  if (!id || process.env.GLEANER_SUBAGENT_TAKEN === id) return undefined;
  // A nested pi replaces `marker`, so its own children need this variable to detect that `id` is inherited.
  process.env.GLEANER_SUBAGENT_TAKEN = id;
  return marker === createMarker(id, marker.slice(marker.lastIndexOf('-') + 1)) ? undefined : id;
}

export class PiOwner {
  readonly #settings = readAgentSettings();
  readonly #inheritedMarker = process.env[this.#settings.markerKey];
  readonly #subagentId = claimSubagentId(this.#inheritedMarker);
  readonly #id = createMarker(this.#subagentId ?? 'pi', process.pid);
  readonly #isWrapped = isWrappedBy(process.ppid, this.#settings.markerKey);
  readonly #aliases = new Set<string>();
  #marker?: string;
  #session?: PiSession;
  #activity: 'working' | 'idle' = 'idle';
  #isRegistered = false;
  #hasWarned = false;
  #isStopped = false;
  #beatTimer?: NodeJS.Timeout;
  /** Serialises messages, so that the daemon receives activity changes in order. */
  readonly #messageQueue = new SerialQueue();
  /** Resolves when the first hello succeeds, fails or times out. Never rejects. */
  firstRegistration?: Promise<unknown>;

  constructor() {
    // Keep a wrapper's marker: a wrapper that runs without a daemon finds processes only by that marker.
    if (!this.#isWrapped && !this.isMarkedByAnother()) {
      this.#marker = process.env[this.#settings.markerKey] = this.#id;
    }
  }

  /** Whether Straw Boss has set a marker for this process: it ends in `process.pid` but is not `#marker`. */
  isMarkedByAnother(): boolean {
    const marker = process.env[DEFAULT_SETTINGS.markerKey];
    return marker !== this.#marker && marker?.endsWith(`-${process.pid}`) === true;
  }

  /** Called at start-up and after each reload or session switch. */
  startSession(session: PiSession): void {
    this.#session = session;
    for (const alias of toAliases(session.id)) this.#aliases.add(alias);
    this.#isRegistered = false;
    this.#beatTimer ??= setInterval(() => this.#scheduleReport(), BEAT_INTERVAL_MS).unref();
    this.#scheduleReport();
    this.firstRegistration ??= withTimeout(FIRST_HELLO_TIMEOUT_MS, this.#messageQueue.idle);
  }

  setActivity(activity: 'working' | 'idle'): void {
    if (activity === this.#activity) return;
    this.#activity = activity;
    this.#scheduleReport();
  }

  /** Sends no further hello, beat or bye. */
  stopReporting(): void {
    this.#isStopped = true;
    clearInterval(this.#beatTimer);
  }

  async shutDown(): Promise<void> {
    await this.firstRegistration;
    const shouldSendBye = this.#isRegistered && !this.#isStopped;
    this.stopReporting();
    if (shouldSendBye) await sendDaemonRequest({ cmd: 'procs-bye', id: this.#id }, BYE_TIMEOUT_MS).catch(() => {});
  }

  #scheduleReport(): void {
    this.#messageQueue.enqueueCoalesced(() => this.#sendBeatOrHello().catch((error) => this.#handleError(error)));
  }

  async #sendBeatOrHello(): Promise<void> {
    if (this.#isRegistered && !this.#isStopped) {
      const reply = await sendDaemonRequest<{ known: boolean }>({
        cmd: 'procs-beat',
        id: this.#id,
        activity: this.#activity,
      });
      if (reply?.known) return;
      this.#isRegistered = false;
    }
    if (this.#session && !this.#isStopped && this.#settings.autostart && !this.#isWrapped) await ensureDaemon();
    const session = this.#session;
    if (!session || this.#isStopped) return;
    const reply = await sendHello({
      cmd: 'procs-hello',
      id: this.#id,
      role: this.#subagentId ? 'worker' : 'main',
      pid: process.pid,
      // The addon is not loaded into Bun, where it is untested.
      started: process.versions.bun ? undefined : readSelf().start,
      cwd: session.cwd,
      aliases: [...this.#aliases].slice(-100),
      subagentId: this.#subagentId,
      sessionFile: session.file,
      pane: process.env.HERDR_PANE_ID,
      activity: this.#activity,
    });
    this.#isRegistered = reply !== undefined && session === this.#session;
  }

  #handleError(error: unknown): void {
    if (this.#isRegistered || this.#isStopped) return;
    const isFinal = error instanceof GleanerError && error.kind === 'refused';
    if (isFinal) this.stopReporting();
    if (this.#hasWarned && !isFinal) return;
    this.#hasWarned = true;
    const when = isFinal ? 'after this pi' : 'after this pi until the daemon answers';
    this.#session?.warn(`Gleaner: nothing will be cleaned up ${when}: ${getErrorMessage(error)}. Run: gleaner doctor`);
  }
}
