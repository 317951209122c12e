// The environment variables that the addon is queried for, and their conversion to an `Environment`.

import { AGENT_ADAPTERS } from '../agents/adapters/table.ts';
import type { Environment } from '../policy/facts.ts';
import { computeDigest, createMatcher, type Matcher, readDetails } from '../process/details.ts';
import type { EnvironmentMatch, Identity, Result } from '../process/types.ts';
import { DEFAULT_SETTINGS } from './settings.ts';

export const ID_PATTERN = /^[A-Za-z0-9._-]{1,64}$/;

const SESSION_KEYS = AGENT_ADAPTERS.map(({ environmentKeys }) => environmentKeys.sessionId);
const PID_KEYS = AGENT_ADAPTERS.flatMap(({ environmentKeys }) => environmentKeys.pid ?? []);
const TOOL_CALL_KEYS = AGENT_ADAPTERS.flatMap(({ environmentKeys }) => environmentKeys.toolCall ?? []);
const ID_KEYS = [...SESSION_KEYS, ...PID_KEYS, 'GLEANER_ROLE', 'GLEANER_KEEP', ...TOOL_CALL_KEYS];
const AGENT_FIELDS = AGENT_ADAPTERS.map(({ name, environmentKeys }) => ({
  ...environmentKeys,
  sessionField: `${name}Session` as const,
  pidField: `${name}Pid` as const,
}));
const MULTIPLEXER_KEYS = ['TMUX', 'TMUX_PANE', 'STY', 'ZELLIJ_SESSION_NAME', 'ABDUCO_SESSION', 'SHPOOL_SESSION_NAME'];
const TERMINAL_SESSION_KEYS = [
  ...['WINDOWID', 'TERM_SESSION_ID', 'KITTY_WINDOW_ID', 'WEZTERM_PANE', 'GNOME_TERMINAL_SCREEN', 'SSH_TTY'],
  ...['VSCODE_PID', 'VSCODE_IPC_HOOK_CLI', 'NVIM', 'INSIDE_EMACS', 'pm_id'],
];
const DIGEST_KEYS = [
  'GLEANER_HOME',
  'HERDR_PANE_ID',
  'HERDR_SOCKET_PATH',
  ...MULTIPLEXER_KEYS,
  ...TERMINAL_SESSION_KEYS,
];

const listIdKeys = (markerKey: string) => [markerKey, ...ID_KEYS];

const EMPTY_ENVIRONMENT: Environment = {
  markers: [],
  kept: false,
  isToolCall: false,
  multiplexer: 0,
  pane: 0,
  terminalSession: 0,
  instance: 0,
};

const combineDigests = (digests: readonly number[]): number =>
  digests.reduce((combined, next) => (combined * 31 + (next % 2 ** 40)) % 2 ** 46, 0);

function parseEnvironmentMatch({ ids, digests }: EnvironmentMatch): Environment {
  // `ids[0]` is the marker, and the values of ID_KEYS follow it.
  const marker = ids[0] || undefined;
  const getValue = (key: string) => ids[1 + ID_KEYS.indexOf(key)] || undefined;
  const keep = getValue('GLEANER_KEEP');
  const [instance = 0, pane = 0, ...remainingDigests] = digests;
  const environment: Environment = {
    marker,
    markers: [marker, ...SESSION_KEYS.map(getValue)].filter((id) => id !== undefined),
    role: getValue('GLEANER_ROLE'),
    kept: keep !== undefined && !['0', 'false', 'no'].includes(keep),
    isToolCall: TOOL_CALL_KEYS.some(getValue),
    multiplexer: combineDigests(remainingDigests.slice(0, -TERMINAL_SESSION_KEYS.length)),
    terminalSession: combineDigests(remainingDigests.slice(-TERMINAL_SESSION_KEYS.length)),
    pane,
    instance,
  };
  for (const { sessionField, pidField, sessionId, pid } of AGENT_FIELDS) {
    environment[sessionField] = getValue(sessionId);
    if (pid) environment[pidField] = Number(getValue(pid)) || undefined;
  }
  return environment;
}

export class EnvironmentReader {
  /** Matches only markers, for the frequent reads of a tick or a fork-loop scan. */
  readonly markerMatcher: Matcher;
  readonly #matcher: Matcher;

  constructor(markerKey: string) {
    this.markerMatcher = createMatcher({ ids: [markerKey, ...SESSION_KEYS] });
    this.#matcher = createMatcher({ ids: listIdKeys(markerKey), digests: DIGEST_KEYS });
  }

  async read(processes: readonly Identity[]): Promise<Result<Environment>[]> {
    const matches = await readDetails('environment', processes, this.#matcher);
    return matches.map((match) => (match?.fault ? match : match ? parseEnvironmentMatch(match) : EMPTY_ENVIRONMENT));
  }

  /** Separate from `read`: `PATH` is set in almost every process, and few processes need `isCleared`. */
  async readInheritance(processes: readonly Identity[]): Promise<Result<{ isCleared: boolean }>[]> {
    const matches = await readDetails('environment', processes, createMatcher({ digests: ['PATH'] }));
    return matches.map((match) => (match?.fault ? match : { isCleared: !match }));
  }
}

/** The `Environment` that `EnvironmentReader` would return for a process started with `env`. */
export function describeEnvironment(env: NodeJS.ProcessEnv, markerKey: string): Environment {
  const ids = listIdKeys(markerKey).map((key) => ID_PATTERN.exec(env[key] ?? '')?.[0] ?? '');
  return parseEnvironmentMatch({ ids, digests: DIGEST_KEYS.map((key) => computeDigest(env[key])) });
}

/** A copy of `env` without markers, so that a server's own children are not attributed to any owner. */
export function withoutMarker(
  env: NodeJS.ProcessEnv = process.env,
  markerKey = DEFAULT_SETTINGS.markerKey,
): NodeJS.ProcessEnv {
  const markers = [markerKey, ...SESSION_KEYS];
  return Object.fromEntries(Object.entries(env).filter(([key]) => !markers.includes(key)));
}
