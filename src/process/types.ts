/** Identifies a process: `pid` alone is reused, but not together with `start`. */
export interface Identity {
  pid: number;
  /** Clock ticks since boot on Linux, microseconds since 1970 on macOS. */
  start: number;
}

/** `dead` is a zombie with no thread left. */
export type ProcessState = 'running' | 'sleeping' | 'blocked' | 'stopped' | 'exiting' | 'dead';

/** One row of the process table. */
export interface Process extends Identity {
  ppid: number;
  pgid: number;
  sid: number;
  uid: number;
  /** The controlling terminal's device number; 0 for none. */
  terminal: number;
  /** That terminal's foreground process group; 0 for none. */
  foregroundGroup: number;
  state: ProcessState;
  /** It has not called exec since its fork, so it has its parent's environment. */
  awaitsExec: boolean;
  isKernel: boolean;
  /** NaN in a macOS table; `usage` has it everywhere. */
  cpuSeconds: number;
}

/** Why a read failed. Only `gone` says anything about the process. Retrying `hidden` or `stuck` does not help. */
export interface ReadError {
  fault: 'gone' | 'hidden' | 'stuck' | 'failed';
  /** An errno name. */
  code: string;
}

/** A value or a `ReadError`, discriminated by `fault`. */
export type Result<T> = (T & { fault?: undefined }) | ReadError;

export interface Executable {
  /** The file name; the kernel's short name where the executable is hidden. */
  program: string;
  /** Empty where it is hidden. */
  path: string;
  /** The digest of `path`, checked before a signal to detect a later exec. 0 if the executable is hidden. */
  stamp: number;
}

export interface Cwd {
  path: string;
  removed: boolean;
  /** The digest of `path`, checked before a signal to detect a later chdir. */
  stamp: number;
}

export interface Socket {
  protocol: 'tcp' | 'udp' | 'unix';
  listening: boolean;
  /** Unix only: a listener or a connection that it accepted. */
  named: boolean;
  port: number;
  /** For the two ends of a connection, the `peer` of each is the `id` of the other. */
  id: number;
  /** 0 unless the other end is open. It matches no socket's `id` if that end cannot be identified. */
  peer: number;
}

/** A descriptor of a pipe, FIFO or Unix socket pair. What is written to channel X is read from channel X. */
export interface Stream {
  fd: number;
  /** 0 where the descriptor cannot read. */
  readChannel: number;
  /** 0 where the descriptor cannot write. */
  writeChannel: number;
  /** A socket pair has both directions, even where it serves as standard input or output only. */
  isSocket: boolean;
  /** Always 0 for a FIFO, and on macOS for the writing end of a pipe. */
  unreadBytes: number;
}

/** Only a change of the byte counts is meaningful: Linux counts every read and write, macOS those of files. */
export interface IoCounters {
  readBytes: number;
  writtenBytes: number;
  /** Descriptors of regular files that are open for writing. */
  writableFileCount: number;
}

export interface ConnectionTable {
  /** Of every listener in our network namespace. */
  listenerIds: number[];
  /** `id` is that of the server's end. Includes the TCP connections in TIME_WAIT. */
  connections: { listenerId: number; id: number }[];
}

/** The result of matching an environment, in the order of the matcher's keys. */
export interface EnvironmentMatch {
  /** The value where it is set and is an id; else empty. */
  ids: string[];
  /** A hash of the value; 0 where it is unset or empty. */
  digests: number[];
}

/** The result of matching a command line. */
export interface ArgumentsMatch {
  /** Indexes of the matcher's patterns that match. */
  matches: number[];
  /** The `<id>-<slug>` after the first `.task-worktrees/`; else empty. */
  taskWorktree: string;
}

/** The result type of each kind of detail that `readDetails` can read. */
export interface Details {
  executable: Result<Executable>;
  cwd: Result<Cwd>;
  usage: Result<{ cpuSeconds: number; residentBytes: number }>;
  sockets: Result<Socket[]>;
  /** `channel` identifies the pipe or socket on standard input; 0 for anything else. */
  input: Result<{ channel: number }>;
  streams: Result<Stream[]>;
  io: Result<IoCounters>;
  /** Whether SIGTERM has a handler or is ignored, and whether SIGINT is ignored. */
  signals: Result<{ catchesTerm: boolean; ignoresTerm?: boolean; ignoresInterrupt: boolean }>;
  /** Whether a service manager started the process as a job. */
  job: Result<{ isJob: boolean }>;
  controlGroup: Result<{ path: string }>;
  /** Null when none of the keys is set. */
  environment: Result<EnvironmentMatch> | null;
  arguments: Result<ArgumentsMatch>;
}

export interface SystemInfo {
  bootId: string;
  /** Empty on a system without pid namespaces. */
  pidNamespace: string;
  startUnitsPerSecond: number;
  /** A signal cannot reach a reused pid (pidfd or audit token). */
  pinsSignals: boolean;
  /** A `ProcessTableCursor` reads only newly allocated pids. */
  followsPids: boolean;
}
