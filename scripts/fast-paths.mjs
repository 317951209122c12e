// An esbuild plugin for modules that load before every shell command or wrapped command. Inlines their imports, because
// each shared chunk adds a file load. errors.ts stays shared, so that `instanceof` checks work.
import { readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

/** Maps an importer to the dynamic import that is bundled as a single file. */
const SELF_CONTAINED_IMPORTS = { 'src/cli/main.ts': './run-command.ts', 'src/service/config.ts': './config-file.ts' };

/** Packages that are inlined, tree-shaken, with their licence text. */
const INLINED_PACKAGES = {
  valibot: { main: 'dist/index.mjs', licence: 'LICENSE.md' },
  'parse-duration': { main: 'index.js', licence: 'License' },
};

export const inlineFastPaths = (root) => ({
  name: 'inline-fast-paths',
  setup(build) {
    const licences = new Map();
    build.onResolve({ filter: /./ }, ({ path, kind, importer, namespace, resolveDir }) => {
      const importerPath = namespace === 'file' ? relative(root, importer) : importer;
      const targetNamespace = importerPath === 'src/cli/main.ts' ? 'inline' : namespace;
      const file = relative(root, join(resolveDir, path));
      if (kind === 'dynamic-import') {
        return SELF_CONTAINED_IMPORTS[importerPath] === path ? { path: file, namespace: path.slice(2, -3) } : undefined;
      }
      if (targetNamespace === 'file' || kind !== 'import-statement' || path.endsWith('/errors.ts')) return undefined;
      if (path.startsWith('.')) return { path: file, namespace: targetNamespace };
      if (!Object.hasOwn(INLINED_PACKAGES, path)) return undefined;
      const [main, licence] = Object.values(INLINED_PACKAGES[path]).map((name) => join('node_modules', path, name));
      licences.set(main, `/*! ${path}\n${readFileSync(join(root, licence), 'utf8')}*/\n`);
      return { path: main, namespace: targetNamespace };
    });
    build.onLoad({ filter: /./ }, ({ path, namespace }) => {
      if (namespace === 'file') return undefined;
      const contents = (licences.get(path) ?? '') + readFileSync(join(root, path), 'utf8');
      return { contents, loader: path.endsWith('.ts') ? 'ts' : 'js', resolveDir: dirname(join(root, path)) };
    });
  },
});
