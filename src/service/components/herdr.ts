// When a Herdr pane closes, ends the owners on its terminal, or else reaps the orphans that it left in its worktree.

import { watchServers } from '../../integrations/herdr/servers.ts';
import { describeEnvironment } from '../../owners/environment.ts';
import { createOwner, type Owner } from '../../owners/owner.ts';
import { PaneTracker, type TrackedPane } from '../../owners/pane-tracker.ts';
import { isSameProcess, valueOrUndefined } from '../../policy/tree.ts';
import { getKernelTime, getSystemInfo } from '../../process/system.ts';
import { readProcess } from '../../process/table.ts';
import type { Component, ServiceContext } from '../context.ts';

const END_REASON = 'its terminal closed';
/** Herdr takes up to this long to end a pane's processes. A worker that ended within it ended with the pane. */
const PANE_CLOSE_SECONDS = 1;

function readOwnerProcess(owner: Owner) {
  const row = valueOrUndefined(readProcess(owner.pid));
  return isSameProcess(row, owner) ? row : undefined;
}

/** Compares session ids, because every descendant of a pane inherits its variables, even after it has detached. */
function runsOnTerminal(owner: Owner, { shell }: TrackedPane): boolean {
  if (owner.wrapper || owner.sid !== shell?.pid || owner.start < shell.start) return false;
  // A background job may be meant to outlive its terminal.
  const row = readOwnerProcess(owner);
  return row !== undefined && (row.terminal === 0 || row.foregroundGroup === row.pgid);
}

const wasStartedInPane = (owner: Owner, { pane, shell }: TrackedPane): boolean =>
  owner.terminal
    ? owner.terminal === pane.terminalId
    : owner.pane === pane.paneId || [owner, ...owner.ancestors].some((process) => isSameProcess(process, shell));

/** An ended owner for the cwd rule. It has no ids and no members, so no other evidence applies. */
function createClosedPaneOwner(
  { engine }: ServiceContext,
  { pane, shell, worktreeAssignment, openAt }: TrackedPane,
): Owner | undefined {
  if (!worktreeAssignment) return undefined;
  const pid = shell?.start === worktreeAssignment.since ? shell.pid : 0;
  return createOwner(
    { pid, start: worktreeAssignment.since, pgid: shell?.pgid ?? 0, sid: shell?.sid ?? 0, terminal: 0 },
    {
      key: `pane:${pane.terminalId}`,
      source: 'closed-pane',
      ids: [],
      role: 'worker',
      cwd: worktreeAssignment.worktree.path,
      worktree: worktreeAssignment.worktree,
      pane: pane.paneId,
      ancestors: shell?.ancestors ?? [],
      environment: shell?.environment?.pane
        ? shell.environment
        : describeEnvironment(
            { HERDR_PANE_ID: pane.paneId, HERDR_SOCKET_PATH: pane.server },
            engine.settings.markerKey,
          ),
      ended: { reason: `the pane ${pane.paneId} closed`, at: openAt },
    },
  );
}

export function startHerdr(context: ServiceContext): Component {
  const { engine, supervisor, stopping } = context;
  const { registry } = engine;
  const servers = new Map<string, PaneTracker>();
  /** By terminal id: the owners started in it. The registry may drop them before the pane is known to have closed. */
  const ownersByTerminal = new Map<string, Owner[]>();
  let stopWatching: (() => Promise<void>) | undefined;

  const findOpenTerminal = (id = '') => [...servers.values()].flatMap(({ open }) => open.get(id) ?? [])[0];

  /** Whether the owner's end already decides the pane's leftovers. A session or a main spares some on purpose. */
  const isResponsibleForPane = ({ role, ended }: Owner, closedAt: number) =>
    role !== 'worker' || !ended || ended.at >= closedAt - PANE_CLOSE_SECONDS * getSystemInfo().startUnitsPerSecond;

  function assignTerminal(owner: Owner): void {
    const terminals = [...servers.values()].flatMap(({ open }) => [...open.values()]);
    const ownTerminal =
      findOpenTerminal(owner.terminal) ?? terminals.find((terminal) => runsOnTerminal(owner, terminal));
    if (ownTerminal && (owner.terminal !== ownTerminal.pane.terminalId || owner.pane !== ownTerminal.pane.paneId)) {
      Object.assign(owner, { terminal: ownTerminal.pane.terminalId, pane: ownTerminal.pane.paneId });
      registry.emit('changed');
    }
    // The terminal closed before Herdr was first read: `owner` had a controlling terminal, and now has none.
    if (!ownTerminal && owner.terminal && owner.tty !== 0 && readOwnerProcess(owner)?.terminal === 0)
      supervisor.endOwner(owner, END_REASON);

    for (const { pane, shell } of terminals.filter(
      (terminal) => terminal.worktreeAssignment && wasStartedInPane(owner, terminal),
    )) {
      const closedAt = shell?.exitedAt ?? getKernelTime();
      const otherOwners = (ownersByTerminal.get(pane.terminalId) ?? []).filter(
        (candidate) => candidate !== owner && isResponsibleForPane(candidate, closedAt),
      );
      // An owner that is not a worker stays responsible for the pane, so no other entry is needed.
      ownersByTerminal.set(
        pane.terminalId,
        [otherOwners.find(({ role }) => role !== 'worker') ?? [...otherOwners, owner]].flat(),
      );
    }
  }

  function onRenamed({ pane }: TrackedPane, oldId: string): void {
    for (const owner of registry.liveOwners) if (owner.terminal === oldId) owner.terminal = pane.terminalId;
    ownersByTerminal.set(pane.terminalId, ownersByTerminal.get(oldId) ?? []);
    ownersByTerminal.delete(oldId);
    registry.emit('changed');
  }

  function endTerminalOwners(id: string): void {
    if (!findOpenTerminal(id))
      for (const owner of registry.liveOwners) if (owner.terminal === id) supervisor.endOwner(owner, END_REASON);
  }

  function onClosed(terminal: TrackedPane): void {
    const id = terminal.pane.terminalId;
    const owners = [
      ...(ownersByTerminal.get(id) ?? []),
      ...registry.liveOwners.filter((owner) => wasStartedInPane(owner, terminal)),
    ];
    ownersByTerminal.delete(id);
    endTerminalOwners(id);
    const pane = owners.some((owner) => isResponsibleForPane(owner, terminal.openAt))
      ? undefined
      : createClosedPaneOwner(context, terminal);
    if (pane) supervisor.watchOwner(pane);
    // Processes that were spared because of this pane may now be reaped.
    supervisor.reevaluate(({ rule }) => rule === 'live-owner' || rule === 'protected');
  }

  function onServers(found: string[]): void {
    for (const [server, terminals] of servers) if (!found.includes(server)) terminals.disconnect();
    for (const server of found) {
      const terminals =
        servers.get(server) ??
        new PaneTracker(server, engine)
          .on('missed', endTerminalOwners)
          .on('renamed', onRenamed)
          .on('closed', (terminal) => stopping.aborted || onClosed(terminal))
          .on('read', () => registry.liveOwners.forEach(assignTerminal));
      servers.set(server, terminals);
      terminals.connect();
    }
  }

  return {
    started() {
      stopWatching = watchServers(process.env, onServers);
      registry.on('added', (owner) => {
        if (servers.size === 0 || owner.ended) return;
        // Deferred, because `added` is emitted while the hello is still being handled.
        queueMicrotask(() => assignTerminal(owner));
        if (owner.terminal && !findOpenTerminal(owner.terminal))
          for (const tracker of servers.values()) tracker.refresh();
      });
    },
    async stop() {
      await stopWatching?.();
      await Promise.all([...servers.values()].map((terminals) => terminals.close()));
    },
  };
}
