// Checks of kernel features, and of which processes the current user can read.

import { accessSync, constants, existsSync } from 'node:fs';
import { getErrorMessage } from '../../common/errors.ts';
import { getVersion } from '../../common/package.ts';
import { formatProcessCount } from '../../common/text.ts';
import { getGroupDirectory } from '../../owners/control-groups.ts';
import { valueOrUndefined } from '../../policy/tree.ts';
import { readConnections } from '../../process/connections.ts';
import { readDetails } from '../../process/details.ts';
import { getOwnUid, getSystemInfo } from '../../process/system.ts';
import { readProcess, readSelf } from '../../process/table.ts';
import { withOwnerlessSnapshot } from '../agent-process.ts';
import { type Checks, createFailure, createSuccess, createWarning, type Outcome } from './finding.ts';

/** The inode number of the initial pid namespace (PROC_PID_INIT_INO). */
const INITIAL_PID_NAMESPACE = '4026531836';

export function checkAddon(): Outcome {
  try {
    getSystemInfo();
    return createSuccess(
      `Gleaner ${getVersion()} on ${process.platform}-${process.arch}, Node ${process.versions.node}`,
    );
  } catch (error) {
    return createFailure(getErrorMessage(error), 'Nothing can be reaped or guarded until that is fixed.');
  }
}

function checkSignalHandles(): Outcome {
  const [handleType, minVersion] =
    process.platform === 'linux' ? ['pidfd', 'Linux 5.3'] : ['audit token', 'macOS 14.2'];
  return getSystemInfo().pinsSignals
    ? createSuccess(`sent by ${handleType}, so a reused pid cannot be hit`)
    : createWarning(
        `no ${handleType}: a process is checked and then signalled by pid, which leaves a race of microseconds`,
        `It takes ${minVersion} or later, and no sandbox that forbids the call.`,
      );
}

async function checkControlGroups(): Promise<Outcome | undefined> {
  if (process.platform !== 'linux') return undefined;
  const path = valueOrUndefined((await readDetails('controlGroup', [readSelf()]))[0])?.path;
  const directory = path && (await getGroupDirectory(path));
  const consequence = 'so a leak that also clears its environment can be missed';
  if (!directory)
    return createWarning(`no cgroup v2 is mounted, ${consequence}`, 'For exact ownership, use: gleaner run -- AGENT');
  try {
    for (const requiredPath of [directory, `${directory}/cgroup.procs`]) accessSync(requiredPath, constants.W_OK);
    return createSuccess(`${directory} is writable, so a worker started from here can have a group of its own`);
  } catch {
    return createWarning(
      `${directory} is not writable, ${consequence}`,
      'Start agents with: systemd-run --user --scope -p Delegate=yes AGENT, or with: gleaner run -- AGENT',
    );
  }
}

async function checkSockets(): Promise<Outcome | undefined> {
  if (process.platform !== 'linux') return undefined;
  if (await readConnections([])) return createSuccess('sock_diag shows who is connected to a server');
  if (!existsSync('/proc/net/tcp') || !existsSync('/proc/net/unix')) {
    return createFailure(
      'neither sock_diag nor /proc/net can be read, so no process with a socket is reaped',
      'Mount all of /proc.',
    );
  }
  return createWarning(
    'no sock_diag, so /proc/net is read: any accepted Unix connection spares its server, and short connections can be missed',
    'It takes the tcp_diag and unix_diag kernel modules, and no sandbox that forbids NETLINK_SOCK_DIAG.',
  );
}

async function checkVisibility(): Promise<Outcome> {
  const { all, own } = await withOwnerlessSnapshot(async (snapshot) => {
    const all = await snapshot.readTable();
    const own = all.filter(({ uid, isKernel }) => uid === getOwnUid() && !isKernel);
    await snapshot.readFacts(own, 'environment', 'cwd');
    return { all, own };
  });
  const countUnreadable = (fact: 'environment' | 'cwd') =>
    own.filter((candidate) => (candidate[fact]?.fault ?? 'gone') !== 'gone').length;
  const { pidNamespace } = getSystemInfo();
  const limits = [
    countUnreadable('environment') > 0 && `the environment of ${countUnreadable('environment')} of yours`,
    countUnreadable('cwd') > 0 && `the working directory of ${countUnreadable('cwd')} of yours`,
    readProcess(1).fault && "other users' processes",
    pidNamespace && !pidNamespace.includes(INITIAL_PID_NAMESPACE) && 'anything outside this pid namespace',
  ].filter(Boolean);
  const summary = `${formatProcessCount(all.length)}, ${own.length} of them yours`;
  if (limits.length === 0) return createSuccess(`${summary}, and all of those can be read`);
  return createWarning(
    `${summary}; cannot see ${limits.join(', nor ')}`,
    '"Clean" and "free" speak only of what is seen. Run Gleaner where the agents run, as their user.',
  );
}

export const SYSTEM_CHECKS: Checks = {
  signals: checkSignalHandles,
  cgroups: checkControlGroups,
  sockets: checkSockets,
  visibility: checkVisibility,
};
