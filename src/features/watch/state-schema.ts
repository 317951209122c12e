// The schema of procs/stallwatch.json (docs/watch.md), after `STORED_KEYS` in state-file.ts is applied.

import * as v from 'valibot';
import type { Notice } from '../../common/notice.ts';
import { pidSchema } from '../../common/schema.ts';
import { SIGNALS } from './conditions.ts';
import { NOTICE_PHASES } from './incident.ts';

const text = v.optional(v.string());
const time = v.pipe(v.number(), v.minValue(0), v.maxValue(8e15));
const identity = { pid: pidSchema, start: v.number() };
const noticeFields = { kind: v.string(), title: v.string(), text: v.string(), owner: text, pane: text };

const paneAddress = v.object({ server: v.string(), paneId: v.string(), terminalId: v.string() });

const session = v.object({
  ...identity,
  /** Its controlling terminal when it was first seen; 0 for none. */
  tty: v.number(),
  paneAddress: v.optional(paneAddress),
  sessionFile: text,
  sessionId: text,
  sessionName: text,
  /** The broker and scope that should list it. */
  listedBy: text,
});

const incident = v.object({
  ...identity,
  ...noticeFields,
  program: v.string(),
  steps: v.string(),
  /** The worktree of an orphan. */
  checkout: text,
  signals: v.array(v.picklist(SIGNALS)),
  openedAt: time,
  notifiedAt: time,
  reminders: v.number(),
  clearSampleCount: v.number(),
});

const pendingNotice = v.object({
  since: time,
  /** An earlier notice of the same incident was delivered. */
  followsUp: v.boolean(),
  isLogged: v.boolean(),
  notice: v.looseObject({
    ...noticeFields,
    messageId: v.string(),
    server: text,
    pid: v.optional(v.number()),
    start: v.optional(v.number()),
    occasion: v.optional(v.picklist(NOTICE_PHASES)),
  }),
});

export const stateSchema = v.object({
  sessions: v.array(session),
  incidents: v.array(incident),
  pendingNotices: v.array(pendingNotice),
});

/** Where in Herdr an agent runs. */
export type PaneAddress = v.InferOutput<typeof paneAddress>;
export type KnownSession = v.InferOutput<typeof session>;
export type StoredIncident = v.InferOutput<typeof incident>;
export type PendingNotice = Omit<v.InferOutput<typeof pendingNotice>, 'notice'> & { notice: Notice };
export interface State {
  sessions: KnownSession[];
  incidents: StoredIncident[];
  pendingNotices: PendingNotice[];
}
