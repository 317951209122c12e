import { realpath } from 'node:fs/promises';
import { splitIntoChunks } from '../../common/async.ts';
import { findServers, HERDR_TIMEOUT_MS, readProcessInfo, readSnapshot, type Snapshot } from './client.ts';

export interface Pane {
  /** The socket path of the pane's server. Pane and workspace ids are unique only within one server. */
  server: string;
  paneId: string;
  terminalId: string;
  workspaceId: string;
  /** The pane's direct child, which need not be a shell. */
  shellPid?: number;
  /** Equals `shellPid` at an idle prompt. */
  foregroundGroup?: number;
  foregroundPids: number[];
  /** A real path. */
  cwd?: string;
  /** The real path of the linked worktree that its workspace was opened for. */
  checkout?: string;
}

export interface Panes {
  panes: Pane[];
  /** Why the list, or the pids in it, may be incomplete. */
  unreadable?: string;
}

// Herdr takes about 100 ms for a request, and serves each connection on a thread of its own.
const MAX_CONCURRENT_REQUESTS = 64;

/** The panes of a snapshot, with no pids yet. */
export async function listPanes(server: string, { panes, workspaces }: Snapshot): Promise<Pane[]> {
  const worktreePaths = new Map(
    workspaces.map(({ workspace_id, worktree }) => [
      workspace_id,
      worktree?.is_linked_worktree ? worktree.checkout_path : undefined,
    ]),
  );
  const realPaths = new Map<string | undefined, string>();
  const paths = new Set([...worktreePaths.values(), ...panes.map((pane) => pane.cwd)]);
  await Promise.all(
    [...paths].map(async (path) => path && realPaths.set(path, await realpath(path).catch(() => path))),
  );
  return panes.map((pane) => ({
    server,
    paneId: pane.pane_id,
    terminalId: pane.terminal_id,
    workspaceId: pane.workspace_id,
    foregroundPids: [],
    cwd: realPaths.get(pane.cwd),
    checkout: realPaths.get(worktreePaths.get(pane.workspace_id)),
  }));
}

/** Requests the pids of each pane in `listed`. Omits panes that have closed since. */
export async function addPaneProcesses(
  listed: readonly Pane[],
  timeoutMs = HERDR_TIMEOUT_MS,
  abort?: AbortSignal,
): Promise<Panes> {
  const deadline = performance.now() + timeoutMs;
  let unreadable: string | undefined;
  const addProcesses = async (pane: Pane): Promise<Pane[]> => {
    const response = await readProcessInfo(pane.server, pane.paneId, Math.max(0, deadline - performance.now()), abort);
    if (response.state === 'answered') {
      const { shell_pid, foreground_process_group_id, foreground_processes = [] } = response.value;
      const foregroundPids = foreground_processes.map(({ pid }) => pid);
      return [{ ...pane, shellPid: shell_pid, foregroundGroup: foreground_process_group_id, foregroundPids }];
    }
    if (response.state === 'unanswered' && response.code === 'pane_not_found') return [];
    // `absent` is not "no panes" here: the server may be transferring its panes to a successor.
    unreadable ??= response.state === 'absent' ? 'Herdr went away while its panes were read' : response.why;
    return [pane];
  };
  const panes: Pane[] = [];
  for (const chunk of splitIntoChunks(listed, MAX_CONCURRENT_REQUESTS)) {
    panes.push(...(unreadable ? chunk : (await Promise.all(chunk.map(addProcesses))).flat()));
  }
  return { panes, unreadable };
}

async function readServerPanes(server: string, timeoutMs: number): Promise<Panes> {
  const deadline = performance.now() + timeoutMs;
  const snapshot = await readSnapshot(server, timeoutMs);
  if (snapshot.state === 'absent') return { panes: [] };
  if (snapshot.state === 'unanswered') return { panes: [], unreadable: snapshot.why };
  return addPaneProcesses(await listPanes(server, snapshot.value), deadline - performance.now());
}

/** The live panes of every running Herdr, within one deadline. */
export async function readPanes(env: NodeJS.ProcessEnv, timeoutMs = HERDR_TIMEOUT_MS): Promise<Panes> {
  const results = await Promise.all((await findServers(env)).map((server) => readServerPanes(server, timeoutMs)));
  return {
    panes: results.flatMap(({ panes }) => panes),
    unreadable: results.find(({ unreadable }) => unreadable)?.unreadable,
  };
}
