// The state of one watched agent, and how its `AgentSample` is computed.

import type { Session } from '../../integrations/intercom.ts';
import type { Owner } from '../../owners/owner.ts';
import type { Registry } from '../../owners/registry.ts';
import type { ProcessFacts } from '../../policy/facts.ts';
import { getProcessKey, type ProcessTable } from '../../policy/tree.ts';
import { computeDigest, createMatcher, readDetails } from '../../process/details.ts';
import { toEpochMs } from '../../process/system.ts';
import type { Identity } from '../../process/types.ts';
import { inferActivity } from './activity.ts';
import type { AgentSample } from './conditions.ts';
import { Members } from './members.ts';
import { getSessionFile, type Pane, parseSessionId } from './panes.ts';
import { CLOCK_SLACK_MS, ProgressReader } from './progress.ts';
import type { KnownSession } from './state-schema.ts';

/** The data of one sample, shared by all agents. */
export interface SampleContext {
  at: number;
  table: ProcessTable;
  registry: Registry;
  /** Undefined when pi-intercom gave no list. */
  sessions?: readonly Session[];
  /** Identifies the pi-intercom broker and scope that `sessions` came from. */
  intercom: string;
  kept: { has(key: string): boolean };
}

/** Whether the environment of `process` selects the same pi-intercom broker and scope as `env`. */
async function sharesIntercom(process: Identity, env: NodeJS.ProcessEnv): Promise<boolean> {
  const keys = ['PI_INTERCOM_SCOPE_ID', 'PI_CODING_AGENT_DIR', ...(env.PI_CODING_AGENT_DIR ? [] : ['HOME'])];
  const [verdict] = await readDetails('environment', [process], createMatcher({ digests: keys }));
  return !verdict?.fault && keys.every((key, index) => (verdict?.digests[index] ?? 0) === computeDigest(env[key]));
}

const parseStartTime = (key: string): number => Number(key.split(':')[1]);

export class Agent {
  readonly key: string;
  readonly members = new Members();
  /** Undefined for a pane's pi that never registered. */
  owner?: Owner;
  /** The pane whose status and session describe this agent, as of this sample. */
  pane?: Pane;
  /** Its descendants. For an owner: its members and those of its nested owners. */
  descendants: readonly Identity[] = [];
  /** As of the last sample. An unregistered agent's `descendants` are scanned only while this is true. */
  mayBeInCall = false;
  readonly #progress: ProgressReader;
  #sharesIntercom?: boolean;
  readonly known: KnownSession;

  constructor(known: KnownSession) {
    this.known = known;
    this.key = getProcessKey(known);
    this.#progress = new ProgressReader(known, toEpochMs(known.start));
  }

  hasLostTerminal(process: ProcessFacts): boolean {
    return this.known.tty !== 0 && process.terminal === 0;
  }

  /** The file I/O of a sample, which the caller runs with a timeout. */
  async pollFiles(env: NodeJS.ProcessEnv): Promise<void> {
    const { known, owner, pane } = this;
    known.sessionFile = owner?.sessionFile ?? getSessionFile(pane) ?? known.sessionFile;
    await this.#progress.poll(known.sessionFile);
    if (!pane?.info.tokens?.sb_role || this.#sharesIntercom !== undefined) return;
    this.#sharesIntercom = false;
    this.#sharesIntercom = await sharesIntercom(known, env);
  }

  async sample(process: ProcessFacts, context: SampleContext): Promise<AgentSample> {
    const { known, owner, pane } = this;
    const progress = this.#progress.take();
    const { membersActive, memberTotals } = await this.members.observe(this.descendants, context.table, context.at);
    const session = context.sessions?.find(({ pid }) => pid === known.pid);
    this.#updateSession(session, context);
    const lastMessageAt = progress.turn?.calls.length ? (progress.turn.at ?? 0) - CLOCK_SLACK_MS : undefined;
    const activity = inferActivity({
      ...progress,
      membersActive,
      activity: owner?.activity,
      paneStatus: pane?.info.agent_status,
      intercomStatus: session?.status,
      callHasProcess:
        lastMessageAt !== undefined && this.members.running.some(({ start }) => toEpochMs(start) >= lastMessageAt),
    });
    this.mayBeInCall = activity.callInFlight === true || progress.isUnwritten === true;
    const isInBackground = progress.claude?.kind === 'bg';
    return {
      ...activity,
      progressed: progress.progressed,
      membersActive,
      memberTotals: owner && memberTotals,
      unlisted: context.sessions && !session && known.listedBy === context.intercom,
      abandoned:
        !isInBackground && (this.hasLostTerminal(process) || this.#hasLostParentOwner(process, context.registry)),
      isKept:
        owner?.environment?.kept ||
        [known, ...(owner?.ancestors ?? [])].some((identity) => context.kept.has(getProcessKey(identity))),
    };
  }

  #updateSession(session: Session | undefined, { intercom }: SampleContext): void {
    const { known, owner, pane } = this;
    // The `sb_role` token expires when pi hangs, so `listedBy` stays set once the token was seen.
    const isExpected = this.#sharesIntercom && pane?.info.tokens?.sb_role && known.sessionFile;
    if (session || isExpected) known.listedBy = intercom;
    if (session) known.sessionName = session.name?.slice(0, 200);
    const idFromFile = known.sessionFile && parseSessionId(known.sessionFile);
    const id = session?.id ?? (known.listedBy && known.sessionId) ?? owner?.aliases.at(-1) ?? idFromFile;
    known.sessionId = id?.slice(0, 200);
  }

  #hasLostParentOwner(process: ProcessFacts, registry: Registry): boolean {
    const { owner } = this;
    // Skip interactive sessions: a user may have opened one in a multiplexer that an agent started earlier.
    if (!owner || (owner.role !== 'worker' && process.terminal !== 0)) return false;
    const [nearest] = owner.ancestorOwnerKeys.toSorted((left, right) => parseStartTime(right) - parseStartTime(left));
    const parentOwner = nearest === undefined ? undefined : registry.getOwner(nearest);
    return nearest !== undefined && (!parentOwner || parentOwner.ended !== undefined);
  }
}
