// Helpers for the tests of `setup` and `doctor`.
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { REPOSITORY_ROOT } from './fixtures.mjs';

export const resolveInHome = (environment, path) => join(environment.env.HOME, path);
export const getLauncherPath = (environment) => resolveInHome(environment, '.local/share/gleaner/bin/gleaner');
export const readText = (path) => readFileSync(path, 'utf8');

export function writeFile(path, content, options) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, options);
  return path;
}

export const listFiles = (directory) =>
  readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => !entry.isDirectory())
    .map((entry) => join(entry.parentPath, entry.name));

/** Sets PATH to one directory that has no agent and no service manager, and returns that directory. */
export function useMinimalPath(environment) {
  const directory = environment.createDirectory('bin');
  for (const name of ['node', 'sh', 'bash', 'git', 'sleep', 'env']) {
    const found = process.env.PATH.split(':').map((entry) => join(entry, name));
    symlinkSync(found.find(existsSync), join(directory, name));
  }
  environment.env.PATH = directory;
  return directory;
}

/** Installs a program that records its arguments and runs `script`. Returns a function that lists the calls. */
export function installStub(directory, name, script = '') {
  const calls = writeFile(join(directory, `${name}.calls`), '');
  writeFile(join(directory, name), `#!/bin/sh\necho "$*" >>'${calls}'\n${script}\n`, { mode: 0o755 });
  return () => readText(calls).split('\n').slice(0, -1);
}

/** Copies this build to `directory`, and returns the path of its CLI. */
export function installPackageCopy(directory) {
  for (const part of ['package.json', 'dist', 'plugins', 'build/Release/gleaner.node']) {
    cpSync(join(REPOSITORY_ROOT, part), join(directory, part), { recursive: true });
  }
  symlinkSync(join(REPOSITORY_ROOT, 'node_modules'), join(directory, 'node_modules'));
  return join(directory, 'dist/cli.mjs');
}
