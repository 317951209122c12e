import { join } from 'node:path';
import { hashFiles, listFiles, root } from './zig.mjs';

/** File names follow node-gyp-build's lookup convention. */
export const PREBUILDS = Object.entries({ x64: 'x86_64', arm64: 'aarch64' }).flatMap(([arch, cpu]) =>
  [
    { platform: 'linux', libc: 'glibc', target: `${cpu}-linux-gnu.2.17` },
    { platform: 'linux', libc: 'musl', target: `${cpu}-linux-musl` },
    { platform: 'darwin', target: `${cpu}-macos.11.0` },
  ].map((system) => {
    const name = ['gleaner', system.libc, 'node'].filter(Boolean).join('.');
    return { ...system, arch, file: `prebuilds/${system.platform}-${arch}/${name}` };
  }),
);

export const NATIVE_PREBUILD = PREBUILDS.find(
  ({ platform, arch }) => platform === process.platform && arch === process.arch,
);

export const MANIFEST_PATH = join(root, 'prebuilds/manifest.json');

/** Returns JSON with the hashes of the sources and of each binary. */
export function createManifest() {
  const hashes = PREBUILDS.map(({ file }) => [file, hashFiles([file])]);
  return `${JSON.stringify({ native: hashFiles(listFiles('native')), ...Object.fromEntries(hashes) }, null, 2)}\n`;
}
