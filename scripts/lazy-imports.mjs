// Lists the built files that a long-lived command may import lazily, for src/service/preload.ts.
import { basename } from 'node:path';

const ROOTS = { daemon: 'src/service/daemon.ts', run: 'src/cli/run-command.ts', slot: 'src/cli/slot.ts' };
/** The socket exposes none of these commands, so the daemon never imports them. */
const LOCAL_HANDLERS = 'src/service/commands/local-handlers/';

function listLazyFiles({ inputs, outputs }, root) {
  const reachable = new Set([root]);
  const lazy = new Set();
  for (const input of reachable) {
    for (const { path, kind, external } of inputs[input].imports) {
      if (external || path.startsWith(LOCAL_HANDLERS)) continue;
      reachable.add(path);
      if (kind === 'dynamic-import') lazy.add(path);
    }
  }
  return Object.keys(outputs)
    .filter((file) => lazy.has(outputs[file].entryPoint))
    .map((file) => basename(file));
}

/** Maps each command to its files, from esbuild's `metafile`. */
export const listLazyImports = (metafile) =>
  Object.fromEntries(Object.entries(ROOTS).map(([command, root]) => [command, listLazyFiles(metafile, root)]));
