// The synthetic processes and the temporary directory of a benchmark.
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { GleanerError, getErrorCode } from '../common/errors.ts';
import { withoutMarker } from '../owners/environment.ts';
import { DEFAULT_SETTINGS } from '../owners/settings.ts';
import { Shell, type ShellOptions } from './shell.ts';

/** Limits how many processes wake at once when a shell is closed. */
const UNOWNED_PROCESSES_PER_SHELL = 100;
const MEMBERS_PER_OWNER = 10;

export interface WorkloadOwner {
  id: string;
  pid: number;
  cwd: string;
  shell: Shell;
}

/** Limits owners and their members to half of `processes`. */
export const getMembersPerOwner = (processes: number, owners: number): number =>
  Math.max(0, Math.min(MEMBERS_PER_OWNER, Math.floor(processes / 2 / owners) - 1));

/** Returns the size of partition `index` when `total` is divided evenly into `parts`. */
const getPartitionSize = (total: number, parts: number, index: number): number => Math.floor((total + index) / parts);

function createTemporaryDirectory(): string {
  try {
    return realpathSync(mkdtempSync(join(tmpdir(), 'gleaner-bench-')));
  } catch (error) {
    throw new GleanerError(
      'usage',
      `cannot create a directory in ${tmpdir()}: ${getErrorCode(error)}. Set TMPDIR to a writable directory`,
    );
  }
}

let ownerCounter = 0;

export class Workload {
  readonly root = createTemporaryDirectory();
  /** The owners that fork churn processes. */
  readonly owners: WorkloadOwner[] = [];
  readonly #env = { ...withoutMarker(), LC_ALL: 'C' };
  readonly #cleanupShell = new Shell({ cwd: '/', env: { ...this.#env, DIRECTORY: this.root } });
  readonly #shells = new Set<Shell>();
  #churnShell?: Shell;
  private readonly abort?: AbortSignal;

  private constructor(abort?: AbortSignal) {
    this.abort = abort;
  }

  /** All processes and files of the workload are removed by `close()`, or shortly after this process exits. */
  static async open(abort?: AbortSignal): Promise<Workload> {
    const workload = new Workload(abort);
    await workload.#cleanupShell.run(`trap 'rm -rf -- "$DIRECTORY"' EXIT`);
    return workload;
  }

  createDirectory(...parts: string[]): string {
    const path = join(this.root, ...parts);
    mkdirSync(path, { recursive: true });
    return path;
  }

  startShell({ env, ...options }: ShellOptions = {}): Shell {
    this.abort?.throwIfAborted();
    const shell = new Shell({ cwd: this.root, ...options, env: { ...this.#env, ...env } });
    this.#shells.add(shell);
    shell.closed.then(() => this.#shells.delete(shell));
    return shell;
  }

  /** Starts a process with a marker and `memberCount` children. The caller must register it as an owner. */
  async startOwner(
    memberCount: number,
    { cwd, ...options }: ShellOptions & { cwd?: string } = {},
  ): Promise<WorkloadOwner> {
    // The pid suffix indicates to other reapers that the owner may be running.
    const id = `bench-${++ownerCounter}-${process.pid}`;
    cwd ??= this.createDirectory(id);
    const shell = this.startShell({ ...options, cwd, env: { ...options.env, [DEFAULT_SETTINGS.markerKey]: id } });
    await shell.startProcesses(memberCount);
    return { id, pid: shell.child.pid ?? 0, cwd, shell };
  }

  /** Starts `count` sleeping processes without an owner. `count` includes their shells. */
  async addUnownedProcesses(count: number, options?: ShellOptions): Promise<void> {
    let remainingCount = count;
    const startBatches = async () => {
      while (remainingCount > 0) {
        const batchSize = Math.min(remainingCount, UNOWNED_PROCESSES_PER_SHELL);
        remainingCount -= batchSize;
        await this.startShell(options).startProcesses(batchSize - 1);
      }
    };
    await Promise.all([startBatches(), startBatches()]);
  }

  /** Replaces the previous call's processes with `count` new ones. Half have an unowned parent, which forces marker reads. */
  async replaceChurnProcesses(count: number, options?: ShellOptions): Promise<void> {
    const ownedCount = this.owners.length > 0 ? Math.floor(count / 2) : 0;
    if (count > 0) this.#churnShell ??= this.startShell(options);
    await Promise.all([
      this.#churnShell?.replaceChurnProcesses(count - ownedCount),
      ...this.owners.map(({ shell }, index) =>
        shell.replaceChurnProcesses(getPartitionSize(ownedCount, this.owners.length, index)),
      ),
    ]);
  }

  /** Starts `count` busy loops in separate sessions, because Linux autogroups divide CPU time by session. */
  async addLoad(count: number): Promise<void> {
    const shells = Array.from({ length: count }, () =>
      this.startShell({ env: { FLAG: this.createDirectory('load') } }),
    );
    await Promise.all(shells.map((shell) => shell.run(':')));
    for (const shell of shells) shell.runFinalCommand('while [ -d "$FLAG" ] && kill -0 $PPID; do :; done');
  }

  stopLoad(): void {
    rmSync(join(this.root, 'load'), { recursive: true, force: true });
  }

  async close(): Promise<void> {
    this.stopLoad();
    // Sequential, because waking thousands of processes at once raises the load average for minutes.
    for (const shell of this.#shells) await shell.close();
    await this.#cleanupShell.close();
  }
}
