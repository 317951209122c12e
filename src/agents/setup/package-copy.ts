import { cpSync, existsSync, readFileSync, realpathSync, renameSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join } from 'node:path';
import { type Change, readText } from './change.ts';

const PACKAGE_ENTRIES = ['package.json', 'dist', 'prebuilds', 'plugins', 'build/Release/gleaner.node'];

/**
 * Copies each dependency into its dependent's node_modules, which resolves correctly for any package manager's layout.
 */
function copyDependencies(from: string, to: string, ancestorPackages: readonly string[]): void {
  const manifest = join(from, 'package.json');
  const { dependencies = {} }: { dependencies?: object } = JSON.parse(readFileSync(manifest, 'utf8'));
  for (const name of Object.keys(dependencies)) {
    const candidates = createRequire(manifest).resolve.paths(name) ?? [];
    const found = candidates.map((directory) => join(directory, name)).find(existsSync);
    const source = found && realpathSync(found);
    if (!source || ancestorPackages.includes(source)) continue;
    const target = join(to, 'node_modules', name);
    cpSync(source, target, { recursive: true, filter: (path) => basename(path) !== 'node_modules' });
    copyDependencies(source, target, [...ancestorPackages, source]);
  }
}

/** Plans copying the package's runtime files. Returns no changes if `to` holds the same build. */
export function copyPackage(from: string, to: string): Change[] {
  // The entry files import chunks by content hash, so comparing them compares the whole build.
  const isSame = (file: string) => readText(join(from, file)) === readText(join(to, file));
  if (['package.json', 'dist/cli.mjs', 'dist/pi.js'].every(isSame)) return [];
  const apply = () => {
    const temporaryPath = `${to}.new`;
    rmSync(temporaryPath, { recursive: true, force: true });
    for (const part of PACKAGE_ENTRIES.filter((name) => existsSync(join(from, name)))) {
      cpSync(join(from, part), join(temporaryPath, part), { recursive: true, dereference: true });
    }
    copyDependencies(from, temporaryPath, []);
    rmSync(to, { recursive: true, force: true });
    return void renameSync(temporaryPath, to);
  };
  return [{ summary: `copy Gleaner to ${to}, since ${from} may not last`, apply }];
}
