import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createManifest, MANIFEST_PATH, NATIVE_PREBUILD, PREBUILDS } from './prebuilds-list.mjs';
import { root } from './zig.mjs';

/** Populated by .ci/arm64-node.sh. */
const ARM64_ROOT = join(root, '.cache/arm64');
const MUSL_LOADER = '/lib/ld-musl-x86_64.so.1';

const readOutput = (command, ...args) => execFileSync(command, args, { cwd: root, encoding: 'utf8', timeout: 120_000 });
const listCaptures = (text, pattern) => [...text.matchAll(pattern)].map(([, capture]) => capture);

/** The linker accepts any undefined symbol, because Node-API symbols are resolved at load time. */
function assertOnlyNodeApi(undefinedSymbols) {
  const unresolvedSymbols = undefinedSymbols.filter((name) => !/^_?(napi|node_api)_/.test(name));
  assert.ok(undefinedSymbols.length > 0, 'found no undefined symbols');
  assert.equal(unresolvedSymbols.length, 0, `undefined symbols outside Node-API: ${unresolvedSymbols.join(', ')}`);
}

function checkMachO({ file, arch }) {
  const runObjdump = (...options) => readOutput('llvm-objdump', '--macho', ...options, file);
  assertOnlyNodeApi(listCaptures(runObjdump('--bind', '--lazy-bind'), /flat-namespace\s+(\S+)/g));
  assert.deepEqual(listCaptures(runObjdump('--dylibs-used'), /^\t(\/\S+)/gm), ['/usr/lib/libSystem.B.dylib']);
  assert.doesNotMatch(
    runObjdump('--bind', '--lazy-bind'),
    /_proc_signal_with_audittoken/,
    'would not load before macOS 14.2',
  );
  assert.match(runObjdump('--exports-trie'), /_napi_register_module_v1/);
  if (arch === 'arm64') assert.match(runObjdump('--private-headers'), /LC_CODE_SIGNATURE/);
  return 'imports checked';
}

function checkElf(prebuild) {
  const { file, arch, libc } = prebuild;
  const exported = listCaptures(readOutput('llvm-nm', '--dynamic', '--defined-only', file), / (\S+)$/gm);
  assert.deepEqual(exported, ['napi_register_module_v1', 'node_api_module_get_api_version_v1']);
  if (libc === 'musl') {
    if (arch !== 'x64') return 'exports checked';
    if (!isAvailable(MUSL_LOADER)) return 'exports checked';
    const { stderr } = spawnSync(MUSL_LOADER, ['--list', file], { cwd: root, encoding: 'utf8' });
    assertOnlyNodeApi(listCaptures(stderr, /: (\S+): symbol not found/g));
    return 'imports checked';
  }
  assertOnlyNodeApi(listCaptures(readOutput('llvm-nm', '--dynamic', file), / U ([^@\s]+)$/gm));
  const arm64Node = join(ARM64_ROOT, 'usr/bin/node');
  if (prebuild === NATIVE_PREBUILD || arch !== 'arm64' || !isAvailable(arm64Node)) return 'imports checked';
  readOutput('qemu-aarch64-static', '-L', ARM64_ROOT, arm64Node, 'scripts/smoke.mjs', file);
  return 'imports checked, ran under qemu';
}

function isAvailable(path) {
  assert.ok(existsSync(path) || !process.env.CI, `CI must provide ${path}`);
  return existsSync(path);
}

export function checkPrebuilds() {
  const isComplete = [MANIFEST_PATH, ...PREBUILDS.map(({ file }) => join(root, file))].every(existsSync);
  const isFresh = isComplete && readFileSync(MANIFEST_PATH, 'utf8') === createManifest();
  assert.ok(isFresh, 'prebuilds/ was not built from the current native/. Run: npm run prebuilds');
  for (const prebuild of PREBUILDS) {
    process.stdout.write(`${prebuild.file}: `);
    const checked = (prebuild.platform === 'darwin' ? checkMachO : checkElf)(prebuild);
    if (prebuild === NATIVE_PREBUILD) readOutput(process.execPath, 'scripts/smoke.mjs', prebuild.file);
    console.log(prebuild === NATIVE_PREBUILD ? `${checked}, ran here` : checked);
  }
}
