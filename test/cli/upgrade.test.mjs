// Long-lived processes keep working after an upgrade has deleted the files that they started from.
import { cpSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { expect } from 'vitest';
import { sendRequest, startAgent, writeConfig } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { createStdioDriver, MARKED_LEAK_COMMAND, waitForLeakPid } from '../support/run.mjs';
import { startSlotDaemon, startSlotRun } from '../support/slots.mjs';
import { test } from '../support/test.mjs';

/** Well above the delay after which `run` preloads. */
const PRELOAD_TIMEOUT_MS = 2000;

function installPackage(environment) {
  const directory = environment.createDirectory('package');
  for (const name of ['package.json', 'dist', 'build/Release/gleaner.node']) {
    cpSync(join(REPOSITORY_ROOT, name), join(directory, name), { recursive: true });
  }
  symlinkSync(join(REPOSITORY_ROOT, 'node_modules'), join(directory, 'node_modules'));
  return {
    directory,
    spawn: (...args) =>
      createStdioDriver(environment.spawn(process.execPath, [join(directory, 'dist/cli.mjs'), ...args])),
    remove: () => rmSync(directory, { recursive: true }),
  };
}

test.for(['run', 'slot run'])(
  '%s reaps with no daemon after its package is removed',
  async (command, { environment }) => {
    const installed = installPackage(environment);
    const run = installed.spawn(...command.split(' '), '--', 'sh', '-c', `${MARKED_LEAK_COMMAND}; cat; exit 7`);
    const pid = await waitForLeakPid(environment);
    await setTimeout(PRELOAD_TIMEOUT_MS);
    installed.remove();
    run.stdin.end();
    expect(await run.done).toMatchObject({ status: 7, stderr: expect.stringContaining('stopped 1 process') });
    expect(isAlive(pid)).toBe(false);
  },
);

test('slot run reaps after its package is removed while it is queued', async ({ environment }) => {
  await startSlotDaemon(environment);
  const holder = await startSlotRun(environment);
  const installed = installPackage(environment);
  const run = installed.spawn('slot', 'run', '--', 'sh', '-c', `${MARKED_LEAK_COMMAND}; exit 7`);
  await waitUntil(() => run.output.stderr.includes('waiting for a slot'), 'the request');
  await setTimeout(PRELOAD_TIMEOUT_MS);
  installed.remove();
  await holder.finish();
  expect(await run.done).toMatchObject({ status: 7, stderr: expect.stringContaining('stopped 1 process') });
  expect(isAlive(await waitForLeakPid(environment))).toBe(false);
});

test('the daemon reloads its config and reaps after its package is removed', async ({ environment }) => {
  const installed = installPackage(environment);
  const daemon = installed.spawn('daemon');
  await waitUntil(() => daemon.output.stderr.includes('runs as pid'), 'the daemon');
  installed.remove();
  const agent = await startAgent(environment);
  const pid = await agent.leak('sleep 120');
  await agent.kill();
  await waitForExit(pid);
  writeConfig(environment, { mode: 'observe' });
  await waitUntil(
    async () => (await sendRequest(environment, { cmd: 'version' })).mode === 'observe',
    'the new config',
  );
});

test('an embedded service handles requests after its package is removed', async ({ environment }) => {
  const { directory } = installPackage(environment);
  const program = `
    import { rmSync } from 'node:fs';
    const [, directory, stateDir] = process.argv;
    const { createService, holders } = await import(directory + '/dist/index.mjs');
    const service = createService({ stateDir });
    await service.start();
    rmSync(directory, { recursive: true });
    await service.status();
    await service.sweep();
    await service.guard('git worktree remove missing');
    await service.holders(stateDir);
    await holders(stateDir);
    await service.stop();`;
  const args = ['--input-type=module', '-e', program, directory, environment.createDirectory('embedded')];
  expect(await environment.run(process.execPath, args)).toMatchObject({ status: 0, stderr: '' });
});

test.for(['index.mjs', 'thread.mjs', 'pi.js'])('%s imports no other built file', (name) => {
  expect(readFileSync(join(REPOSITORY_ROOT, 'dist', name), 'utf8')).not.toMatch(/(from |import\()"\.\//);
});
