// A persistent queue of notices for towers. A notice stays until it is delivered, replaced, withdrawn or expired.

import { SerialQueue } from '../../common/async.ts';
import { getErrorMessage } from '../../common/errors.ts';
import type { Log } from '../../common/log.ts';
import type { Notice } from '../../common/notice.ts';
import type { StateFile } from './state-file.ts';
import type { PendingNotice } from './state-schema.ts';

const MAX_PENDING = 256;
/** Applies to notices without an open incident, which are never withdrawn. */
const EXPIRY_MS = 86_400_000;

/** Resolves with whether a tower accepted the notice. */
export type NoticeTransport = (notice: Notice) => Promise<boolean>;

/** A notice replaces a pending one with the same topic. An incident's topic is its process key. */
const getTopic = ({ occasion, pid, start, messageId }: Notice): string => (occasion ? `${pid}:${start}` : messageId);

export class NoticeQueue {
  readonly #waiting: Map<string, PendingNotice>;
  readonly #rounds = new SerialQueue();
  private readonly file: StateFile;
  private readonly openTransport: () => NoticeTransport;
  private readonly log: Log;
  private readonly stopping: AbortSignal;

  /** `openCourier` is called once for each round of attempts. */
  constructor(file: StateFile, openTransport: () => NoticeTransport, log: Log, stopping: AbortSignal) {
    this.file = file;
    this.openTransport = openTransport;
    this.log = log;
    this.stopping = stopping;
    this.#waiting = new Map(file.state.pendingNotices.map((item) => [getTopic(item.notice), item]));
  }

  get size(): number {
    return this.#waiting.size;
  }

  add(notice: Notice): void {
    const topic = getTopic(notice);
    const earlier = this.#waiting.get(topic);
    const followsUp = earlier?.followsUp ?? (notice.occasion !== undefined && notice.occasion !== 'opened');
    this.#waiting.delete(topic);
    // Drop a recovery notice if no earlier notice of the incident was delivered.
    if (notice.occasion !== 'recovered' || followsUp) {
      this.#waiting.set(topic, { notice, followsUp, since: Date.now(), isLogged: earlier?.isLogged ?? false });
    }
    for (const oldest of [...this.#waiting.keys()].slice(0, -MAX_PENDING)) this.#waiting.delete(oldest);
    this.retry();
  }

  /** Removes the notices of incidents that ended without one. `topics` are process keys; the default is all. */
  withdraw(topics: readonly string[] = [...this.#waiting.keys()]): void {
    for (const topic of topics) this.#waiting.delete(topic);
    this.#save();
  }

  retry(): void {
    this.#rounds.enqueueCoalesced(() => this.#attemptAll());
  }

  async settle(): Promise<void> {
    await this.#rounds.idle;
    await this.#save();
  }

  #save(): Promise<void> {
    return this.file.update({ pendingNotices: [...this.#waiting.values()] });
  }

  async #attemptAll(): Promise<void> {
    await this.#save();
    const transport = this.openTransport();
    for (const [topic, item] of [...this.#waiting]) {
      if (this.stopping.aborted) return;
      if (this.#waiting.get(topic) !== item) continue;
      const isDone = (await this.#attempt(item, transport)) || hasExpired(item);
      const current = this.#waiting.get(topic);
      if (isDone && current === item) this.#waiting.delete(topic);
      else if (isDone && current) current.followsUp = true;
      if (isDone) await this.#save();
    }
    await this.#save();
  }

  async #attempt(item: PendingNotice, transport: NoticeTransport): Promise<boolean> {
    const { messageId, pid, pane } = item.notice;
    let why = 'no tower is there to take it';
    const isDelivered = await transport(item.notice).catch((error) => {
      why = getErrorMessage(error);
      return false;
    });
    if (isDelivered || this.stopping.aborted) return isDelivered;
    if (!item.isLogged) this.log.warn({ messageId, pid, pane, why }, 'stall-untold');
    item.isLogged = true;
    return false;
  }
}

const hasExpired = ({ notice: { occasion = 'recovered' }, since }: PendingNotice): boolean =>
  occasion === 'recovered' && Date.now() - since > EXPIRY_MS;
