// The daemon client of hooks and extensions. It is bundled into the pi extension, so it imports no package.
import { parseJson } from '../common/json-file.ts';
import { ID_PATTERN } from '../owners/environment.ts';
import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import { sendRequest } from '../service/client/client.ts';
import { connect, isOutdated } from '../service/client/connect.ts';
import { resolveInstancePaths } from '../service/paths.ts';
import type { About, Message } from '../service/protocol.ts';

const { readFileSync } = process.getBuiltinModule('node:fs');

/** Short, because the agent is blocked while an unresponsive daemon is awaited. */
const REPLY_TIMEOUT_MS = 2000;

/** Resolves to undefined if no daemon is running. */
export const sendDaemonRequest = <T>(message: Message, timeoutMs = REPLY_TIMEOUT_MS): Promise<T | undefined> =>
  sendRequest<T>(resolveInstancePaths(), message, { timeoutMs });

/** Starts a daemon when none runs, and replaces an older one. */
export async function ensureDaemon(): Promise<void> {
  const versionInfo = await sendDaemonRequest<About>({ cmd: 'version' });
  if (!versionInfo || isOutdated(versionInfo)) (await connect({ start: true })).close();
}

/** Sends a hello with this process's GLEANER_MODE. Undefined when no daemon runs. */
export async function sendHello(hello: Message): Promise<unknown> {
  if (process.env.GLEANER_MODE !== 'observe') return sendDaemonRequest(hello);
  const versionInfo = await sendDaemonRequest<About>({ cmd: 'version' });
  if (!versionInfo || versionInfo.safeguards || versionInfo.mode === 'observe')
    return sendDaemonRequest({ ...hello, mode: 'observe' });
  // An older daemon ignores `mode`, so register as `main`, whose exit stops nothing. GLEANER_ROLE would override
  // `role`.
  return process.env.GLEANER_ROLE ? undefined : sendDaemonRequest({ ...hello, role: 'main' });
}

function readConfigLeniently(): Record<string, unknown> {
  try {
    const { configFile } = resolveInstancePaths();
    return Object(parseJson(readFileSync(configFile, 'utf8').trimStart(), configFile, { isJsonc: true }));
  } catch {
    // The daemon reports an invalid config. Use the defaults here.
    return {};
  }
}

/** The settings that an agent needs before a daemon is running. */
export function readAgentSettings(): { markerKey: string; autostart: boolean } {
  const { markerKey, autostart } = readConfigLeniently();
  const variable = process.env.GLEANER_AUTOSTART;
  return {
    markerKey: typeof markerKey === 'string' && /^\w+$/.test(markerKey) ? markerKey : DEFAULT_SETTINGS.markerKey,
    autostart: variable ? !['0', 'false', 'no'].includes(variable) : autostart !== false,
  };
}

/** Whether `parentPid` is a `gleaner run` or `service.spawn`, which sets the agent's marker and reaps its processes. */
export const isWrappedBy = (parentPid: number, markerKey: string): boolean =>
  process.env[markerKey] === `run-${parentPid}` || process.env.GLEANER_SPAWNER === String(parentPid);

/** `[sessionId]` if it is a valid marker, otherwise empty. */
export const toAliases = (sessionId = ''): string[] => (ID_PATTERN.test(sessionId) ? [sessionId] : []);
