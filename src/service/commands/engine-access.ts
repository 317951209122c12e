import type { Settings } from '../../owners/settings.ts';
import type { ServiceContext } from '../context.ts';
import type { EngineHandle, InProcessEngineOptions } from '../in-process-engine.ts';
import { type InstancePaths, resolveInstancePaths } from '../paths.ts';

export interface ExecuteOptions {
  /** Executes the command on this running service. By default, the daemon or a temporary engine executes it. */
  service?: ServiceContext;
  /** The pid of a socket client. By default, this process. */
  callerPid?: number;
  /** This process is a program that imports the library. Implied by `service`. */
  isEmbedded?: boolean;
  /** By default, the instance that the environment selects. */
  paths?: InstancePaths;
  /** For a temporary engine. By default, read from the config file. */
  settings?: Settings;
  /** Called when a temporary engine has been opened, before the handler uses it. */
  onEngineOpened?: (handle: EngineHandle) => void;
  /** Called before a command with `maySignal`. The function that it returns is called afterwards. */
  startProgress?: () => () => void;
}

/** Where a command runs, and how it gets an engine. */
export interface EngineAccess {
  /** Undefined if the command runs in a CLI or hook process, or in a library call without a service. */
  service?: ServiceContext;
  callerPid: number;
  isEmbedded: boolean;
  getPaths(): InstancePaths;
  /** The engine of `service`, or a temporary one that the handler disposes. Only this call loads the addon. */
  openEngine(options?: Pick<InProcessEngineOptions, 'requiresIntactStore'>): Promise<EngineHandle>;
}

export function createEngineAccess(options: ExecuteOptions, maySignal: boolean): EngineAccess {
  const { service, settings, callerPid = process.pid, isEmbedded = service !== undefined } = options;
  const getPaths = () => service?.paths ?? options.paths ?? resolveInstancePaths();
  return {
    service,
    callerPid,
    isEmbedded,
    getPaths,
    async openEngine(engineOptions) {
      if (service) return { engine: service.engine, paths: service.paths, [Symbol.asyncDispose]: async () => {} };
      const { openInProcessEngine } = await import('../in-process-engine.ts');
      const handle = await openInProcessEngine({ ...engineOptions, paths: options.paths, settings, maySignal });
      options.onEngineOpened?.(handle);
      return handle;
    },
  };
}
