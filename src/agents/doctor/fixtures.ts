// The temporary directories and processes that the checks use.
import { execFile, spawn } from 'node:child_process';
import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { readProcess } from '../../process/table.ts';
import type { Process } from '../../process/types.ts';
import { forwardSignal } from '../../reap/child-signals.ts';

/** The maximum lifetime of a fixture process, even if the doctor crashes. */
export const LIFETIME_SECONDS = 30;

export const runToCompletion = (
  program: string,
  args: string[],
  options: { cwd?: string; env?: NodeJS.ProcessEnv } = {},
) => promisify(execFile)(program, args, { ...options, timeout: LIFETIME_SECONDS * 1000, killSignal: 'SIGKILL' });

export function readProcessOrThrow(pid = 0): Process {
  const row = readProcess(pid);
  if (row.fault) throw new Error(`cannot read a process that the check started: ${row.code}`);
  return row;
}

export class Fixtures {
  #root?: string;
  readonly #cleanups: (() => unknown)[] = [];

  createDirectory(name: string): string {
    // If SB_TEST_ROOT is set, only processes below it can be reaped.
    this.#root ??= realpathSync(mkdtempSync(join(process.env.SB_TEST_ROOT || tmpdir(), 'gleaner-doctor-')));
    mkdirSync(join(this.#root, name), { recursive: true });
    return join(this.#root, name);
  }

  /** Spawns a long-running `program` and resolves at its first output. */
  startProcess(program: string, args: string[], options: { cwd: string; env?: NodeJS.ProcessEnv }) {
    const child = spawn(program, args, { ...options, detached: true, stdio: ['pipe', 'pipe', 'ignore'] });
    this.#cleanups.push(() => [child.stdin.destroy(), child.stdout.destroy(), forwardSignal(child, 'SIGKILL')]);
    return new Promise<{ row: Process; output: string }>((resolve, reject) => {
      const row = child.pid === undefined ? undefined : readProcessOrThrow(child.pid);
      child.on('error', reject).on('close', () => reject(new Error(`${program} ended too soon`)));
      child.stdout.once('data', (output) => row && resolve({ row, output: String(output) }));
    });
  }

  /** Spawns a process that runs in `cwd` until the doctor exits. */
  async spawnInDirectory(cwd: string): Promise<Process> {
    return (await this.startProcess('/bin/sh', ['-c', 'echo; read -r _'], { cwd })).row;
  }

  close(): void {
    for (const stop of this.#cleanups) stop();
    if (this.#root) rmSync(this.#root, { recursive: true, force: true });
  }
}
