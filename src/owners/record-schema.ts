import * as v from 'valibot';
import { ROLES } from './owner.ts';
import { isMemberRows } from './stored-format.ts';

const identity = { pid: v.pipe(v.number(), v.integer(), v.minValue(0)), start: v.number() };
const text = v.optional(v.string());
const flag = v.optional(v.boolean());
const amount = v.optional(v.number());
const texts = v.array(v.string());

const recordSchema = v.object({
  ...identity,
  key: v.string(),
  source: v.optional(v.picklist(['hello', 'run', 'spawn'])),
  ids: v.pipe(texts, v.minLength(1)),
  aliases: texts,
  role: v.picklist(ROLES),
  pgid: v.number(),
  sid: v.number(),
  tty: v.number(),
  input: v.number(),
  executable: v.optional(v.number()),
  cwd: v.string(),
  environment: v.optional(
    v.looseObject({
      markers: texts,
      kept: v.boolean(),
      isToolCall: v.boolean(),
      multiplexer: v.number(),
      pane: v.number(),
      instance: v.number(),
    }),
  ),
  root: v.optional(v.object({ path: v.pipe(v.string(), v.startsWith('/')), stamp: v.string() })),
  ancestors: v.array(v.object(identity)),
  outer: texts,
  wrapper: v.optional(v.object({ ...identity, adopts: v.boolean() })),
  controlGroup: v.optional(v.object({ path: v.string(), since: v.number() })),
  foreignProcesses: v.optional(v.array(v.object({ ...identity, ppid: v.number() }))),
  foreignSessions: v.optional(v.array(v.number())),
  usedServers: v.optional(texts),
  hostedTerminal: flag,
  handsOver: flag,
  grace: amount,
  settle: amount,
  mode: v.optional(v.literal('observe')),
  frozenSince: amount,
  subagentId: text,
  sessionFile: text,
  pane: text,
  terminal: text,
  ended: v.optional(v.object({ reason: v.string(), at: v.number(), withOwner: flag })),
  // Checked by hand: a schema would hold up the event loop over thousands of members.
  members: v.custom<number[]>(isMemberRows),
});

export type StoredRecord = v.InferOutput<typeof recordSchema>;

export const parseRecord = (input: unknown): StoredRecord | undefined => {
  const result = v.safeParse(recordSchema, input);
  return result.success ? result.output : undefined;
};
