// An esbuild plugin that bundles commander without its `import`s of Node's modules. Importing node:process or node:util
// opens the standard streams, which creates a descriptor that the command of `gleaner run` would inherit.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const inlineCommander = (root) => ({
  name: 'inline-commander',
  setup(build) {
    const directory = join(root, 'node_modules/commander');
    const readText = (name) => readFileSync(join(directory, name), 'utf8');
    build.onResolve({ filter: /^commander$/ }, () => ({ path: join(directory, 'index.js') }));
    build.onLoad({ filter: /\/commander\/index\.js$/ }, () => ({
      contents: `/*! commander\n${readText('LICENSE')}*/\n${readText('index.js')}`,
    }));
    build.onResolve({ filter: /^node:/ }, ({ path, importer }) =>
      importer.includes('/node_modules/commander/') ? { path, namespace: 'builtin' } : undefined,
    );
    build.onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `const builtin = process.getBuiltinModule('${path}');
        export default builtin;
        export const { EventEmitter, stripVTControlCharacters } = builtin;`,
    }));
  },
});
