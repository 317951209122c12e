import type { ProtectedPrograms } from '../policy/programs.ts';

/** The part of the config that the engine reads. Durations are milliseconds. */
export interface Settings {
  mode: 'reap' | 'observe';
  tick: number;
  grace: number;
  markerKey: string;
  sessionRole: 'session' | 'worker';
  /** A path names the one cgroup below which a test may make groups. */
  cgroups: boolean | string;
  protect: ProtectedPrograms;
}

export const DEFAULT_SETTINGS: Settings = {
  mode: 'reap',
  tick: 1000,
  grace: 10_000,
  markerKey: 'STRAW_BOSS_OWNER',
  sessionRole: 'session',
  cgroups: true,
  protect: { programs: [], patterns: [] },
};
