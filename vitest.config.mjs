import { tmpdir } from 'node:os';
import { join } from 'node:path';

export default {
  // Outside the checkout, so that a user who cannot write there can run the tests.
  cacheDir: join(tmpdir(), `gleaner-vitest-${process.getuid()}`),
  test: {
    include: ['test/**/*.test.{mjs,ts}'],
    globalSetup: ['test/support/setup.mjs'],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    maxWorkers: 2,
  },
};
