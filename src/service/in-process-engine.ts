// A temporary engine for one command. It reads the owners from the store, and never writes the store.

import { GleanerError } from '../common/errors.ts';
import type { Settings } from '../owners/settings.ts';
import { formatCorruptionError, loadOwners } from '../owners/store-reader.ts';
import { requireSupported } from '../process/system.ts';
import type { ProcessTableCursor } from '../process/table-cursor.ts';
import { Engine } from '../reap/engine.ts';
import { readSettings } from './config.ts';
import type { LogFile } from './log-file.ts';
import { createPrivateDirectory, type InstancePaths, resolveInstancePaths } from './paths.ts';

export interface InProcessEngineOptions {
  paths?: InstancePaths;
  /** By default, read from the config file. */
  settings?: Settings;
  /** Opens the instance's log, in which every signal is recorded. */
  maySignal?: boolean;
  /** Rejects if the store is corrupt, because the processes of a lost live owner would appear unowned. */
  requiresIntactStore?: boolean;
  tableCursor?: ProcessTableCursor;
}

export interface EngineHandle extends AsyncDisposable {
  engine: Engine;
  paths: InstancePaths;
  /** Describes the store's corruption, if any. Some live owners may then be missing. */
  storeCorruption?: string;
}

async function openSharedLog(paths: InstancePaths): Promise<LogFile | undefined> {
  try {
    createPrivateDirectory(paths.stateDir);
  } catch {
    // Reap without a log if the home directory is not writable, as in many CI jobs.
    return undefined;
  }
  return (await import('./log-file.ts')).openLog(paths.logFile);
}

export async function openInProcessEngine(options: InProcessEngineOptions = {}): Promise<EngineHandle> {
  requireSupported();
  const { paths = resolveInstancePaths(), tableCursor } = options;
  const settings = options.settings ?? (await readSettings(paths));
  await using disposables = new AsyncDisposableStack();
  const log = options.maySignal ? await openSharedLog(paths) : undefined;
  disposables.defer(() => log?.close());
  const engine = new Engine({ settings, stateDirs: [paths.stateDir], log, tableCursor });
  disposables.defer(() => engine.close());
  const storeCorruption = await loadOwners(paths.stateDir, engine.registry);
  if (storeCorruption && options.requiresIntactStore)
    throw new GleanerError('unknown', formatCorruptionError(storeCorruption));
  const owned = disposables.move();
  return { engine, paths, storeCorruption, [Symbol.asyncDispose]: () => owned.disposeAsync() };
}
