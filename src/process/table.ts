import { forEachYielding } from '../common/async.ts';
import { getAddon, valueOrThrow } from './addon.ts';
import { getSystemInfo, isSupported } from './system.ts';
import type { Identity, Process, ProcessState, Result } from './types.ts';

const ROW_LENGTH = 12;
const CPU_FIELD = 11;
const STATES: ProcessState[] = ['running', 'sleeping', 'blocked', 'stopped', 'exiting', 'dead'];

function decodeRow(rows: Float64Array, offset: number): Process {
  const getField = (fieldIndex: number) => rows[offset + fieldIndex] ?? 0;
  // `| 0` lets V8 store a small integer in place, rather than box a double.
  return {
    pid: getField(0) | 0,
    start: getField(1),
    ppid: getField(2) | 0,
    pgid: getField(3) | 0,
    sid: getField(4) | 0,
    uid: getField(5) >>> 0,
    terminal: getField(6) >>> 0,
    foregroundGroup: getField(7) | 0,
    state: STATES[getField(8)] ?? 'sleeping',
    awaitsExec: getField(9) === 1,
    isKernel: getField(10) === 1,
    cpuSeconds: getField(CPU_FIELD),
  };
}

export async function decodeRows(rows: Float64Array): Promise<Process[]> {
  const processes: Process[] = [];
  const chunkLength = 16 * ROW_LENGTH;
  const chunkOffsets = Array.from({ length: Math.ceil(rows.length / chunkLength) }, (_, index) => index * chunkLength);
  await forEachYielding(chunkOffsets, (chunkOffset) => {
    for (let offset = chunkOffset; offset < chunkOffset + chunkLength && offset < rows.length; offset += ROW_LENGTH)
      processes.push(decodeRow(rows, offset));
  });
  return processes;
}

/** Every visible process, zombies included, read off the event loop. Empty on an unsupported system. */
export async function readTable(): Promise<Process[]> {
  if (!isSupported()) return [];
  getSystemInfo();
  return decodeRows(valueOrThrow(await getAddon().readTable(), 'read the process table'));
}

/** The table's size, and the pids with at least `minCpuSeconds` (all on macOS), without decoding any row. */
export async function findBusyPids(minCpuSeconds: number): Promise<{ size: number; pids: number[] }> {
  const rows = valueOrThrow(await getAddon().readTable(), 'read the process table');
  const pids: number[] = [];
  for (let offset = 0; offset < rows.length; offset += ROW_LENGTH) {
    if (!((rows[offset + CPU_FIELD] ?? 0) < minCpuSeconds)) pids.push(rows[offset] ?? 0);
  }
  return { size: rows.length / ROW_LENGTH, pids };
}

/** The rows of the `pids` that exist. */
export async function readProcesses(pids: ArrayLike<number>): Promise<Process[]> {
  if (pids.length === 0) return [];
  return decodeRows(valueOrThrow(await getAddon().readRows(Int32Array.from(pids)), 'read the process table'));
}

/** The rows of `roots` and their descendants among `pids`, parents first. No other row is decoded. */
export async function readSubtrees(pids: Int32Array, roots: ReadonlySet<number>): Promise<Process[]> {
  const rows = valueOrThrow(await getAddon().readRows(pids), 'read the process table');
  const processes: Process[] = [];
  // A linked list of row indexes for each parent. Built in reverse, to preserve the order of the children.
  const firstChild = new Map<number, number>();
  const nextSibling = new Int32Array(rows.length / ROW_LENGTH);
  await forEachYielding(nextSibling.keys(), (fromEnd) => {
    const index = nextSibling.length - 1 - fromEnd;
    const offset = index * ROW_LENGTH;
    if (roots.has(rows[offset] ?? 0)) return processes.push(decodeRow(rows, offset));
    const ppid = (rows[offset + 2] ?? 0) | 0;
    nextSibling[index] = firstChild.get(ppid) ?? -1;
    return firstChild.set(ppid, index);
  });
  function* iterateDescendants() {
    for (const parent of processes) {
      for (let index = firstChild.get(parent.pid) ?? -1; index >= 0; index = nextSibling[index] ?? -1) {
        yield decodeRow(rows, index * ROW_LENGTH);
      }
    }
  }
  await forEachYielding(iterateDescendants(), (child) => processes.push(child));
  return processes;
}

export function readProcess(pid: number): Result<Process> {
  const row = getAddon().readProcess(pid);
  return row.fault ? row : decodeRow(row, 0);
}

export const readSelf = (): Process => valueOrThrow(readProcess(process.pid), 'read this process');

/** False if the process has exited or `pid` was reused. True if the read fails, since that proves no exit. */
export function mayBeRunning({ pid, start }: Identity): boolean {
  const row = readProcess(pid);
  return row.fault ? row.fault !== 'gone' : row.start === start && row.state !== 'dead';
}

/** The ancestors of `child`, from its parent up to init or to the last visible one. */
export function readAncestors(child: Process): Process[] {
  const ancestors = new Map<number, Process>();
  for (let descendant = child; descendant.ppid > 0 && !ancestors.has(descendant.ppid);) {
    const parent = readProcess(descendant.ppid);
    if (parent.fault === 'failed') valueOrThrow(parent, `read process ${descendant.ppid}`);
    if (parent.fault || parent.start > descendant.start) break;
    ancestors.set(parent.pid, parent);
    descendant = parent;
  }
  return [...ancestors.values()];
}

/** The pids whose cwd is within `directories` (real paths, possibly removed), and the count of unreadable cwds. */
export async function findPidsByCwd(directories: readonly string[]): Promise<{ pids: number[]; hidden: number }> {
  getSystemInfo();
  return valueOrThrow(await getAddon().searchCwds(directories), 'read the working directories');
}
