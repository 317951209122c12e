import { getAddon, type Handle } from './addon.ts';
import { mayBeRunning } from './table.ts';
import type { Identity } from './types.ts';

const POLL_INTERVAL_MS = 100;

const listeners = new Map<number, () => void>();
let watcher: Handle<'exitWatcher'> | undefined;
let lastToken = 0;

function removeWatch(token: number): void {
  if (!listeners.delete(token) || !watcher) return;
  getAddon().unwatchExit(watcher, token);
  if (listeners.size > 0) return;
  getAddon().closeExitWatcher(watcher);
  watcher = undefined;
}

function notifyListeners(tokens: number[]): void {
  for (const token of tokens) {
    const listener = listeners.get(token);
    removeWatch(token);
    // Deferred, because the addon would swallow an exception from `listener`.
    if (listener) queueMicrotask(listener);
  }
}

/** Calls `onExit` asynchronously after `identity` exits. Keeps the event loop alive. Returns a cancel function. */
export function watchExit(identity: Identity, onExit: () => void): () => void {
  const opened = watcher ?? getAddon().openExitWatcher(notifyListeners);
  if (opened.fault) return pollForExit(identity, onExit);
  watcher = opened;
  const token = ++lastToken;
  listeners.set(token, onExit);
  if (!getAddon().watchExit(watcher, identity.pid, identity.start, token))
    queueMicrotask(() => notifyListeners([token]));
  return () => removeWatch(token);
}

/** The fallback when no descriptor or thread is available for the native watcher. */
function pollForExit(identity: Identity, onExit: () => void): () => void {
  const timer = setInterval(() => {
    if (mayBeRunning(identity)) return;
    clearInterval(timer);
    onExit();
  }, POLL_INTERVAL_MS);
  return () => clearInterval(timer);
}

// Limited, because each watch holds a file descriptor.
const MAX_CONCURRENT_WATCHES = 16;

/** Resolves when all `identities` have exited, `timeoutMs` has elapsed or `abort` fires. */
export function waitForExits(identities: readonly Identity[], timeoutMs: number, abort?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const cancelFunctions = new Set<() => void>();
    let nextIndex = 0;
    let pendingRefill: NodeJS.Immediate | undefined;
    let isFinished = false;
    const finish = () => {
      isFinished = true;
      clearTimeout(timer);
      clearImmediate(pendingRefill);
      abort?.removeEventListener('abort', finish);
      for (const cancel of cancelFunctions) cancel();
      resolve();
    };
    const refillWatches = () => {
      pendingRefill = undefined;
      for (const identity of identities.slice(nextIndex, nextIndex + MAX_CONCURRENT_WATCHES - cancelFunctions.size)) {
        nextIndex++;
        const cancel = watchExit(identity, () => {
          cancelFunctions.delete(cancel);
          if (!isFinished) pendingRefill ??= setImmediate(refillWatches);
        });
        cancelFunctions.add(cancel);
      }
      if (cancelFunctions.size === 0 || abort?.aborted) finish();
    };
    const timer = setTimeout(finish, Math.max(0, timeoutMs));
    abort?.addEventListener('abort', finish);
    refillWatches();
  });
}
