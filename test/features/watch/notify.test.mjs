import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readLog, startAgent } from '../../support/daemon.mjs';
import { waitForExit, waitUntil } from '../../support/environment.mjs';
import { FakeHerdr } from '../../support/fake-herdr.mjs';
import { FakeIntercom } from '../../support/fake-intercom.mjs';
import { REPOSITORY_ROOT } from '../../support/fixtures.mjs';
import { piLine as pi } from '../../support/session-lines.mjs';
import { test } from '../../support/test.mjs';
import { createFastConfig, startWatch, waitForNotice, writeSessionFile } from '../../support/watch.mjs';

const startStalledAgent = (environment) =>
  startAgent(environment, { sessionFile: writeSessionFile(environment, pi.prompt()) });
const waitForFirstLine = (path) => waitUntil(() => existsSync(path) && /^.*\n/.exec(readFileSync(path, 'utf8'))?.[0]);

test('notify.command receives the notice as JSON and runs without a shell', async ({ environment }) => {
  const path = join(environment.root, '$(out) *;');
  await startWatch(environment, { notify: { command: ['tee', path] } });
  const notice = await waitForNotice(environment, (await startStalledAgent(environment)).pid);
  const { messageId, title, text, pid } = notice;
  expect(JSON.parse(await waitForFirstLine(path))).toMatchObject({
    kind: 'stall',
    messageId,
    title,
    text,
    pid,
    signals: ['silent'],
  });
});

test.for([
  [['false'], 'ended with status 1'],
  [['/no/such/program'], 'cannot be run (ENOENT)'],
  [['true', 'a\0b'], 'cannot be run (ERR_INVALID_ARG_VALUE)'],
])(
  'a failure of notify.command %j is logged and does not block the next notice',
  async ([command, problem], { environment }) => {
    await startWatch(environment, { notify: { command } });
    await startStalledAgent(environment);
    expect((await waitUntil(() => readLog(environment, 'stall-error')[0])).error).toBe(`notify.command ${problem}`);
    await waitForNotice(environment, (await startStalledAgent(environment)).pid);
  },
);

test.for(['its deadline', 'the stop'])(
  'a hanging notify.command is killed with its children at %s',
  async (when, { environment }) => {
    const path = join(environment.root, 'pids');
    const command = ['sh', '-c', `cd "$1"; trap '' TERM; sleep 100 & echo $$ $! >>pids; wait`, 'sh', environment.root];
    const service = await startWatch(environment, { notify: { command, timeout: when === 'the stop' ? '1h' : '1s' } });
    await startStalledAgent(environment);
    const pids = (await waitForFirstLine(path)).split(' ').map(Number);
    await waitForNotice(environment, (await startStalledAgent(environment)).pid);
    if (when === 'the stop') await service.stop();
    await waitForExit(...pids);
    expect((await waitUntil(() => readLog(environment, 'stall-error')[0])).error).toContain('was killed');
  },
);

test('a store-damaged notice goes to notify.command, Herdr and the head tower', async ({ environment }) => {
  const [herdr, broker] = [await FakeHerdr.start(environment), await FakeIntercom.start(environment)];
  herdr.openWorkspace({ id: 'wH', tokens: { sb_head: '1' } });
  broker.addSession({ id: 'sb-tower-wh' });
  writeFileSync(join(environment.createDirectory('gleaner/procs'), 'owners.json'), '{');
  const path = join(environment.root, 'out');
  await startWatch(environment, { notify: { command: ['tee', path] } });
  const { kind, title, text } = JSON.parse(await waitForFirstLine(path));
  await waitUntil(() => broker.messages.length > 0 && herdr.notifications.length > 0);
  expect([kind, herdr.notifications[0].title]).toEqual(['store-damaged', title]);
  expect(broker.messages).toEqual([{ to: 'sb-tower-wh', text }]);
});

test('an embedder exits after stop() even if the sink, notify.command and the broker hang', async ({ environment }) => {
  const broker = await FakeIntercom.start(environment);
  const config = createFastConfig({ notify: { command: ['sleep', '100'], timeout: '1h' } });
  const host = environment.spawn(process.execPath, [
    '--input-type=module',
    '--eval',
    `import { createService } from ${JSON.stringify(join(REPOSITORY_ROOT, 'dist/index.mjs'))};
     const sink = () => new Promise(() => console.log('offered'));
     const service = createService({ stateDir: process.env.GLEANER_HOME, config: ${JSON.stringify(config)}, sink });
     await service.start();
     console.log('started');
     process.stdin.resume().on('end', () => service.stop());`,
  ]);
  await waitUntil(() => host.output.stdout.includes('started'));
  await startStalledAgent(environment);
  await waitUntil(() => host.output.stdout.includes('offered'));
  await new Promise((resolve) => (broker.requestOverride = resolve));
  host.stdin.end();
  expect(await host.done).toMatchObject({ status: 0, stderr: '' });
});
