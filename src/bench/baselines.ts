// Baselines that obtain the same data by running `ps` or `lsof` and parsing the output.
import { execFile } from 'node:child_process';
import { GleanerError, getErrorCode } from '../common/errors.ts';
import { isWithin } from '../policy/tree.ts';

/** `lsof` can block indefinitely on an unresponsive mount. */
const TIMEOUT_MS = 120_000;
const PS_FIELDS = 'pid=,ppid=,pgid=,uid=,stat=,lstart=,time=,comm=';
const PS_LINE = /^ *(\d+) +(\d+) +(\d+) +(-?\d+) +(\S+) +(\S+ +\S+ +\d+ +\S+ +\d+) +(\S+) +(.*)$/gm;

/** The baseline program is missing, timed out or does not support the arguments. */
export class BaselineUnavailableError extends GleanerError {
  constructor(message: string) {
    super('unknown', message);
  }
}

/** Ignores the exit status, because `lsof` exits with 1 if any process is unreadable. */
function readOutput(program: string, args: string[], signal?: AbortSignal): Promise<string> {
  const options = { env: { ...process.env, LC_ALL: 'C' }, maxBuffer: 2 ** 28, timeout: TIMEOUT_MS, signal };
  return new Promise((resolve, reject) => {
    execFile(program, args, options, (error, stdout) => {
      if (signal?.aborted) reject(signal.reason);
      else if (getErrorCode(error) === 'ENOENT') reject(new BaselineUnavailableError(`${program} is not installed`));
      else if (error?.killed || error?.signal) reject(new BaselineUnavailableError(`${program} did not finish`));
      else resolve(stdout);
    });
  });
}

const createUnsupportedError = (program: string, args: string[]) =>
  new BaselineUnavailableError(`this ${program} does not understand \`${args.join(' ')}\``);

export async function readTableWithPs(signal?: AbortSignal) {
  const args = ['-A', '-o', PS_FIELDS];
  const lines = (await readOutput('ps', args, signal)).matchAll(PS_LINE);
  const rows = Array.from(lines, ([, pid, ppid, pgid, uid, state = '', started, time, name]) => ({
    ...{ pid: Number(pid), ppid: Number(ppid), pgid: Number(pgid), uid: Number(uid) },
    ...{ state, started, time, name },
  }));
  if (rows.length === 0) throw createUnsupportedError('ps', args);
  return rows;
}

/** Returns the pids whose working directory is within `directory`. */
export async function findHoldersWithLsof(directory: string, signal?: AbortSignal): Promise<number[]> {
  const args = ['-w', '-d', 'cwd', '-Fpn'];
  const rows = [...(await readOutput('lsof', args, signal)).matchAll(/^p(\d+)\n(?:f.*\n)?n(.*)$/gm)];
  if (rows.length === 0) throw createUnsupportedError('lsof', args);
  return rows.filter(([, , cwd = '']) => isWithin(cwd, directory)).map(([, pid]) => Number(pid));
}
