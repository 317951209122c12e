// Installs dependencies and rebuilds missing or stale outputs. All output goes to stderr.
// --package builds only the tarball's contents (bundles and type declarations) and needs no C++ compiler.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inlineFastPaths } from './fast-paths.mjs';
import { inlineCommander } from './inline-commander.mjs';
import { listLazyImports } from './lazy-imports.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const resolvePath = (path) => join(root, path);

function getLatestMtime(path) {
  const stats = statSync(path);
  const childMtimes = stats.isDirectory() ? readdirSync(path).map((name) => getLatestMtime(join(path, name))) : [];
  return Math.max(stats.mtimeMs, ...childMtimes);
}

const isStale = (output, inputs) =>
  !existsSync(resolvePath(output)) ||
  inputs.some((input) => getLatestMtime(resolvePath(input)) > statSync(resolvePath(output)).mtimeMs);

function runCommand(command, args, env = {}) {
  execFileSync(command, args, { cwd: root, stdio: ['ignore', 2, 2], env: { ...process.env, ...env } });
}

function installDependencies() {
  if (!isStale('node_modules/.package-lock.json', ['package-lock.json'])) return;
  runCommand('npm', ['ci', '--global=false', '--prefix', root, '--include=dev', '--ignore-scripts']);
}

function buildAddon() {
  if (!isStale('build/Release/gleaner.node', ['native', 'binding.gyp'])) return;
  // Most Node installations include the headers, so node-gyp need not download them.
  const prefix = dirname(dirname(process.execPath));
  const headers = existsSync(join(prefix, 'include/node/node_api.h')) ? { npm_config_nodedir: prefix } : {};
  const gyp = [resolvePath('node_modules/node-gyp/bin/node-gyp.js'), 'configure', 'build', '--jobs', 'max', '--silent'];
  runCommand(process.execPath, gyp, { ...headers, MAKEFLAGS: '--silent' });
  runCommand('touch', [resolvePath('build/Release/gleaner.node')]);
}

async function buildBundles() {
  const scripts = ['build', 'fast-paths', 'inline-commander', 'lazy-imports'].map((name) => `scripts/${name}.mjs`);
  if (!isStale('dist/cli.mjs', ['src', 'package.json', ...scripts])) return;
  const { build, stop } = await import('esbuild');
  rmSync(resolvePath('dist'), { recursive: true, force: true });
  const common = {
    absWorkingDir: root,
    bundle: true,
    format: 'esm',
    platform: 'node',
    target: 'node26',
    packages: 'external',
    outdir: 'dist',
    outExtension: { '.js': '.mjs' },
  };
  const { metafile } = await build({
    ...common,
    entryPoints: { cli: 'src/cli/main.ts' },
    splitting: true,
    metafile: true,
    plugins: [inlineCommander(root), inlineFastPaths(root)],
  });
  writeFileSync(resolvePath('dist/lazy-imports.json'), JSON.stringify(listLazyImports(metafile)));
  // No code splitting for library bundles: their importers keep running after an upgrade deletes the chunks.
  await build({ ...common, entryPoints: { index: 'src/index.ts', thread: 'src/service/library/thread/main.ts' } });
  await build({ ...common, entryPoints: { pi: 'src/agents/pi.ts' }, outExtension: {} });
  await stop();
  chmodSync(resolvePath('dist/cli.mjs'), 0o755);
}

installDependencies();
await buildBundles();
if (process.argv[1] === fileURLToPath(import.meta.url) && process.argv.includes('--package')) {
  runCommand(resolvePath('node_modules/.bin/tsc'), []);
} else {
  buildAddon();
}
