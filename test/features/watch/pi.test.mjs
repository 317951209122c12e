// Tests the watch against the real pi with this package's extension.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readLog, sendRequest, startDaemon, writeConfig } from '../../support/daemon.mjs';
import { waitUntil } from '../../support/environment.mjs';
import { createBashCall, NO_RESPONSE, requirePi, startPi } from '../../support/pi.mjs';
import { test } from '../../support/test.mjs';
import { createFastConfig, listNotices, waitForNotice, waitForSamples } from '../../support/watch.mjs';

test('a pi whose model never responds is reported silent, is not signalled and recovers on abort', async ({
  environment,
  skip,
}) => {
  requirePi({ skip });
  const createConfig = (silentMinutes) =>
    createFastConfig({ stallWatch: { sample: '200ms', silentMinutes, stuckCallMinutes: 0 } });
  // Disabled until the call starts, because a slow first request would also count as silent.
  await startDaemon(environment, createConfig(0));
  const pi = await startPi(environment, { mode: 'rpc' });
  await waitUntil(async () => (await sendRequest(environment, { cmd: 'procs-list' })).owners.length > 0);
  await pi.startTurn(createBashCall('touch began; until [ -e go ]; do sleep 0.1; done'), NO_RESPONSE);
  await waitUntil(() => existsSync(join(environment.root, 'began')));
  writeConfig(environment, createConfig(10));
  await waitUntil(() => readLog(environment, 'config-loaded').length > 0);
  await waitForSamples(environment, 13);
  expect(listNotices(environment)).toEqual([]);

  await environment.run('touch', ['go']);
  const { signals, text } = await waitForNotice(environment, pi.pid);
  const { sessionId } = (await pi.command({ type: 'get_state' })).data;
  expect([signals, pi.model.requests]).toEqual([['silent'], 2]);
  expect(text).toContain(`session "${sessionId}"`);
  await pi.command({ type: 'abort' });
  await waitForNotice(environment, pi.pid, 'recovered');
  expect(await pi.quit()).toMatchObject({ status: 0, signal: null });
});
