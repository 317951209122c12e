import { GleanerError } from '../common/errors.ts';
import { getAddon } from './addon.ts';
import type { SystemInfo } from './types.ts';

export const isSupported = (): boolean => process.platform === 'linux' || process.platform === 'darwin';

export const formatUnsupportedMessage = (): string =>
  `Gleaner works on Linux and macOS; on ${process.platform} it does nothing.`;

export function requireSupported(): void {
  if (!isSupported()) throw new GleanerError('unknown', formatUnsupportedMessage());
}

export const getOwnUid = (): number => process.geteuid?.() ?? -1;

let cachedSystemInfo: SystemInfo | undefined;

export function getSystemInfo(): SystemInfo {
  if (cachedSystemInfo) return cachedSystemInfo;
  const result = getAddon().readSystemInfo();
  if (result.fault) {
    const advice = result.code === 'EXDEV' ? ": /proc is missing or is another pid namespace's; mount this one's" : '';
    throw new GleanerError('unknown', `cannot read the process table (${result.code})${advice}`);
  }
  cachedSystemInfo = result;
  return cachedSystemInfo;
}

/** The current time, in the unit and epoch of `Identity.start`. */
export const getKernelTime = (): number => getAddon().getKernelTime();

export const getAgeSeconds = (start: number): number =>
  Math.max(0, getKernelTime() - start) / getSystemInfo().startUnitsPerSecond;

/** Converts `start` to epoch milliseconds, using the current wall clock. */
export const toEpochMs = (start: number): number => Date.now() - getAgeSeconds(start) * 1000;

const LSTART_PATTERN = /^[A-Z][a-z]{2} +[A-Z][a-z]{2} +\d{1,2} +\d\d:\d\d:\d\d +\d{4}$/;

/** Compares `start` with `recorded`: a raw start time, or `ps -o lstart=` text in UTC. Undefined for other formats. */
export function matchesStartTime(start: number, recorded: string | number): boolean | undefined {
  const text = String(recorded).trim();
  if (/^\d+$/.test(text)) return Number(text) === start;
  const time = LSTART_PATTERN.test(text) ? Date.parse(`${text} UTC`) : Number.NaN;
  // ps truncates both the boot time and the start time to whole seconds.
  return Number.isNaN(time) ? undefined : Math.abs(toEpochMs(start) - time - 1000) <= 1500;
}
