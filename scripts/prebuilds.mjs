// Builds the addon for every supported platform. With --check, verifies the existing prebuilds instead.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { parseArgs } from 'node:util';
import { listSources } from '../native/sources.cjs';
import { getLocalHeadersEnv } from './node-headers.mjs';
import { checkPrebuilds } from './prebuilds-check.mjs';
import { createManifest, MANIFEST_PATH, NATIVE_PREBUILD, PREBUILDS } from './prebuilds-list.mjs';
import { LANGUAGE, LINUX_EXPORTS, NODE_API, root, runZig, WARNINGS, zigPath } from './zig.mjs';

const LINKER_FLAGS = {
  linux: [LINUX_EXPORTS],
  // Do not modify the file after linking: that would invalidate the code signature that arm64 requires.
  darwin: ['-Wl,-undefined,dynamic_lookup,-dead_strip,-headerpad_max_install_names,-install_name,gleaner.node'],
};

function crossBuild({ platform, target, file }) {
  const flags = [
    '-target',
    target,
    '-O2',
    '-s',
    '-shared',
    ...LANGUAGE,
    ...WARNINGS,
    ...NODE_API,
    ...LINKER_FLAGS[platform],
  ];
  return runZig('c++', flags, listSources(platform), '-o', file);
}

/** Builds from binding.gyp with zig as the compiler, so that the addon needs only an old glibc and no libstdc++. */
function buildWithPrebuildify({ target, file }) {
  const stagingDirectory = mkdtempSync(join(tmpdir(), 'gleaner-prebuild-'));
  for (const name of ['native', 'binding.gyp', 'package.json']) {
    cpSync(join(root, name), join(stagingDirectory, name), { recursive: true });
  }
  symlinkSync(join(root, 'node_modules'), join(stagingDirectory, 'node_modules'));
  const env = {
    ...process.env,
    ...getLocalHeadersEnv(),
    CXX: `${zigPath} c++ -target ${target}`,
    LDFLAGS: `-s ${LINUX_EXPORTS}`,
  };
  const getToolPath = (name) => join(root, 'node_modules/.bin', name);
  const args = ['--napi', '--tag-libc', '--name', 'gleaner', '--quiet', '--node-gyp', getToolPath('node-gyp')];
  try {
    execFileSync(getToolPath('prebuildify'), [...args, '--target', process.versions.node], {
      cwd: stagingDirectory,
      env,
      stdio: 'pipe',
    });
    cpSync(join(stagingDirectory, file), join(root, file));
  } finally {
    rmSync(stagingDirectory, { recursive: true });
  }
}

async function buildPrebuilds(prebuilds) {
  if (!zigPath) throw new Error('zig 0.15 is not on PATH. conda-forge has it: micromamba install zig=0.15.2');
  for (const prebuild of prebuilds) {
    mkdirSync(dirname(join(root, prebuild.file)), { recursive: true });
    await (prebuild === NATIVE_PREBUILD && prebuild.platform === 'linux' ? buildWithPrebuildify : crossBuild)(prebuild);
    console.log(prebuild.file);
  }
}

const { values } = parseArgs({ options: { check: { type: 'boolean' } } });
try {
  if (values.check) {
    checkPrebuilds();
  } else {
    await buildPrebuilds(PREBUILDS);
    writeFileSync(MANIFEST_PATH, createManifest());
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
