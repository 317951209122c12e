// Selects the towers (Straw Boss's coordinating agents) that receive a notice about a pane.
import type { Notice } from '../../common/notice.ts';
import type { Snapshot } from '../../integrations/herdr/client.ts';
import type { Session } from '../../integrations/intercom.ts';

export interface Herdr {
  server: string;
  isDefault: boolean;
  snapshot: Snapshot;
}

export interface CoordinatorAddress {
  workspace: string;
  /** The tower's possible names in pi-intercom, in order of preference. */
  names: string[];
}

function listCoordinatorWorkspaces({ panes, workspaces }: Snapshot, { pane: paneId, kind }: Notice): string[] {
  const pane = panes.find(({ pane_id }) => pane_id === paneId);
  const own = workspaces.find(({ workspace_id }) => workspace_id === pane?.workspace_id);
  const repository = own?.worktree?.is_linked_worktree && own.worktree.repo_key;
  const parent = workspaces.find(
    ({ worktree }) => worktree?.is_linked_worktree === false && worktree.repo_key === repository,
  );
  const head = workspaces.find(({ tokens }) => tokens?.sb_head);
  // Exclude a stalled tower, which cannot handle its own notice.
  const stalled = kind === 'stall' && pane?.tokens?.sb_role === 'tower' ? own : undefined;
  const candidates = new Set([parent ?? own, head]);
  return [...candidates].flatMap((workspace) => (workspace && workspace !== stalled ? [workspace.workspace_id] : []));
}

/** Workspace ids are unique only within a Herdr server, so tower names have a prefix except on the default one. */
function listNamePrefixes({ server, isDefault }: Herdr, isOnlyOne: boolean): string[] {
  if (isDefault) return [''];
  const hashed = `${process.getBuiltinModule('node:crypto').hash('sha256', server).slice(0, 8)}-`;
  // Also try no prefix: the default server depends on the environment, which may differ for Straw Boss.
  return isOnlyOne && !server.includes('/sessions/') ? [hashed, ''] : [hashed];
}

/** The towers that can receive `notice`, in order of preference. */
export function listCoordinators(herdrs: readonly Herdr[], notice: Notice): CoordinatorAddress[] {
  const hasPane = ({ snapshot }: Herdr) => snapshot.panes.some(({ pane_id }) => pane_id === notice.pane);
  const hosts = herdrs.filter((herdr) => (notice.server ? herdr.server === notice.server : hasPane(herdr)));
  return (hosts.length > 0 || notice.server ? hosts : herdrs).flatMap((herdr) =>
    listCoordinatorWorkspaces(herdr.snapshot, notice).map((workspace) => ({
      workspace,
      names: listNamePrefixes(herdr, herdrs.length === 1).map(
        (prefix) => `sb-tower-${prefix}${workspace.toLowerCase()}`,
      ),
    })),
  );
}

export function findCoordinator(sessions: readonly Session[], { names }: CoordinatorAddress): Session | undefined {
  const findByName = (expectedName: string) =>
    sessions.find(({ id }) => id === expectedName) ?? sessions.find(({ name }) => name?.toLowerCase() === expectedName);
  return names.map(findByName).find(Boolean);
}
