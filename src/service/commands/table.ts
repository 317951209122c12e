// Every command that runs on an engine. The hook loads this file, so it has no static imports except types.
import type { CommandContext } from './dispatcher.ts';
import type { SOCKET_SCHEMAS } from './socket-schemas.ts';

export interface CommandDefinition {
  loadHandler(): Promise<(request: never, context: CommandContext) => Promise<unknown>>;
  /** The handler sends signals. Its engine then logs, and a daemon executes it only with the caller's safeguards. */
  maySignal: boolean;
  /** A running daemon executes it instead of the calling process. Requires `socketSchema`. */
  prefersDaemon: boolean;
  /** Exposes the command on the socket, and names the schema that validates its messages. */
  socketSchema?: keyof typeof SOCKET_SCHEMAS;
}

/**
 * A command with a `socketSchema` has its handler in handlers/, which the daemon preloads. The others are in
 * local-handlers/, which the daemon never loads.
 */
export const COMMANDS = {
  'procs-list': {
    loadHandler: async () => (await import('./handlers/procs.ts')).handleList,
    maySignal: false,
    prefersDaemon: true,
    socketSchema: 'empty',
  },
  'procs-reap': {
    loadHandler: async () => (await import('./handlers/procs.ts')).handleReap,
    maySignal: true,
    prefersDaemon: true,
    socketSchema: 'reap',
  },
  'procs-judge': {
    loadHandler: async () => (await import('./handlers/procs.ts')).handleReevaluate,
    maySignal: false,
    prefersDaemon: true,
    socketSchema: 'empty',
  },
  metrics: {
    loadHandler: async () => (await import('./handlers/metrics.ts')).handleMetrics,
    maySignal: false,
    prefersDaemon: true,
    socketSchema: 'empty',
  },
  incidents: {
    loadHandler: async () => (await import('./handlers/metrics.ts')).handleIncidents,
    maySignal: false,
    prefersDaemon: false,
    socketSchema: 'empty',
  },
  status: {
    loadHandler: async () => (await import('./local-handlers/status.ts')).handleStatus,
    maySignal: false,
    prefersDaemon: false,
  },
  sweep: {
    loadHandler: async () => (await import('./local-handlers/sweep.ts')).handleSweep,
    maySignal: true,
    prefersDaemon: false,
  },
  why: {
    loadHandler: async () => (await import('./local-handlers/why.ts')).handleWhy,
    maySignal: false,
    prefersDaemon: false,
  },
  keep: {
    loadHandler: async () => (await import('./local-handlers/keep.ts')).handleKeep,
    maySignal: false,
    prefersDaemon: false,
  },
  release: {
    loadHandler: async () => (await import('./local-handlers/keep.ts')).handleRelease,
    maySignal: false,
    prefersDaemon: false,
  },
  holders: {
    loadHandler: async () => (await import('./local-handlers/holders.ts')).handleHolders,
    maySignal: false,
    prefersDaemon: false,
  },
  guard: {
    loadHandler: async () => (await import('./local-handlers/guard.ts')).handleGuard,
    maySignal: false,
    prefersDaemon: false,
  },
  remove: {
    loadHandler: async () => (await import('./local-handlers/guard.ts')).handleRemove,
    // It signals only by executing `procs-reap`.
    maySignal: false,
    prefersDaemon: false,
  },
} satisfies Record<string, CommandDefinition>;

export type CommandName = keyof typeof COMMANDS;

type Handler<Name extends CommandName> = Awaited<ReturnType<(typeof COMMANDS)[Name]['loadHandler']>>;

export type CommandRequest<Name extends CommandName> = Parameters<Handler<Name>>[0];
export type CommandResult<Name extends CommandName> = Awaited<ReturnType<Handler<Name>>>;
