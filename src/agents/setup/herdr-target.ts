import { cpSync, existsSync, readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { GleanerError } from '../../common/errors.ts';
import { type Change, findProgram, planCommand, planDeletion, readText } from './change.ts';
import { getDataPath } from './paths.ts';
import type { Target } from './target.ts';

const findHerdr = () => findProgram('herdr') ?? process.env.HERDR_BIN_PATH;

function hasSameFiles(original: string, copy: string): boolean {
  const files = readdirSync(original, { recursive: true, encoding: 'utf8' });
  return files.every(
    (file) => !statSync(join(original, file)).isFile() || readText(join(original, file)) === readText(join(copy, file)),
  );
}

/**
 * Herdr stores a linked plugin's path, so the plugin is copied to the data directory, which is stable across upgrades.
 */
export function createHerdrTarget(): Target {
  const pluginDirectory = getDataPath('herdr');
  const manifest = join(pluginDirectory, 'herdr-plugin.toml');
  return {
    path: pluginDirectory,
    nextStep: 'The plugin is linked. It starts the daemon whenever Herdr starts; for now, run: gleaner daemon start',
    isPresent: () => findHerdr() !== undefined,
    isSetUp: async () => existsSync(manifest),
    async install(root) {
      const herdr = findHerdr();
      if (!herdr) throw new GleanerError('refused', 'herdr is not on the PATH; install Herdr, then run setup again');
      const original = join(root, 'plugins/herdr');
      if (hasSameFiles(original, pluginDirectory)) return { changes: [] };
      const wasLinked = existsSync(manifest);
      const link = planCommand(herdr, ['plugin', 'link', pluginDirectory]);
      const copy: Change = {
        summary: `copy the Herdr plugin to ${pluginDirectory}`,
        apply: () => void cpSync(original, pluginDirectory, { recursive: true }),
      };
      const linkOrUndo = async () => {
        try {
          return await link.apply();
        } catch (error) {
          // The next setup treats an existing copy as linked, so delete a new copy if linking fails.
          if (!wasLinked) rmSync(pluginDirectory, { recursive: true, force: true });
          throw error;
        }
      };
      return { changes: [copy, { ...link, apply: linkOrUndo }] };
    },
    async uninstall() {
      const id = /^id\s*=\s*"(.+)"/m.exec(readText(manifest) ?? '')?.[1];
      const herdr = findHerdr();
      // `unlink` needs a running server, and `uninstall` does not.
      const unregister =
        id && herdr ? [planCommand(herdr, ['plugin', 'uninstall', id], 'Check `herdr plugin list`.')] : [];
      return [...unregister, ...planDeletion(pluginDirectory)];
    },
  };
}
