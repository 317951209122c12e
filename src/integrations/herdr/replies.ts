// Schemas of Herdr's replies. Unlisted fields are discarded here, in particular `argv` and `cmdline`.
import * as v from 'valibot';
import { createRequestFailure, type Response } from './transport.ts';

/** Herdr omits an absent field, and may send null for it. */
const createOptionalSchema = <S extends v.GenericSchema>(schema: S) =>
  v.optional(
    v.pipe(
      v.nullable(schema),
      v.transform((value) => value ?? undefined),
    ),
  );
const text = v.string();
const pid = v.pipe(v.number(), v.integer());
const tokens = createOptionalSchema(v.record(text, text));

const pane = v.object({
  pane_id: text,
  terminal_id: text,
  workspace_id: text,
  cwd: createOptionalSchema(text),
  foreground_cwd: createOptionalSchema(text),
  agent: createOptionalSchema(text),
  agent_status: createOptionalSchema(text),
  agent_session: createOptionalSchema(v.object({ kind: text, value: text })),
  tokens,
});

const workspace = v.object({
  workspace_id: text,
  label: createOptionalSchema(text),
  tokens,
  worktree: createOptionalSchema(
    v.object({ repo_key: text, repo_root: text, checkout_path: text, is_linked_worktree: v.boolean() }),
  ),
});

const processInfo = v.object({
  shell_pid: createOptionalSchema(pid),
  foreground_process_group_id: createOptionalSchema(pid),
  foreground_processes: createOptionalSchema(v.array(v.object({ pid, name: text }))),
});

/** Extracts the field `key` of a result and validates it with `schema`. */
const createPayloadSchema = <T>(key: string, schema: v.GenericSchema<unknown, T>) =>
  v.pipe(
    v.looseObject({}),
    v.transform((result) => result[key]),
    schema,
  );

const snapshot = v.object({ workspaces: v.array(workspace), panes: v.array(pane) });

const RESULTS = {
  'session.snapshot': createPayloadSchema('snapshot', snapshot),
  'pane.process_info': createPayloadSchema('process_info', processInfo),
  'workspace.list': createPayloadSchema('workspaces', v.array(workspace)),
  'worktree.remove': v.object({ path: text }),
  'notification.show': v.object({ shown: v.boolean(), reason: createOptionalSchema(text) }),
  'events.subscribe': v.object({ type: v.literal('subscription_started') }),
};

export type PaneInfo = v.InferOutput<typeof pane>;
export type Snapshot = v.InferOutput<typeof snapshot>;
export type Method = keyof typeof RESULTS;
export type Result<M extends Method> = v.InferOutput<(typeof RESULTS)[M]>;

const reply = v.pipe(
  text,
  v.parseJson(),
  v.object({ result: v.optional(v.unknown()), error: createOptionalSchema(v.object({ code: text })) }),
);

/** Validation messages are discarded, because they would quote the reply. */
export function parseReply<M extends Method>(server: string, method: M, line: string): Response<Result<M>> {
  const envelope = v.safeParse(reply, line);
  const { result, error } = envelope.success ? envelope.output : {};
  if (error) return createRequestFailure(server, `refused ${method} (${error.code.slice(0, 64)})`, error.code);
  const parsed = v.safeParse(RESULTS[method], result, { abortEarly: true });
  if (parsed.success) return { state: 'answered', value: parsed.output };
  return createRequestFailure(server, `sent a reply to ${method} that cannot be read`);
}

const paneEvent = v.pipe(text, v.parseJson(), v.object({ data: v.object({ pane: v.object({ terminal_id: text }) }) }));

/** Only the events for a new or moved pane name a terminal. */
export function getEventTerminalId(line: string): string | undefined {
  const event = v.safeParse(paneEvent, line, { abortEarly: true });
  return event.success ? event.output.data.pane.terminal_id : undefined;
}
