// The schemas of slot requests and holds. `STORED_KEYS` in records.ts gives their field names in slots.json.
import * as v from 'valibot';

const identity = v.object({ pid: v.number(), start: v.number() });

/** The unit of round-robin fairness, and of exemption from a hold. */
const requesterSchema = v.object({
  key: v.string(),
  name: v.string(),
  /** A registered owner, an agent known only by its marker, or else a login session. */
  kind: v.picklist(['owner', 'marker', 'session']),
  /** The requester ends when this process exits. */
  process: v.optional(identity),
});

// Times are in kernel start-time units, so wall clock changes do not affect them.
export const requestSchema = v.object({
  id: v.string(),
  requester: requesterSchema,
  label: v.string(),
  weight: v.number(),
  /** The process that sent the request. */
  holder: identity,
  /** The holder is a `gleaner run`, whose command has to be reaped. */
  wraps: v.boolean(),
  /** The key of the owner to which the lease was passed. */
  worker: v.optional(v.string()),
  ttlMs: v.optional(v.number()),
  requestedAt: v.number(),
  granted: v.optional(v.object({ at: v.number(), rootLeaseId: v.string(), owner: v.string(), weight: v.number() })),
});

export const holdSchema = v.object({ requester: requesterSchema, since: v.number(), forMs: v.optional(v.number()) });

export type Requester = v.InferOutput<typeof requesterSchema>;
export type SlotRequestRecord = v.InferOutput<typeof requestSchema>;
export type Hold = v.InferOutput<typeof holdSchema>;
