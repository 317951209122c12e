// Tracks Herdr's panes across samples, and the pi process in each.
import { basename } from 'node:path';
import type { Log } from '../../common/log.ts';
import { findServers, type PaneInfo, readProcessInfo, readSnapshot } from '../../integrations/herdr/client.ts';
import type { Session } from '../../integrations/intercom.ts';
import { valueOrUndefined } from '../../policy/tree.ts';
import { mayBeRunning } from '../../process/table.ts';
import type { Identity } from '../../process/types.ts';
import type { Sources } from './sources.ts';
import type { PaneAddress } from './state-schema.ts';

const MAX_QUERIES_PER_SAMPLE = 8;
const MAX_BACKOFF_SAMPLES = 32;

export interface Pane extends PaneAddress {
  info: PaneInfo;
  /** The pi that was found in it. */
  pi?: Identity;
  /** Sample numbers of the last query and of the earliest next one. */
  askedAt: number;
  dueAt: number;
  misses: number;
}

export const getSessionFile = (pane: Pane | undefined): string | undefined =>
  pane?.info.agent_session?.kind === 'path' ? pane.info.agent_session.value : undefined;

/** pi names its file `<time>_<id>.jsonl`, and Claude Code `<id>.jsonl`. */
export const parseSessionId = (file: string): string => basename(file, '.jsonl').replace(/^[^_]*_/, '');

export class Panes {
  /** By terminal id, the only pane identifier that is unique and survives a move. */
  #byTerminal = new Map<string, Pane>();
  #byId = new Map<string, Pane[]>();
  #answered = new Set<string>();
  #sessions: readonly Session[] = [];
  #sample = 0;
  private readonly sources: Sources;
  private readonly log: Log;

  constructor(sources: Sources, log: Log) {
    this.sources = sources;
    this.log = log;
  }

  get all(): Pane[] {
    return [...this.#byTerminal.values()].filter(({ server }) => this.#answered.has(server));
  }

  /** Reads a snapshot of each server. The panes of an unresponsive server are retained until it responds. */
  async refresh(env: NodeJS.ProcessEnv): Promise<void> {
    this.#sample++;
    const servers = await findServers(env);
    const answers = await Promise.all(servers.map(async (server) => ({ server, ...(await readSnapshot(server)) })));
    const before = this.#byTerminal;
    const silent = answers.filter(({ state }) => state === 'unanswered').map(({ server }) => server);
    this.#byTerminal = new Map([...before].filter(([, { server }]) => silent.includes(server)));
    this.#byId = new Map();
    this.#answered = new Set();
    for (const answer of answers) {
      if (answer.state !== 'answered') continue;
      const { server } = answer;
      this.#answered.add(server);
      for (const info of answer.value.panes) {
        const { pane_id: paneId, terminal_id: terminalId } = info;
        const pane = { askedAt: 0, dueAt: 0, misses: 0, ...before.get(terminalId), server, paneId, terminalId, info };
        this.#byTerminal.set(terminalId, pane);
        this.#byId.getOrInsertComputed(paneId, () => []).push(pane);
      }
    }
  }

  /** By `terminalId`, else by an unambiguous `paneId`: a Herdr server handover assigns new terminal ids. */
  find({ server, paneId = '', terminalId = '' }: Partial<PaneAddress>): Pane | undefined {
    const pane = this.#byTerminal.get(terminalId);
    if (pane) return this.#answered.has(pane.server) ? pane : undefined;
    const matches = this.#byId.get(paneId)?.filter((match) => match.server === (server ?? match.server));
    return matches?.length === 1 ? matches[0] : undefined;
  }

  /** The Herdr location that pi-intercom reports for the session with this `pid`. */
  getIntercomLocation(pid: number): { paneId?: string } | undefined {
    const location = this.#sessions.find((session) => session.pid === pid)?.herdrLocation;
    return location?.status === 'current' ? location : undefined;
  }

  hasClosed(address: PaneAddress): boolean {
    return this.#answered.has(address.server) && !this.find(address);
  }

  /** Queries some of the panes that report a pi: unresolved ones first, then the least recently queried. */
  async findPis(sessions: readonly Session[] = []): Promise<void> {
    this.#sessions = sessions;
    const { all } = this;
    for (const pane of all) if (pane.pi && !mayBeRunning(pane.pi)) pane.pi = undefined;
    const due = all
      .filter(({ info, dueAt }) => info.agent === 'pi' && dueAt <= this.#sample)
      .sort((left, right) => Number(Boolean(left.pi)) - Number(Boolean(right.pi)) || left.askedAt - right.askedAt);
    await Promise.all(due.slice(0, MAX_QUERIES_PER_SAMPLE).map((pane) => this.#queryPane(pane)));
  }

  async #queryPane(pane: Pane): Promise<void> {
    pane.askedAt = this.#sample;
    const answer = await readProcessInfo(pane.server, pane.paneId);
    const foreground = (answer.state === 'answered' && answer.value.foreground_processes) || [];
    if (foreground.some(({ pid }) => pid === pane.pi?.pid)) return;
    const reported = this.#listSelfReportedPids(pane);
    const processes = await this.sources.classify([...foreground.map(({ pid }) => pid), ...reported]);
    const pis = processes.filter((process) => {
      const name = foreground.find(({ pid }) => pid === process.pid)?.name;
      return name === 'pi' || (name !== undefined && valueOrUndefined(process.classification)?.label === 'pi');
    });
    const [found] = [
      ...pis.sort((left, right) => left.start - right.start),
      ...processes.filter(({ pid }) => reported.includes(pid)).sort((left, right) => left.start - right.start),
    ];
    // Keep `pane.pi` if none is in the foreground: it may be suspended or running an editor.
    if (found) pane.pi = { pid: found.pid, start: found.start };
    else if (pane.pi && this.#isElsewhere(pane.pi.pid, pane)) pane.pi = undefined;
    pane.misses = pane.pi ? 0 : pane.misses + 1;
    if (pane.misses > 0) pane.dueAt = this.#sample + Math.min(2 ** pane.misses, MAX_BACKOFF_SAMPLES);
    if (pane.misses === 1) this.log.warn({ pane: pane.paneId, server: pane.server }, 'stall-unresolved');
  }

  /** The pids of sessions and owners that report this pane, unless pi-intercom locates them in another. */
  #listSelfReportedPids(pane: Pane): number[] {
    const file = getSessionFile(pane);
    const id = file ? parseSessionId(file) : pane.info.agent_session?.value;
    const isHere = (paneId?: string, terminalId?: string) => this.find({ paneId, terminalId }) === pane;
    const candidates = [
      ...this.#sessions.filter((session) => session.id === id || isHere(this.getIntercomLocation(session.pid)?.paneId)),
      ...this.sources.registry.liveOwners.filter((owner) => isHere(owner.pane, owner.terminal)),
    ];
    return candidates.map(({ pid }) => pid).filter((pid) => !this.#isElsewhere(pid, pane));
  }

  #isElsewhere(pid: number, { paneId }: Pane): boolean {
    return (this.getIntercomLocation(pid)?.paneId ?? paneId) !== paneId;
  }
}
