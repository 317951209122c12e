import { spawnSync } from 'node:child_process';
import { test as base } from 'vitest';
import { TestEnvironment } from './environment.mjs';

/** vitest's `test` with an `environment` fixture. During the test, `process.env` equals `environment.env`. */
export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's dependencies from this pattern
  environment: async ({}, use) => {
    const environment = new TestEnvironment();
    const originalEnv = { ...process.env };
    const replaceEnvironment = (env) => {
      for (const key of Object.keys(process.env)) delete process.env[key];
      Object.assign(process.env, env);
    };
    replaceEnvironment(environment.env);
    await use(environment);
    // Restore `process.env` last, so that SB_TEST_ROOT still guards any reap in progress.
    await environment.close().finally(() => replaceEnvironment(originalEnv));
  },
});

export const linuxTest = test.runIf(process.platform === 'linux');

const isCi = Boolean(process.env.CI) && process.platform === 'linux';

/** If `available` is false, skips the test. In CI, where everything is installed, fails it instead. */
export function requireCapability(context, available, description) {
  if (available) return;
  if (isCi) throw new Error(`CI must provide ${description}`);
  context.skip(`needs ${description}`);
}

export const commandSucceeds = (command, ...args) => spawnSync(command, args, { stdio: 'ignore' }).status === 0;
