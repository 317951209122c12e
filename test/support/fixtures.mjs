import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const REPOSITORY_ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const CLI_PATH = join(REPOSITORY_ROOT, 'dist/cli.mjs');
export const getFixturePath = (name) => join(REPOSITORY_ROOT, 'test/fixtures', name);
/** The program compiled from test/fixtures/NAME.c. */
export const getFixtureBinary = (name) => join(REPOSITORY_ROOT, '.cache/fixtures', name);

export function buildFixtures() {
  mkdirSync(getFixtureBinary(''), { recursive: true });
  for (const source of readdirSync(getFixturePath('')).filter((name) => name.endsWith('.c'))) {
    const program = getFixtureBinary(basename(source, '.c'));
    if (statSync(program, { throwIfNoEntry: false })?.mtimeMs > statSync(getFixturePath(source)).mtimeMs) continue;
    const isLibrary = source.endsWith('.preload.c');
    if (isLibrary && process.platform !== 'linux') continue;
    const flags = ['-O1', '-Wall', '-Werror', '-pthread', ...(isLibrary ? ['-shared', '-fPIC'] : [])];
    execFileSync('cc', [...flags, '-o', program, getFixturePath(source)], { stdio: 'inherit' });
  }
}
