// The methods that the embedder's thread calls on the service's thread. `start` must be called first.
import { executeCommand } from '../../commands/dispatcher.ts';
import type { CommandName, CommandRequest } from '../../commands/table.ts';
import type { ServiceContext } from '../../context.ts';
import type { Runtime } from '../../runtime.ts';
import { type SpawnedWorker, stopWorker, superviseWorker } from './workers.ts';

export type ServiceCalls = ReturnType<typeof createServiceCalls>;

export function createServiceCalls(runtime: Runtime, pendingSpawns: Int32Array) {
  let context: ServiceContext;
  const track = <T>(work: Promise<T>) => runtime.track(work);
  return {
    async start() {
      context = await runtime.start();
    },
    stop: () => runtime.stop(),
    handle: (message: unknown) =>
      runtime.handleMessage(message, { pid: process.pid, closed: new AbortController().signal }),
    execute: (name: CommandName, request: CommandRequest<CommandName>): Promise<unknown> =>
      track(executeCommand(name, request, { service: context })),
    superviseWorker(spawned: SpawnedWorker) {
      Atomics.sub(pendingSpawns, 0, 1);
      return superviseWorker(context, spawned, track);
    },
    stopWorker: (key: string) => stopWorker(context, key),
  };
}
