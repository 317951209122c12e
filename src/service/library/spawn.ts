// `service.spawn`: a worker that is handed to the service in the same turn of the event loop in which it is born.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describeEnvironment } from '../../owners/environment.ts';
import { claimId } from '../../owners/ids.ts';
import { getProcessKey, valueOrUndefined } from '../../policy/tree.ts';
import { mayBeRunning, readProcess } from '../../process/table.ts';
import type { Process } from '../../process/types.ts';
import { forwardSignal, stopChild } from '../../reap/child-signals.ts';
import { createReport, type ReapReport } from '../../reap/report.ts';
import type { ServiceThread } from './service-thread.ts';

/** Node's options for `spawn`, and these. */
export interface WorkerOptions extends SpawnOptions {
  /** Its marker. By default a new one. */
  id?: string;
  /** From SIGTERM to SIGKILL: `"500ms"`, or a number of seconds. */
  grace?: string | number;
}

export interface Worker {
  id: string;
  child: ChildProcess;
  /** Ends the worker and all that it started. Gives `reaped`. */
  stop(): Promise<ReapReport>;
  /** Resolves when it has ended and what it left is reaped. Rejects if the service is stopped first. */
  reaped: Promise<ReapReport>;
}

/** It ends in our pid, which tells other reapers that its owner may be live. */
const createWorkerId = (): string => `spawn-${randomBytes(5).toString('hex')}-${process.pid}`;

/** A child that is not followed: on Windows, or because it did not start. */
export function createUntrackedWorker(child: ChildProcess, id = createWorkerId()): Worker {
  const reason = child.pid === undefined ? 'did not start' : 'exited';
  const reaped = new Promise<ReapReport>((done) => {
    const finish = () => done(createReport({ owner: id, reason }, []));
    child.once('error', finish).once('exit', finish);
  });
  const stop = () => {
    if (child.pid !== undefined) forwardSignal(child, 'SIGTERM');
    return reaped;
  };
  return { id, child, stop, reaped };
}

/** `grace` is in milliseconds here. */
export function spawnWorker(
  thread: ServiceThread,
  command: string,
  args: readonly string[],
  { id = createWorkerId(), grace, ...options }: SpawnOptions & { id?: string; grace?: number },
): Worker {
  const { calls, idHolders, pendingSpawns } = thread;
  const { markerKey } = thread.config;
  const exitedHolder = claimId(id, [...idHolders.values()]);
  if (exitedHolder) idHolders.delete(getProcessKey(exitedHolder));
  // By the second, an agent's extension knows to leave this marker in place.
  const env = { ...(options.env ?? process.env), [markerKey]: id, GLEANER_SPAWNER: String(process.pid) };
  const environment = describeEnvironment(env, markerKey);
  const cwd = resolve(options.cwd instanceof URL ? fileURLToPath(options.cwd) : (options.cwd ?? '.'));

  let child: ChildProcess;
  let row: Process | undefined;
  Atomics.add(pendingSpawns, 0, 1);
  try {
    child = spawn(command, args, { ...options, env });
    // Until the event loop turns, even a child that has crashed is still there to be read.
    row = child.pid === undefined ? undefined : valueOrUndefined(readProcess(child.pid));
  } finally {
    if (!row) Atomics.sub(pendingSpawns, 0, 1);
  }
  if (!row) return createUntrackedWorker(child, id);

  const key = getProcessKey(row);
  const holder = { pid: row.pid, start: row.start, ids: [id] };
  idHolders.set(key, holder);
  const exited = new Promise((resolve) => child.once('exit', resolve));
  const reaped = calls.superviseWorker({ row, id, cwd, grace, environment }).then(async ({ report, stopGraceMs }) => {
    if (stopGraceMs !== undefined) await stopChild(child, stopGraceMs);
    // The report can overtake Node's own word of the exit, which sets `exitCode`.
    if (!mayBeRunning(holder)) await exited;
    return report;
  });
  reaped.catch(() => {});
  const stop = () => {
    thread.stopWorker(key);
    return reaped;
  };
  return { id, child, stop, reaped };
}
