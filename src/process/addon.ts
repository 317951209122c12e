import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { getPackageRoot, require } from '../common/package.ts';
import type { ConnectionTable, Details, ReadError, Result, SystemInfo } from './types.ts';

/** An opaque reference to a native object. */
export type Handle<Name extends string> = { readonly handle: Name; fault?: undefined };

type EncodedIdentities = Float64Array;
type EncodedRows = Result<Float64Array>;

export interface Addon {
  readSystemInfo(): Result<SystemInfo>;
  getKernelTime(): number;
  readProcess(pid: number): EncodedRows;
  readTable(): Promise<EncodedRows>;
  readRows(pids: Int32Array): Promise<EncodedRows>;
  searchCwds(directories: readonly string[]): Promise<Result<{ pids: number[]; hidden: number }>>;

  openTableCursor(): Handle<'tableCursor'> | ReadError;
  closeTableCursor(cursor: Handle<'tableCursor'>): void;
  readTableChanges(
    cursor: Handle<'tableCursor'>,
  ): Promise<Result<Record<'born' | 'parents' | 'gone', EncodedIdentities>> | undefined> | undefined;
  listStartedSince(cursor: Handle<'tableCursor'>, start: number): Promise<Result<EncodedIdentities>>;

  /** Returns the error message if one of `patterns` is invalid. */
  createMatcher(
    ids: readonly string[],
    digests: readonly string[],
    patterns: readonly string[],
  ): Handle<'matcher'> | string;
  computeDigest(text: string): number;
  details: {
    [Kind in keyof Details]: (
      processes: EncodedIdentities,
      matcher?: Handle<'matcher'>,
    ) => Promise<Result<Details[Kind][]>>;
  };

  readConnections(
    listenerIds: Float64Array,
    knownIds: Float64Array,
    timeoutMs: number,
  ): Promise<Result<ConnectionTable>>;

  sendSignals(targets: Float64Array, signal: number): Promise<Result<Uint8Array>>;
  scanNewOrphans(
    cursor: Handle<'tableCursor'>,
    matcher: Handle<'matcher'>,
    filter: object,
  ): Promise<Result<{ found: EncodedIdentities; settled: boolean }>>;
  openExitWatcher(listener: (tokens: number[]) => void): Handle<'exitWatcher'> | ReadError;
  watchExit(watcher: Handle<'exitWatcher'>, pid: number, start: number, token: number): boolean;
  unwatchExit(watcher: Handle<'exitWatcher'>, token: number): void;
  closeExitWatcher(watcher: Handle<'exitWatcher'>): void;

  readPeer(fd: number): Result<{ pid: number; uid: number; sharesPidNamespace: boolean }>;
  tryLock(fd: number): boolean | ReadError;
  getChildrenCpuMs(): number;
  becomeSubreaper(): boolean;
  clearInheritedCloseOnExec(): void;
  traceSignals(child: number, signals: number[]): void;
  getGroupSigtermSender(): number;
  wasSentByTerminal(signal: number): boolean;
  getChildFatalSignal(): number;
  takeChildStop(): number;
  reapZombies(): boolean;
  hasReapedZombies(): boolean;
  raiseWithDefaultAction(signal: number): void;
  exitImmediately(status: number): never;
}

let cachedAddon: Addon | undefined;

export function getAddon(): Addon {
  cachedAddon ??= loadAddon();
  return cachedAddon;
}

function loadAddon(): Addon {
  const root = getPackageRoot();
  try {
    return require('node-gyp-build')(root);
  } catch (error) {
    throw new GleanerError(
      'unknown',
      `cannot load Gleaner's native addon on ${process.platform}-${process.arch}: ${getErrorMessage(error).split('\n')[0]}. ` +
        'Prebuilds cover Linux and macOS on x64 and arm64. Install the package again, or build the addon with ' +
        `\`npm install --include=dev --ignore-scripts && npx node-gyp rebuild\` in ${root} (needs a C++17 compiler, make and Python).`,
    );
  }
}

/** Throws if `result` is a `ReadError`. `operation` completes the message "cannot …". */
export function valueOrThrow<T>(result: T | ReadError, operation: string): T {
  if (typeof result === 'object' && result !== null && 'fault' in result) {
    throw new GleanerError('unknown', `cannot ${operation}: ${result.code}`);
  }
  return result;
}
