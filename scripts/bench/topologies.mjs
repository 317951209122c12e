// Unusual process topologies, keyed by `--shapes` name. `applyTopology` applies the topology to one owner.

import { readTable } from '../../src/process/table.ts';
import { waitUntil } from '../../test/support/environment.mjs';

const NOBODY_UID = 65534;

async function startProcessChain({ shell }) {
  const rootPid = await shell.run('"$HELPER" chain 1000 <&3 >/dev/null &');
  await waitUntil(async () => {
    const childByParent = new Map((await readTable()).map(({ pid, ppid }) => [ppid, pid]));
    let depth = 0;
    for (let pid = rootPid; pid; pid = childByParent.get(pid)) depth++;
    return depth === 1000;
  }, 'the chain');
}

/** `extraTasks` is the maximum number of processes and threads in addition to the configuration's `size`. */
export const TOPOLOGIES = {
  plain: {},
  chain: { label: 'a chain 1,000 deep', extraTasks: 2000, applyTopology: startProcessChain },
  members: {
    label: 'an owner with 5,000 members',
    extraTasks: 10_000,
    applyTopology: ({ shell }) => shell.startProcesses(5000),
  },
  environments: { label: '100 kB environments', environmentBytes: 100_000 },
  threads: {
    label: '50 members with 100 threads each',
    extraTasks: 10_000,
    applyTopology: ({ shell }) => shell.startProcesses(50, '"$HELPER" threads 100'),
  },
  foreign: {
    label: "another user's crowd",
    needsRoot: true,
    unownedOptions: { uid: NOBODY_UID, gid: NOBODY_UID, cwd: '/' },
  },
};
