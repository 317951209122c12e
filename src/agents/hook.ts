// Runs before every shell command of an agent, so only the adapters and the prefilter are imported statically.

import { withTimeout } from '../common/async.ts';
import { mayRemoveWorktree } from '../features/guard/prefilter.ts';
import type { HookPayload } from './adapters/adapter.ts';
import type { SupportedAgent } from './adapters/table.ts';
import { formatUncheckedRefusal, parseRemovalCall } from './tool-call.ts';

// Importing node:fs or using process.stdin loads Node's streams, which adds about 20% to the start-up time.
const { read } = process.getBuiltinModule('node:fs');

const MAX_INPUT_MIB = 16;
const INPUT_TIMEOUT_MS = 3000;
/** Longer than the guard's timeout, and shorter than HOOK_TIMEOUT_SECONDS, after which the agent allows the call. */
const HANDLER_TIMEOUT_MS = 10_000;

interface Input {
  chunks: Buffer[];
  size: number;
  /** A read of stdin is in progress and would block `process.exit`. */
  isPending: boolean;
}

const isTooLarge = (input: Input) => input.size > MAX_INPUT_MIB * 2 ** 20;

function readInput(): Promise<Input> {
  const input: Input = { chunks: [], size: 0, isPending: true };
  return new Promise((resolve) => {
    setTimeout(resolve, INPUT_TIMEOUT_MS, input);
    const readChunk = () =>
      read(0, { buffer: Buffer.allocUnsafe(2 ** 16) }, (error, size, buffer) => {
        if (error?.code === 'EAGAIN') return setTimeout(readChunk, 1);
        input.chunks.push(Buffer.from(buffer.subarray(0, size)));
        input.size += size;
        input.isPending = !error && size > 0 && !isTooLarge(input);
        return input.isPending ? readChunk() : resolve(input);
      });
    readChunk();
  });
}

function parsePayload(text: string): HookPayload | undefined {
  try {
    const payload: HookPayload | null = JSON.parse(text.trimStart());
    const { command = '' } = Object(payload?.tool_input);
    return typeof payload?.hook_event_name === 'string' && typeof command === 'string' ? payload : undefined;
  } catch {
    return undefined;
  }
}

const withHandlerTimeout = <T>(promise: Promise<T>): Promise<T> =>
  withTimeout(HANDLER_TIMEOUT_MS, promise, { error: new Error(`no answer in ${HANDLER_TIMEOUT_MS / 1000} s`) });

const writeLine = (stream: NodeJS.WriteStream, line: string) =>
  new Promise((resolve) => stream.on('error', resolve).write(`${line}\n`, resolve));

/** Handles one hook event. Returns the denial reason, if any. */
async function handleInput(adapter: SupportedAgent, input: Input): Promise<string | undefined> {
  if (isTooLarge(input)) return formatUncheckedRefusal(`the hook's input is over ${MAX_INPUT_MIB} MiB`);
  const text = Buffer.concat(input.chunks).toString();
  const payload = parsePayload(text);
  if (!payload) {
    const mentionsRemoval = mayRemoveWorktree(text) || (text.includes('"ExitWorktree"') && !text.includes('"keep"'));
    return mentionsRemoval ? formatUncheckedRefusal("the hook's input is cut off or malformed") : undefined;
  }
  const event = adapter.parseSessionEvent?.(payload);
  if (event) {
    // Report errors on stderr: the agent adds stdout to the model's context.
    await withHandlerTimeout(
      import('./session.ts').then(({ registerSession: announceSession }) => announceSession(adapter, event, payload)),
    ).catch((error: Error) => writeLine(process.stderr, `gleaner: this session is not covered: ${error.message}`));
  }
  const removal = payload.hook_event_name === 'PreToolUse' && parseRemovalCall(payload.tool_name, payload.tool_input);
  if (!removal) return undefined;
  return withHandlerTimeout(
    import('./guard-hook.ts').then(({ evaluateRemoval: check }) => check(adapter, removal, payload)),
  ).catch((error: Error) => formatUncheckedRefusal(error.message));
}

/** Handles one hook call and exits with 0. It never prints "allow", which would skip the user's permission prompt. */
export async function runHook(adapter: SupportedAgent): Promise<void> {
  if (process.platform === 'win32') return;
  const input = await readInput();
  const reason = await handleInput(adapter, input);
  if (reason) {
    const denial = { hookEventName: 'PreToolUse', permissionDecision: 'deny', permissionDecisionReason: reason };
    await writeLine(process.stdout, JSON.stringify({ hookSpecificOutput: denial }));
  }
  if (input.isPending) (await import('../process/self.ts')).getWrapperApi().exitImmediately(0);
  process.exit(0);
}
