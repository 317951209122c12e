// Delegates the reap of a `gleaner run` to the daemon.
import { sleep } from '../../common/async.ts';
import type { Settings } from '../../owners/settings.ts';
import type { ReapReport } from '../../reap/report.ts';
import { getMaxWaitMs } from '../../reap/timeouts.ts';
import { type Client, sendRequest, tryConnect } from '../client/client.ts';
import { appliesSafeguards, mergeSafeguards } from '../client/safeguards.ts';
import type { InstancePaths } from '../paths.ts';
import type { About, Message } from '../protocol.ts';
import type { RunContext } from './run.ts';

const REQUEST_OPTIONS = { timeoutMs: 3000 };
const POLL_INTERVAL_MS = 1000;
/** Added to a reap's maximum duration, for a daemon that replies to `version` but sends no report. */
const REPORT_TIMEOUT_MS = 20_000;

/** Settles when the daemon is unresponsive, the deadline has passed, or the user skips the grace period. */
async function waitForDaemonTimeout(
  paths: InstancePaths,
  { id, completion: over, wrapped, grace, settle = 0 }: RunContext,
  done: AbortSignal,
): Promise<void> {
  const send = (message: Message) => sendRequest(paths, message, REQUEST_OPTIONS);
  if (await over) await send({ cmd: 'run-stop', id, reason: 'timed out' });
  const deadline = performance.now() + getMaxWaitMs(grace) + settle + REPORT_TIMEOUT_MS;
  const abort = AbortSignal.any([done, wrapped.skipGraceSignal]);
  do await sleep(POLL_INTERVAL_MS, abort);
  while (!abort.aborted && performance.now() < deadline && (await send({ cmd: 'version' })));
}

/** Resolves with undefined if no daemon runs, or it protects less than `settings`, refuses, exits or hangs. */
export async function reapByDaemon(
  paths: InstancePaths,
  run: RunContext,
  settings: Settings,
): Promise<ReapReport | undefined> {
  const { id, cwd, env, grace, settle } = run;
  const { row, isSubreaper } = run.wrapped;
  const hello = {
    id,
    pid: row?.pid,
    started: row?.start,
    cwd,
    pane: env.HERDR_PANE_ID,
    run: { adopts: isSubreaper, grace, settle },
  };
  const done = new AbortController();
  let client: Client | undefined;
  try {
    client = await tryConnect(paths);
    if (!client) return undefined;
    const versionInfo = await client.request<About>({ cmd: 'version' }, REQUEST_OPTIONS);
    if (!appliesSafeguards(versionInfo, settings) || (settings.mode === 'observe' && versionInfo.mode !== 'observe')) {
      // The caller now reaps in-process, with the merged `settings`.
      Object.assign(settings, mergeSafeguards(versionInfo, settings));
      return undefined;
    }
    await client.request({ cmd: 'procs-hello', ...hello }, REQUEST_OPTIONS);
    const report = client.request<ReapReport>({ cmd: 'run-wait' }, { timeoutMs: Number.POSITIVE_INFINITY });
    return await Promise.race([report, waitForDaemonTimeout(paths, run, done.signal).then(() => undefined)]);
  } catch {
    return undefined;
  } finally {
    done.abort();
    client?.close();
  }
}
