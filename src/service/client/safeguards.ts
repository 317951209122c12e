// A daemon has its own environment and config, which may protect fewer processes than its caller's.
import type { Settings } from '../../owners/settings.ts';
import type { About } from '../protocol.ts';

/** Whether the daemon spares every process that the caller's `protect` and `SB_TEST_ROOT` would spare. */
export function appliesSafeguards({ safeguards }: About, { protect }: Pick<Settings, 'protect'>): boolean {
  const testRoot = process.env.SB_TEST_ROOT;
  return (
    (!testRoot || testRoot === safeguards?.testRoot) &&
    protect.programs.every((program) => safeguards?.protect.programs.includes(program)) &&
    protect.patterns.every((pattern) => safeguards?.protect.patterns.includes(pattern))
  );
}

/** The settings for a reap that runs instead of the daemon: the stricter `mode`, and both `protect` lists. */
export function mergeSafeguards({ mode, safeguards }: About, settings: Settings): Settings {
  const { programs = [], patterns = [] } = safeguards?.protect ?? {};
  return {
    ...settings,
    mode: mode === 'observe' ? mode : settings.mode,
    protect: {
      programs: [...settings.protect.programs, ...programs],
      patterns: [...settings.protect.patterns, ...patterns],
    },
  };
}
