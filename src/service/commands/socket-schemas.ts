// The request schemas of the commands that the socket exposes. Unknown fields are dropped.
import * as v from 'valibot';
import { pidSchema } from '../../common/schema.ts';
import { graceMsSchema, pathSchema } from '../field-schemas.ts';

export const SOCKET_SCHEMAS = {
  empty: {},
  reap: {
    owner: v.optional(v.string()),
    checkout: v.optional(pathSchema),
    pids: v.optional(v.pipe(v.array(pidSchema), v.nonEmpty())),
    mine: v.optional(v.boolean()),
    dryRun: v.optional(v.boolean()),
    grace: v.optional(graceMsSchema),
    cwd: v.optional(pathSchema),
  },
} satisfies Record<string, v.ObjectEntries>;
