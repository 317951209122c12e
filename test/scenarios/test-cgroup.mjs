// Creates a cgroup for one test, delegated to an unprivileged user, and removes it. No other cgroup is modified.

import { execFile, spawnSync } from 'node:child_process';
import { accessSync, chownSync, constants, mkdtempSync, readdirSync, readFileSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { waitUntil } from '../support/environment.mjs';

const NOBODY = 65534;

/** The directory of this process's cgroup (v2). */
export function getCurrentCgroup() {
  const mount = /^\S+ \S+ \S+ \/ (\S+) .* - cgroup2 /m.exec(readFileSync('/proc/self/mountinfo', 'utf8'))?.[1];
  const path = /^0::(.*)$/m.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
  return mount && path && join(mount, path);
}

export function canCreateCgroups() {
  try {
    accessSync(join(getCurrentCgroup(), 'cgroup.procs'), constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

export const listChildCgroups = (directory) =>
  readdirSync(directory, { withFileTypes: true })
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(directory, name));

function removeCgroup(directory) {
  for (const child of listChildCgroups(directory)) removeCgroup(child);
  rmdirSync(directory);
}

/** Creates a child of the current cgroup. Under root, it is delegated to `nobody`. */
function createCgroup() {
  const directory = mkdtempSync(join(getCurrentCgroup(), 'gleaner-test-'));
  for (const name of process.getuid() === 0 ? ['', 'cgroup.procs', 'cgroup.threads', 'cgroup.subtree_control'] : []) {
    chownSync(join(directory, name), NOBODY, NOBODY);
  }
  return directory;
}

export const AS_NOBODY = ['setpriv', '--reuid', String(NOBODY), '--regid', String(NOBODY), '--clear-groups'];

export const canNobodyRead = (script) =>
  spawnSync('setpriv', [...AS_NOBODY.slice(1), process.execPath, '--check', script]).status === 0;

const { PATH, GLEANER_CI_TOOLS } = process.env;

/** Runs `command` with a minimal environment, and resolves with its stdout. */
export const captureOutput = async ([command, ...args]) =>
  (await promisify(execFile)(command, args, { env: { PATH, GLEANER_CI_TOOLS }, cwd: '/' })).stdout;

/** Runs Node in a new cgroup, by default as `nobody` if that user can read the script. Resolves with its stdout. */
export async function runInTestCgroup(args, launcher) {
  const asUser = process.getuid() === 0 && canNobodyRead(args[0]) ? AS_NOBODY : [];
  const directory = createCgroup();
  const enter = ['sh', '-c', 'echo $$ > "$0/cgroup.procs" && exec "$@"', directory];
  try {
    return await captureOutput([...enter, ...(launcher ?? asUser), process.execPath, ...args]);
  } finally {
    await waitUntil(
      () => readFileSync(join(directory, 'cgroup.events'), 'utf8').includes('populated 0'),
      `${directory} to empty`,
    );
    removeCgroup(directory);
  }
}
