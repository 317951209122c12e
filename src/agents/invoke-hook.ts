import { execFile } from 'node:child_process';
import type { HookPayload } from './adapters/adapter.ts';

/** Longer than the sum of the timeouts in hook.ts. */
const TIMEOUT_MS = 15_000;

/** Sends `call` to a hook as an agent would. Resolves to the denial reason, if any, and rejects if the hook fails. */
export function invokeHook(program: string, args: string[], call: HookPayload): Promise<string | undefined> {
  return new Promise<string>((resolve, reject) => {
    const hook = execFile(program, args, { timeout: TIMEOUT_MS, killSignal: 'SIGKILL' }, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const status = `the hook ended with ${error.signal ?? error.code}`;
      reject(new Error(error.killed ? 'the hook did not answer' : stderr.trim().split('\n')[0] || status));
    });
    hook.stdin?.on('error', () => {}).end(JSON.stringify({ hook_event_name: 'PreToolUse', ...call }));
  }).then((output) => (output ? JSON.parse(output).hookSpecificOutput.permissionDecisionReason : undefined));
}
