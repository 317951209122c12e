// Operations on this process: file locks, socket peer credentials, and the system calls of `gleaner run`.
import type { Socket } from 'node:net';
import { type Addon, getAddon, valueOrThrow } from './addon.ts';

const { closeSync, openSync } = process.getBuiltinModule('node:fs');

/** Locks `path` until this process exits. Returns a release function, or undefined if the lock is already held. */
export function tryLock(path: string): (() => void) | undefined {
  const fd = openSync(path, 'a', 0o600);
  const locked = getAddon().tryLock(fd);
  if (locked === true) return () => closeSync(fd);
  closeSync(fd);
  valueOrThrow(locked, `lock ${path}`);
  return undefined;
}

export function readPeer(socket: Socket): ReturnType<Addon['readPeer']> {
  // Node has no public API for the descriptor of `socket`.
  return getAddon().readPeer((socket as Socket & { _handle?: { fd: number } })._handle?.fd ?? -1);
}

/** The CPU time of all reaped descendants, for which Node has no API. */
export const getChildrenCpuMs = (): number => getAddon().getChildrenCpuMs();

/** See native/core/wrapper.h. */
export const getWrapperApi = (): Pick<
  Addon,
  | 'becomeSubreaper'
  | 'clearInheritedCloseOnExec'
  | 'traceSignals'
  | 'wasSentByTerminal'
  | 'getGroupSigtermSender'
  | 'getChildFatalSignal'
  | 'takeChildStop'
  | 'reapZombies'
  | 'hasReapedZombies'
  | 'raiseWithDefaultAction'
  | 'exitImmediately'
> => getAddon();
