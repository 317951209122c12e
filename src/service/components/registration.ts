// The messages that register and end an owner: hello, beat, bye, and the `run-*` messages of a wrapper.

import * as v from 'valibot';
import { GleanerError } from '../../common/errors.ts';
import { graceSchema, pidSchema } from '../../common/schema.ts';
import { claimId } from '../../owners/ids.ts';
import { readOwnerMetadata } from '../../owners/metadata.ts';
import { type Owner, ROLES } from '../../owners/owner.ts';
import { MAX_IDS } from '../../owners/registry.ts';
import { listNewNestings } from '../../policy/attribution.ts';
import { getOwnerId, getProcessKey, isOlder } from '../../policy/tree.ts';
import { createMatcher, type Matcher, readDetails } from '../../process/details.ts';
import type { Process } from '../../process/types.ts';
import type { Engine } from '../../reap/engine.ts';
import { getRecordedOwnership, readEvidence } from '../../reap/ownership-facts.ts';
import { ProcessSnapshot } from '../../reap/snapshot.ts';
import { requireOwnProcess, validateOwner } from '../../reap/validate-owner.ts';
import { type Caller, type Component, createMessageHandler, type ServiceContext } from '../context.ts';
import { graceMsSchema, idSchema, pathSchema } from '../field-schemas.ts';
import { moveIntoCgroup } from './containment.ts';

const createNullishSchema = <Schema extends v.GenericSchema>(schema: Schema) =>
  v.optional(
    v.pipe(
      v.nullable(schema),
      v.transform((value) => value ?? undefined),
    ),
  );
const labelSchema = createNullishSchema(v.pipe(v.string(), v.maxLength(4096)));
const optionalMsSchema = createNullishSchema(graceMsSchema);
const activitySchema = createNullishSchema(v.picklist(['working', 'idle']));

const helloFields = {
  id: idSchema,
  pid: pidSchema,
  cwd: createNullishSchema(pathSchema),
  role: createNullishSchema(v.picklist(ROLES)),
  started: createNullishSchema(v.union([v.string(), v.number()])),
  aliases: createNullishSchema(v.pipe(v.array(idSchema), v.maxLength(MAX_IDS))),
  subagentId: labelSchema,
  sessionFile: labelSchema,
  pane: labelSchema,
  terminal: labelSchema,
  activity: activitySchema,
  mode: createNullishSchema(v.picklist(['reap', 'observe'])),
  grace: optionalMsSchema,
  /** From `gleaner run`, which is the process's parent. */
  run: createNullishSchema(v.object({ adopts: v.boolean(), grace: optionalMsSchema, settle: optionalMsSchema })),
};

type HelloMessage = v.InferOutput<v.ObjectSchema<typeof helloFields, undefined>>;

/** Reads the fields that are fixed at the first hello. Rejects if `process` cannot be an owner. */
async function readNewOwner({ engine }: ServiceContext, process: Process, { cwd, run, role = 'worker' }: HelloMessage) {
  await engine.tracker.updateParentage();
  const [metadata] = await Promise.all([
    readOwnerMetadata(process, engine.environments, cwd),
    run ? undefined : validateOwner(new ProcessSnapshot(engine), process),
  ]);
  const roleOverride = ROLES.find((candidate) => candidate === metadata.environment?.role);
  return {
    ...metadata,
    role: run ? 'worker' : (roleOverride ?? (role === 'session' ? engine.settings.sessionRole : role)),
    ...(role === 'session' && { allowsSessionTransfer: true }),
  };
}

let overridesMatcher: Matcher | undefined;

/** GLEANER_MODE and GLEANER_GRACE in the environment of `process`, where that can be read. */
async function readOwnerOverrides(process: Process): Promise<Pick<Owner, 'mode' | 'grace'>> {
  overridesMatcher ??= createMatcher({ ids: ['GLEANER_MODE', 'GLEANER_GRACE'] });
  const [match] = await readDetails('environment', [process], overridesMatcher);
  if (!match || match.fault) return {};
  const [mode, graceText] = match.ids;
  const grace = v.safeParse(graceSchema, graceText);
  return { mode: mode === 'observe' ? mode : undefined, grace: graceText && grace.success ? grace.output : undefined };
}

/** Throws if a running owner other than `key` has `id`. Ends a holder of `id` that has exited. */
export function requireFreeId({ engine, supervisor }: ServiceContext, id: string, key: string): void {
  const otherOwners = engine.registry.liveOwners.filter((owner) => owner.key !== key);
  const exitedOwner = claimId(id, otherOwners);
  if (exitedOwner) supervisor.endOwner(exitedOwner, 'exited');
}

/** Records the parent and child owners of `owner` now, while the processes that prove the nesting still run. */
async function recordNestings(engine: Engine, owner: Owner): Promise<void> {
  const { owners, liveOwners } = engine.registry;
  if (owners.length === 1) return;
  const snapshot = new ProcessSnapshot(engine);
  await readEvidence(
    snapshot,
    await snapshot.loadIdentities(liveOwners.filter((candidate) => !isOlder(candidate, owner))),
  );
  engine.registry.recordNestings(listNewNestings(getRecordedOwnership(snapshot)));
}

/** Starts to watch `owner` synchronously. Resolves when its members are discovered and its cgroup is set up. */
export async function superviseNewOwner(
  context: ServiceContext,
  owner: Owner,
  metadataRead?: Promise<unknown>,
): Promise<void> {
  const { engine, supervisor, ticker, log } = context;
  supervisor.watchOwner(owner, metadataRead);
  ticker.resume();
  log.info({ owner: getOwnerId(owner), role: owner.role, pid: owner.pid, start: owner.start }, 'procs-registered');
  // Ignore errors: the reap scans again, so only a process that detaches before the next tick is missed.
  await Promise.all([engine.tracker.discoverMembers([owner]), recordNestings(engine, owner)]).catch(() => {});
  await moveIntoCgroup(context, owner);
}

/** Keyed by the wrapper's connection, because the registry may drop the owner before `run-wait` arrives. */
const runOwnersByConnection = new WeakMap<Caller['closed'], Owner>();

async function handleHello(context: ServiceContext, message: HelloMessage, caller: Caller): Promise<{ id: string }> {
  const { registry } = context.engine;
  const process = requireOwnProcess(message.pid, message.started);
  const key = getProcessKey(process);
  const { run } = message;
  if (run && caller.pid !== process.ppid) throw new GleanerError('refused', "only a command's wrapper may send `run`");
  const wrapper = run && requireOwnProcess(caller.pid);
  const overrides = await readOwnerOverrides(process);
  const { role, cwd, ...metadata } = registry.getOwner(key) ?? (await readNewOwner(context, process, message));
  // A concurrent hello may have registered `key` during the awaits above.
  const existing = registry.getOwner(key);
  context.stopping.throwIfAborted();
  if (existing?.ended?.includeOwner) throw new GleanerError('refused', `${getOwnerId(existing)} is being stopped`);
  requireFreeId(context, message.id, key);

  const isWrapperLate = wrapper && existing && !existing.wrapper;
  const wasEnded = existing?.ended !== undefined;
  const { aliases = [], subagentId, sessionFile, pane, terminal, activity } = message;
  const owner = registry.registerOwner(process, {
    ...(existing ? undefined : metadata),
    ...{ source: run ? 'run' : 'hello', ids: [message.id], aliases: [...new Set(aliases)], role, cwd, activity },
    ...{ subagentId: subagentId || undefined, sessionFile: sessionFile || undefined },
    ...{ pane: pane || undefined, terminal: terminal || undefined },
    mode: message.mode === 'observe' ? 'observe' : overrides.mode,
    grace: run?.grace ?? message.grace ?? overrides.grace,
    ...(wrapper && {
      wrapper: { pid: wrapper.pid, start: wrapper.start, isSubreaper: run.adopts },
      settle: run.settle,
    }),
  });
  if (run) runOwnersByConnection.set(caller.closed, owner);
  if (!existing) {
    await superviseNewOwner(context, owner);
  } else if (wasEnded || isWrapperLate) {
    context.supervisor.watchOwner(owner);
    context.ticker.resume();
    if (isWrapperLate) await context.engine.tracker.discoverMembers([owner]).catch(() => {});
  }
  registry.emit('named', owner);
  // If the write fails (ENOSPC, EMFILE), the owner is still supervised and the store retries.
  const outcome = await context.store.save().catch(() => ({ stored: false }));
  return { id: message.id, ...outcome };
}

export function startRegistration(context: ServiceContext): Component {
  const { registry } = context.engine;
  return {
    messageHandlers: {
      'procs-hello': createMessageHandler(helloFields, (message, caller) => handleHello(context, message, caller)),
      'procs-beat': createMessageHandler({ id: idSchema, activity: activitySchema }, (message) => {
        const owner = registry.findById(message.id);
        if (owner) owner.activity = message.activity ?? owner.activity;
        return { known: owner !== undefined && !owner.ended };
      }),
      'procs-bye': createMessageHandler({ id: idSchema }, ({ id }, caller) => {
        // Prefer the caller's own record, so that a repeated bye does not end an owner that has reused `id`.
        const owner =
          registry.owners.findLast(({ pid, ids }) => pid === caller.pid && ids.includes(id)) ?? registry.findById(id);
        if (owner) context.supervisor.endOwner(owner, 'said bye');
        return { known: owner !== undefined };
      }),
      'run-wait': (_, caller) => {
        const owner = runOwnersByConnection.get(caller.closed);
        if (!owner) throw new GleanerError('refused', 'no command was registered on this connection');
        return context.supervisor.waitForReport(owner);
      },
      'run-stop': createMessageHandler(
        { id: idSchema, reason: v.picklist(['timed out', 'stopped']) },
        ({ id, reason }, caller) => {
          const owner = registry.findById(id);
          if (owner?.wrapper?.pid !== caller.pid) {
            throw new GleanerError('refused', `the caller is not the wrapper of ${id}`);
          }
          context.supervisor.endOwner(owner, reason, true);
          return {};
        },
      ),
    },
  };
}
