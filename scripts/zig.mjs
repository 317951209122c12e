// Helpers for zig, a C++ cross-compiler that includes the headers and libraries of every supported platform.
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const root = fileURLToPath(new URL('..', import.meta.url));

export const zigPath = (process.env.PATH ?? '')
  .split(delimiter)
  .map((directory) => join(directory, 'zig'))
  .find(existsSync);

export const LANGUAGE = ['-std=c++17', '-fPIC', '-fvisibility=hidden', '-fno-exceptions', '-Inative'];
export const WARNINGS = ['-Wall', '-Wextra', '-Wshadow', '-Werror'];
export const NODE_API = [
  ...['-DNAPI_VERSION=8', '-DNAPI_DISABLE_CPP_EXCEPTIONS', '-DNODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS'],
  ...['-isystem', 'node_modules/node-addon-api', '-isystem', 'node_modules/node-api-headers/include'],
];
/** Prevents a Linux addon from exporting its `operator new` to the whole process. */
export const LINUX_EXPORTS = `-Wl,--version-script=${join(root, 'native/exports.map')}`;

export async function runZig(...args) {
  await promisify(execFile)(zigPath, args.flat(), { cwd: root });
}

/** Maps `items` with the async function `work`, with at most one concurrent call per CPU. */
export async function mapConcurrently(items, work) {
  const results = [];
  const queue = items.entries();
  const drain = async () => {
    for (const [index, item] of queue) results[index] = await work(item);
  };
  await Promise.all(Array.from({ length: availableParallelism() }, drain));
  return results;
}

/** Lists the files under `path` recursively, sorted and relative to the package root. */
export function listFiles(path) {
  const entries = readdirSync(join(root, path), { withFileTypes: true }).filter(({ name }) => !name.startsWith('.'));
  return entries.flatMap((entry) => (entry.isDirectory() ? listFiles : Array.of)(`${path}/${entry.name}`)).sort();
}

export function hashFiles(files) {
  const hash = createHash('sha256');
  for (const file of files)
    hash
      .update(`${file}\0`)
      .update(readFileSync(join(root, file)))
      .update('\0');
  return hash.digest('hex');
}
