// Sends a command to the daemon, which knows more about its owners than the store does.
import { GleanerError } from '../../common/errors.ts';
import type { Settings } from '../../owners/settings.ts';
import type { ReapRequest } from '../../reap/requests.ts';
import { sendRequest } from '../client/client.ts';
import { appliesSafeguards, mergeSafeguards } from '../client/safeguards.ts';
import { readOverrides, readSettings } from '../config.ts';
import type { InstancePaths } from '../paths.ts';
import type { About } from '../protocol.ts';

interface ForwardOutcome {
  /** Undefined if the calling process must execute the command. */
  reply?: object;
  /** The settings that it must then use. */
  settings?: Settings;
}

/** Uses the daemon only if it protects every process that the caller's settings protect. */
async function forwardWithSafeguards(
  paths: InstancePaths,
  cmd: string,
  request: Pick<ReapRequest, 'dryRun' | 'grace'>,
): Promise<ForwardOutcome> {
  const daemon = await sendRequest<About>(paths, { cmd: 'version' });
  // If the config file is invalid, a daemon still has its last valid config.
  const settings = await readSettings(paths).catch((error) => (daemon ? readOverrides() : Promise.reject(error)));
  if (!daemon) return { settings };
  if (appliesSafeguards(daemon, settings)) {
    // The caller's mode and grace are sent as `dryRun` and `grace`, which every daemon version accepts.
    const dryRun = request.dryRun || settings.mode === 'observe';
    const grace = request.grace ?? (process.env.GLEANER_GRACE ? settings.grace : undefined);
    const message = { cmd, ...request, dryRun, grace };
    return { reply: await sendRequest<object>(paths, message, { timeoutMs: Number.POSITIVE_INFINITY }), settings };
  }
  if (!daemon.standalone) {
    // Another process cannot evaluate the `protect` option of an embedded service.
    const reason = "does not apply this command's `protect` or SB_TEST_ROOT";
    throw new GleanerError('refused', `the service in pid ${daemon.pid} ${reason}. Give both the same values`);
  }
  // `procs-list` makes the daemon flush its store, which the caller's engine reads next.
  await sendRequest(paths, { cmd: 'procs-list' });
  return { settings: mergeSafeguards(daemon, settings) };
}

export async function forwardToDaemon(
  paths: InstancePaths,
  cmd: string,
  request: object,
  maySignal: boolean,
): Promise<ForwardOutcome> {
  if (maySignal) return forwardWithSafeguards(paths, cmd, request);
  return { reply: await sendRequest<object>(paths, { cmd, ...request }) };
}
