import { getErrorMessage } from '../../../common/errors.ts';
import type { DaemonState } from '../../../features/status/agents.ts';
import { readStatus, type Status } from '../../../features/status/status.ts';
import type { SweepRun } from '../../../features/sweep/options.ts';
import { sendRequest } from '../../client/client.ts';
import type { InstancePaths } from '../../paths.ts';
import type { About } from '../../protocol.ts';
import type { CommandContext } from '../dispatcher.ts';

const DAEMON_TIMEOUT_MS = 2000;

/** Appends to `problems` if the daemon does not reply. */
async function readDaemonState(paths: InstancePaths, problems: string[]): Promise<DaemonState> {
  try {
    return (await sendRequest<About>(paths, { cmd: 'version' }, { timeoutMs: DAEMON_TIMEOUT_MS }))?.mode ?? 'absent';
  } catch (error) {
    problems.push(`cannot see the daemon: ${getErrorMessage(error)}`);
    return 'unknown';
  }
}

export async function handleStatus({ run }: { run: SweepRun }, context: CommandContext): Promise<Status> {
  const problems: string[] = [];
  const daemonState = context.service?.config.mode ?? (await readDaemonState(context.getPaths(), problems));
  await using handle = await context.openEngine();
  if (handle.storeCorruption) problems.push(`cannot see every registered agent: ${handle.storeCorruption}`);
  const status = await readStatus(handle.engine, handle.paths.stateDir, run, daemonState);
  return { ...status, problems: [...problems, ...status.problems] };
}
