// Builds the executables that the benchmark and the soak test need.
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, rmSync } from 'node:fs';
import { AGENT, HELPER, resolveRepositoryPath } from './paths.mjs';

if (process.platform !== 'linux') {
  console.error('This needs Linux. `gleaner bench` runs on macOS too.');
  process.exit(2);
}

mkdirSync(resolveRepositoryPath('.cache/bench'), { recursive: true });
execFileSync('cc', ['-O2', '-Wall', '-pthread', '-o', HELPER, resolveRepositoryPath('scripts/bench/helper.c')]);
rmSync(AGENT, { force: true });
copyFileSync('/bin/sh', AGENT);
