// Reads the server records of Straw Boss and pi-intercom. They contain secrets: only pids and start times are returned.

import { readdir, readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { getErrorMessage, undefinedIfMissing } from '../common/errors.ts';
import { readJsonFile } from '../common/json-file.ts';
import { toPrintable } from '../common/text.ts';

export interface ServerProcess {
  pid: number;
  /**
   * The start time as `ps -o lstart=` prints it in UTC. Unset for the broker, whose pid file can be stale after a
   * crash.
   */
  started?: string;
}

const MAX_RECORD_BYTES = 2 ** 20;

const getDefaultAgentDirectory = (env: NodeJS.ProcessEnv): string => join(env.HOME || homedir(), '.pi', 'agent');

/** pi's state directory for `env`. */
export const getAgentDirectory = (env: NodeJS.ProcessEnv): string =>
  env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, () => env.HOME || homedir()) || getDefaultAgentDirectory(env);

const isPid = (value: unknown): value is number => Number.isInteger(value) && Number(value) > 0;

async function readServer(slot: string): Promise<ServerProcess[]> {
  const path = join(slot, 'server.json');
  const record = await readJsonFile(path, MAX_RECORD_BYTES);
  if (record === undefined) return [];
  const { pid, started, stopped }: Record<string, unknown> = Object(record);
  if (isPid(pid)) return [{ pid, ...(typeof started === 'string' && { started }) }];
  if (stopped) return [];
  throw new Error(`${path} names no pid`);
}

async function readBroker(directory: string): Promise<ServerProcess[]> {
  const path = join(directory, 'intercom', 'broker.pid');
  const text = (await readFile(path, 'utf8').catch(undefinedIfMissing))?.trim();
  if (!text) return [];
  if (isPid(Number(text))) return [{ pid: Number(text) }];
  throw new Error(`${path} names no pid`);
}

/** The recorded `sb` server of every slot and the pi-intercom broker. Any of them may have exited. */
export async function readServerProcesses(
  env: NodeJS.ProcessEnv,
): Promise<{ processes: ServerProcess[]; unreadable?: string }> {
  let unreadable: string | undefined;
  const recordError = (error: unknown): never[] => {
    unreadable ??= toPrintable(getErrorMessage(error));
    return [];
  };
  const readAgentDirectory = async (directory: string) => {
    const stateDirectory = join(directory, 'straw-boss');
    const listing = readdir(join(stateDirectory, 'servers'), { withFileTypes: true });
    const entries = (await listing.catch(undefinedIfMissing).catch(recordError)) ?? [];
    const slots = entries.filter((entry) => !entry.isFile()).map(({ name }) => join(stateDirectory, 'servers', name));
    const reads = [readBroker(directory), ...[stateDirectory, ...slots].map(readServer)];
    return (await Promise.all(reads.map((read) => read.catch(recordError)))).flat();
  };
  // A worker's PI_CODING_AGENT_DIR can differ from the default directory that the servers use, so read both.
  const found = await Promise.all(
    [...new Set([getAgentDirectory(env), getDefaultAgentDirectory(env)])].map(readAgentDirectory),
  );
  return { processes: found.flat(), unreadable };
}
