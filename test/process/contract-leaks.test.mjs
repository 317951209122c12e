import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { createBackendTest, describeEachBackend } from '../support/backends.mjs';
import { waitUntil } from '../support/environment.mjs';
import { getFixturePath } from '../support/fixtures.mjs';
import { requireCapability } from '../support/test.mjs';
import { addonIn } from '../support/xnu/build.mjs';

const sanitizer = execFileSync('cc', ['-print-file-name=liblsan.so'], { encoding: 'utf8' }).trim();

function runErrorPaths(environment, addonDirectory, args, env) {
  const command = [process.execPath, getFixturePath('error-paths.mjs'), addonIn(addonDirectory), ...args];
  return environment.run('sh', ['-c', 'ulimit -n 128 && exec "$@"', 'sh', ...command], { env });
}

describeEachBackend((test) => {
  test("the addon's error paths leak no descriptor and do not keep Node running", async ({
    environment,
    addonDirectory,
  }) => {
    const { status, stdout, stderr } = await runErrorPaths(environment, addonDirectory, ['10', 'starve']);
    expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
    expect(JSON.parse(stdout).leaked).toBe(0);
  });

  test("the addon's error paths leak no memory", async ({ environment, addonDirectory, skip }) => {
    requireCapability({ skip }, existsSync(sanitizer), 'LeakSanitizer');
    for (const call of ['info', 'descriptor', 'arguments', 'kqueue', 'kevent']) {
      writeFileSync(join(environment.createDirectory('xnu'), `${call}.failures`), '1');
    }
    const env = { LD_PRELOAD: sanitizer, LSAN_OPTIONS: 'fast_unwind_on_malloc=0:malloc_context_size=4:exitcode=0' };
    const { status, stderr } = await runErrorPaths(environment, addonDirectory, ['3', 'starve'], env);
    expect(status).toBe(0);
    // Node leaks its record of each external, and of the addon's thread-safe function, that is still alive at exit.
    const atExit = /#1 .* napi_create_external| in 1 object.*\n.*\n *#1 .* napi_create_threadsafe_function/;
    const leaks = stderr.split('\n\n').filter((report) => !atExit.test(report));
    expect(leaks.filter((report) => /gleaner\.node|fatal error/.test(report))).toEqual([]);
  });
});

createBackendTest('own')(
  'descriptor exhaustion never makes a live process appear gone',
  async ({ environment, addonDirectory }) => {
    const { stdout } = await runErrorPaths(environment, addonDirectory, ['0', 'starve']);
    expect(JSON.parse(stdout).faults).not.toContain('gone');
  },
);

createBackendTest('own')(
  'the addon retains at most 8 threads after a burst of reads',
  async ({ environment, addonDirectory, skip }) => {
    requireCapability({ skip }, process.platform === 'linux', 'Linux');
    const program = `const addon = require(${JSON.stringify(addonIn(addonDirectory))});
    const row = addon.readProcess(process.pid).slice(0, 2);
    const many = Float64Array.from({ length: 400 }, (_, index) => row[index % 2]);
    const probe = addon.createMatcher(['OWNER'], [], []);
    console.log(require('node:fs').readdirSync('/proc/self/task').length);
    Promise.all(Array.from({ length: 200 }, () => addon.details.environment(many, probe))).then(() => console.log('read'));
    process.stdin.resume();`;
    const child = environment.spawn(process.execPath, ['-e', program]);
    await waitUntil(() => child.output.stdout.includes('read'));
    const countAddedThreads = () =>
      readdirSync(`/proc/${child.pid}/task`).length - Number.parseInt(child.output.stdout, 10);
    await expect.poll(countAddedThreads, { timeout: 20_000 }).toBeLessThanOrEqual(8);
  },
);
