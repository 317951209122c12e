// Builds the addon with the macOS back end and a fake kernel, to run on Linux. See README.md.
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { listSources } from '../../../native/sources.cjs';
import * as tool from '../../../scripts/zig.mjs';

const XNU_DIRECTORY = 'test/support/xnu';
const LINUX = ['-target', 'x86_64-linux-gnu.2.17'];
const COMMON = [...tool.LANGUAGE, ...tool.WARNINGS, '-O1', '-g0'];
const APPLE = [
  ...['-target', 'x86_64-macos.11.0', '-include', `${XNU_DIRECTORY}/prelude.h`, '-S', '-emit-llvm'],
  ...['-fno-stack-protector', '-fno-stack-check', '-D_FORTIFY_SOURCE=0', '-Wno-unused-command-line-argument'],
];
const LINUX_NAMESPACE = '-Dgleaner=linux_host';

/** Functions that are identical on both systems. Any other must be faked, or the addon will not load. */
const PORTABLE = /^(_Z|__cxa_|llvm\.|w?mem(chr|cmp|cpy|move|set)$|strn?len$|ato[lf]$|get[pu]id$|usleep$|abort$)/;
const FUNCTION = /^(?:declare|define) [^@\n]*@("[^"]+"|[\w.$]+)\(/gm;

/** Sends every C call to its fake: `stat$INODE64` becomes `xnu_stat`. */
function redirectCalls(code) {
  const names = new Set([...code.matchAll(FUNCTION)].map(([, name]) => name));
  return code.replace(/@("[^"]+"|[\w.$]+)/g, (reference, name) => {
    const symbol = name.replace(/^"(\\01_)?|(\$[A-Z0-9_]+)*"$/g, '');
    if (!names.has(name)) return reference;
    return PORTABLE.test(symbol) ? `@"${symbol}"` : `@xnu_${symbol}`;
  });
}

function listUnits() {
  const isDarwin = (file) => file.startsWith('native/darwin/');
  const isFake = (file) => file.endsWith('.cc') && !file.endsWith('linux.cc');
  const hostFiles = listSources('linux').filter((file) => !file.startsWith('native/addon/'));
  return [
    ...listSources('darwin').map((file) => ({ file, usesAppleHeaders: isDarwin(file), flags: tool.NODE_API })),
    ...[...hostFiles, `${XNU_DIRECTORY}/linux.cc`].map((file) => ({ file, flags: [LINUX_NAMESPACE] })),
    ...tool
      .listFiles(XNU_DIRECTORY)
      .filter(isFake)
      .map((file) => ({ file, usesAppleHeaders: true, flags: [LINUX_NAMESPACE] })),
  ];
}

async function compile({ file, usesAppleHeaders, flags }, object) {
  if (!usesAppleHeaders) return tool.runZig('c++', LINUX, COMMON, flags, '-c', file, '-o', object);
  const code = `${object}.ll`;
  await tool.runZig('c++', APPLE, COMMON, flags, file, '-o', code);
  writeFileSync(code, redirectCalls(readFileSync(code, 'utf8')));
  await tool.runZig('cc', LINUX, '-fPIC', '-Wno-override-module', '-c', code, '-o', object);
}

async function link(directory) {
  const buildDirectory = `${directory}-${process.pid}`;
  mkdirSync(join(buildDirectory, 'objects'), { recursive: true });
  mkdirSync(dirname(addonIn(buildDirectory)), { recursive: true });
  try {
    const objects = await tool.mapConcurrently([...listUnits().entries()], async ([index, unit]) => {
      const object = join(buildDirectory, `objects/${index}.o`);
      await compile(unit, object);
      return object;
    });
    await tool.runZig('c++', LINUX, '-shared', '-s', tool.LINUX_EXPORTS, objects, '-o', addonIn(buildDirectory));
    mkdirSync(dirname(addonIn(directory)), { recursive: true });
    renameSync(addonIn(buildDirectory), addonIn(directory));
  } finally {
    rmSync(buildDirectory, { recursive: true, force: true });
  }
}

export const addonIn = (directory) => join(directory, 'build/Release/gleaner.node');

export const canRunDarwin = process.platform === 'linux' && process.arch === 'x64';

/** The directory for PROC_GLEANER_PREBUILD. Undefined if it is not cached and cannot be built. */
export async function buildDarwinAddon() {
  const hash = tool.hashFiles([...tool.listFiles('native'), ...tool.listFiles(XNU_DIRECTORY), 'scripts/zig.mjs']);
  const directory = join(tool.root, '.cache/xnu', hash.slice(0, 16));
  if (canRunDarwin && tool.zigPath && !existsSync(addonIn(directory))) await link(directory);
  return existsSync(addonIn(directory)) ? directory : undefined;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  console.log((await buildDarwinAddon()) ?? 'needs zig, on Linux x64');
}
