// A shell that starts benchmark processes. No signals are needed: each process reads a socket of this process
// and exits on EOF, which follows `close()` or the exit of this process.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { GleanerError, getErrorCode } from '../common/errors.ts';

/** The shell waits for its children even after a failed fork, because a container's init may not reap zombies. */
const PRELUDE = `trap 'exec >/dev/null; wait' EXIT\n`;

export interface ShellOptions extends Pick<SpawnOptions, 'cwd' | 'env' | 'uid' | 'gid'> {
  program?: string;
}

export class Shell {
  readonly child: ChildProcess;
  /** Resolves when the shell and all of its descendants have exited. */
  readonly closed: Promise<unknown>;
  readonly #replies: AsyncIterator<string>;
  #failureReason = 'a fork failed';
  #churnCount = 0;

  constructor({ program = '/bin/sh', ...options }: ShellOptions) {
    // `detached` prevents Ctrl-C from terminating the shell before its children.
    this.child = spawn(program, [], { ...options, detached: true, stdio: ['pipe', 'pipe', 'ignore', 'pipe', 'pipe'] });
    this.child.on('error', (error) => (this.#failureReason = getErrorCode(error) ?? error.message));
    if (!this.child.stdout) throw new GleanerError('unknown', 'cannot start a shell: out of file descriptors');
    this.closed = new Promise((resolve) => this.child.on('close', resolve));
    this.#replies = createInterface({ input: this.child.stdout })[Symbol.asyncIterator]();
    for (const socket of this.#inputs) socket.on('error', () => {});
    this.child.stdin?.write(PRELUDE);
  }

  get #inputs(): Duplex[] {
    return [0, 3, 4].map((fd) => this.child.stdio[fd] as Duplex);
  }

  /** Runs `commandLine` and returns the last background pid. Descriptor 3 reaches EOF when the shell is closed. */
  async run(commandLine: string): Promise<number> {
    this.child.stdin?.write(`${commandLine}\necho $!\n`);
    const { done, value } = await this.#replies.next();
    if (done)
      throw new GleanerError('unknown', `cannot start the workload: ${this.#failureReason}. Reduce --processes`);
    return Number(value);
  }

  /** Sends `commandLine` as the last command, without waiting for completion. */
  runFinalCommand(commandLine: string): void {
    this.child.stdin?.end(`${commandLine}\n`);
  }

  /** Starts `count` processes that sleep until the shell is closed. */
  async startProcesses(count: number, command = 'cat'): Promise<void> {
    await this.run(formatLoop(count, `${command} <&3 >/dev/null &`));
  }

  /** Terminates the previous call's processes and starts `count` new ones. */
  async replaceChurnProcesses(count: number): Promise<void> {
    if (count + this.#churnCount === 0) return;
    // `read` consumes one byte at a time, so each newline terminates exactly one process.
    this.#inputs[2]?.write('\n'.repeat(this.#churnCount));
    const startCommand = formatLoop(count, `/bin/sh -c 'read _' <&4 >/dev/null & new="$new $!";`);
    this.#churnCount = count;
    await this.run(`[ -z "$new" ] || wait $new; new=; ${startCommand}`);
  }

  async close(): Promise<void> {
    for (const socket of this.#inputs) socket.end().resume();
    await this.closed;
  }
}

const formatLoop = (count: number, body: string): string =>
  `i=0; while [ $i -lt ${count} ]; do ${body} i=$((i+1)); done`;
