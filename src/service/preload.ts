import { getVersion, require } from '../common/package.ts';
import { getSystemInfo } from '../process/system.ts';

const { registerHooks } = process.getBuiltinModule('node:module');

/**
 * Loads every module that `command` imports lazily, because an upgrade deletes their files while it runs.
 * The build writes the list. A module that fails to load is reported where it is used.
 */
export async function preloadModules(command: 'daemon' | 'run' | 'slot'): Promise<void> {
  // Each caches a file of the package: the manifest and the addon.
  getVersion();
  getSystemInfo();
  const files: string[] = require('./lazy-imports.json')[command];
  const urls = new Set(files.map((file) => new URL(file, import.meta.url).href));
  await Promise.allSettled([...urls].map((url) => import(url)));
  // Node's resolver requires the file to exist even if its module is loaded.
  registerHooks({
    resolve(specifier, context, nextResolve) {
      const url = URL.parse(specifier, context.parentURL)?.href;
      return url && urls.has(url) ? { url, shortCircuit: true } : nextResolve(specifier, context);
    },
  });
}
