// Embeds the built library in the test's process or in a child process.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect } from 'vitest';
import { createService } from '../../dist/index.mjs';
import { REPOSITORY_ROOT } from './fixtures.mjs';

export const LIBRARY_SPECIFIER = JSON.stringify(pathToFileURL(join(REPOSITORY_ROOT, 'dist/index.mjs')));

export async function startEmbeddedService(environment, options) {
  const service = createService({ stateDir: environment.createDirectory('embedded'), ...options });
  environment.onClose(() => service.stop());
  await service.start();
  const sh = (line, overrides) =>
    service.spawn('sh', ['-c', line], { cwd: environment.root, stdio: 'ignore', ...overrides });
  return Object.assign(service, { sh });
}

/** Runs `source` in a child process, which must exit by itself, and parses its output as JSON. */
export async function runEmbedder(environment, source, prelude = '') {
  const program = `${prelude}; const gleaner = await import(${LIBRARY_SPECIFIER}); const printResult = (value) => console.log(JSON.stringify(value)); ${source}`;
  const { status, stdout, stderr } = await environment.run(process.execPath, ['--input-type=module', '-e', program]);
  expect(status, stderr).toBe(0);
  return { result: JSON.parse(stdout), stderr };
}
