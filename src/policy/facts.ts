// The planner's input and output. Everything here is plain data, so a test can write it by hand.
import type { AgentEnvironment } from '../agents/adapters/table.ts';
import type { Details, Identity, Process, Result } from '../process/types.ts';

export type Role = 'worker' | 'session' | 'main';

export type Evidence = 'snapshot' | 'marker' | 'contained' | 'cwd' | 'child';

/** What kind of program a process runs: see programs.ts. */
export type ProgramCategory =
  | 'shell'
  | 'init'
  | 'launcher'
  | 'javascript'
  | 'gleaner-daemon'
  | 'wrapper'
  | 'herdr'
  | 'configured'
  | 'multiplexer'
  | 'service'
  | 'sutando-service'
  | 'fsmonitor'
  | 'editor'
  | 'terminal'
  | 'app'
  | 'browser'
  | 'automated'
  | 'agent'
  | 'mcp-server'
  | 'dev-server';

/** What the addon reports of an environment. Numbers are digests: equal for equal values, 0 for unset. */
export interface Environment extends AgentEnvironment {
  /** The owner marker. */
  marker?: string;
  /** The marker and the session ids together. */
  markers: string[];
  role?: string;
  kept: boolean;
  /** The process comes from an agent's shell tool. */
  isToolCall: boolean;
  /** Of `TMUX`, `STY` and the like, together. */
  multiplexer: number;
  /** Of `HERDR_PANE_ID`. */
  pane: number;
  /** Of the variables with which terminal emulators, editors and process managers name a window or a job. */
  terminalSession?: number;
  /** Of `GLEANER_HOME`. */
  instance: number;
}

/** A linked worktree. One that is removed and made again at the same path has another `stamp`. */
export interface WorktreeIdentity {
  path: string;
  stamp: string;
}

/**
 * How an owner became known. An `inferred` one is an unregistered `gleaner run`, read from the process table: it
 * protects and labels, and nothing acts on its end. A `closed-pane` has no id or process, only the `cwd` rule.
 */
export type OwnerSource = 'hello' | 'run' | 'spawn' | 'inferred' | 'closed-pane';

export interface OwnerFacts extends Identity {
  key: string;
  source: OwnerSource;
  /** The first is the owner's name in reports. */
  ids: string[];
  /** The agent's session ids, which a later process can take over. */
  aliases: string[];
  role: Role;
  pgid: number;
  sid: number;
  /** Its controlling terminal when it registered; 0 for none. */
  tty: number;
  /** The pipe or socket on its standard input. */
  input: number;
  /** The stamp of its executable when it registered. */
  executable?: number;
  /** The owner's own, when it registered. Undefined if that was hidden. */
  environment?: Environment;
  worktree?: WorktreeIdentity;
  ancestors: Identity[];
  /** The keys of the owners that started it, directly or not. */
  ancestorOwnerKeys: string[];
  /** The `gleaner run` that started it. */
  wrapper?: Identity & { isSubreaper: boolean };
  /** The cgroup that holds every process that it started from the start time `since` on. */
  controlGroup?: { path: string; since: number };
  /** A descendant has had a terminal of its own, so a multiplexer may have run there. */
  hadPseudoTerminal?: boolean;
  /** The processes that others started in its worktree during its life, each with the parent that it was seen below. */
  foreignProcesses?: (Identity & { ppid: number })[];
  /** The ids of other people's terminal sessions that were seen in its lifetime. */
  foreignSessions?: number[];
  /** The keys of the listening processes that it, or one of its processes, was seen connected to. */
  usedServers?: string[];
  /** `at` is the last kernel time at which it is known to have run. `includeOwner`: its own process is a target too. */
  ended?: { reason: string; at: number; includeOwner?: boolean };
}

export interface Membership {
  owner: OwnerFacts;
  rule: Evidence;
  /** Its parent was the owner's own process. */
  direct: boolean;
  /** The nearest running tracked process that it was once below. */
  origin?: Identity;
}

/** What the text of a shell's script shows. */
export interface ScriptFacts {
  /** It mentions `kill`, or runs text that cannot be seen. */
  mayKill: boolean;
  /** It has a `kill` whose operand is a process group, or its trap may be in another file. */
  signalsGroup: boolean;
  /** It has a `kill` with a signal that may not be SIGTERM. */
  namesSignal: boolean;
  /** It has a `wait` with an operand or an option, which can return while other jobs run. */
  waitsForOneJob: boolean;
  /** Its last command is a plain `wait`. */
  endsWithWait: boolean;
}

/** A row of the table, with whatever else was read of it. */
export interface ProcessFacts extends Process, Partial<Omit<Details, 'environment' | 'arguments'>> {
  environment?: Result<Environment>;
  /** Read together: the executable and the command line, as the classifier sees them. */
  classification?: Result<{ categories: readonly ProgramCategory[]; label?: string; taskWorktree?: string }>;
  /** `isCleared`: it has no `PATH`, so it did not inherit an environment. */
  inheritance?: Result<{ isCleared: boolean }>;
  script?: Result<ScriptFacts>;
  member?: Membership;
}

export interface PaneFacts {
  paneId: string;
  /** The digest of `paneId`. */
  digest: number;
  shellPid?: number;
  foregroundPids: number[];
  cwd?: string;
}

/** What the earlier scans of one reap have found. */
export interface ReapHistory {
  /** Keys of the processes that were below a target, which may be gone by now. */
  belowTargetKeys: Set<string>;
  /** The targets' process groups. */
  targetGroups: Set<number>;
  /** The targets' parents. */
  targetParents: Set<number>;
  /** The intervals in which a target may have forked unseen, just before it exited. */
  forkWindows: StartTimeRange[];
}

export interface WorktreeFacts {
  /** It is gone, or another worktree has its path now. */
  isRemoved: boolean;
  /** The editors, and the processes with a terminal, that work in it. Read only if it has an orphan to attribute. */
  occupants?: readonly ProcessFacts[];
}

/** What it takes to tell whose a process is. */
export interface OwnershipFacts {
  /** By pid: the processes in question, their ancestors and any other that a rule refers to. */
  processes: ReadonlyMap<number, ProcessFacts>;
  owners: readonly OwnerFacts[];
  /** Keys of the processes that were seen adopting orphans. */
  subreapers: ReadonlySet<string>;
  /** By the owner's key. */
  worktrees?: ReadonlyMap<string, WorktreeFacts>;
  panes?: readonly PaneFacts[];
  history?: ReapHistory;
}

export interface Facts extends OwnershipFacts {
  uid: number;
  /** The processes to decide on, parents first where possible. */
  candidates: readonly ProcessFacts[];
  /** `candidates` holds only the tracked processes, so what could matter to an unseen one is deferred. */
  isPartial?: boolean;
  /** The keys of the servers that are still being watched for clients. */
  watchedServers?: ReadonlySet<string>;
  /** By key, with the reason: the reaper, the caller, and their ancestors. */
  selfAndCallerAncestors: ReadonlyMap<string, string>;
  /** By key, with the reason: servers that are protected with their launchers and all below them. */
  protectedServers: ReadonlyMap<string, string>;
  /** Keys of the processes named by `gleaner keep`. */
  keptKeys: ReadonlySet<string>;
  panes: readonly PaneFacts[];
  /** By socket id, the live owner whose member holds that end of a connection. */
  clients: ReadonlyMap<number, OwnerFacts>;
  history: ReapHistory;
  /** The digest of our own `GLEANER_HOME`. */
  instance: number;
  /** Why a protection could not be read. */
  readErrors: { panes?: string; protectedServers?: string; keptKeys?: string };
}

export interface Verdict {
  reap: boolean;
  rule: string;
  reason: string;
}

export interface Decision extends Verdict, Identity {
  program: string;
}

/** A span of start times, both ends included. */
export type StartTimeRange = readonly [from: number, to: number];

export interface OwnerScope {
  kind: 'owner';
  owner: OwnerFacts;
  /** The reap was requested by the owner's id, so the owner's role does not limit it. */
  explicit?: boolean;
  /** The owner's own process is a target too. */
  includeOwner?: boolean;
  /** It said bye and still runs, so its attached children are its own to end. */
  shuttingDown?: boolean;
  /** From these start times on, a process may be a restart of the owner that has not said hello yet. */
  successorSince?: { anyProgram: number; sameProgram: number };
}

/** What a plan is for. Protections are the same for all. */
export type Scope =
  | OwnerScope
  | { kind: 'checkout'; path: string }
  | { kind: 'processes'; named: readonly Identity[] }
  | { kind: 'detached'; owner: OwnerFacts }
  | { kind: 'rules'; select: (process: ProcessFacts, isBelowTarget: boolean) => Verdict | undefined };
