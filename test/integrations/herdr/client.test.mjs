import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Ajv from 'ajv/dist/2020.js';
import { expect } from 'vitest';
import * as client from '../../../src/integrations/herdr/client.ts';
import { subscribe } from '../../../src/integrations/herdr/events.ts';
import { readPanes } from '../../../src/integrations/herdr/panes.ts';
import { waitUntil } from '../../support/environment.mjs';
import { FakeHerdr, SECRET } from '../../support/fake-herdr.mjs';
import { test } from '../../support/test.mjs';

test('getServerPath resolves the socket path as the herdr CLI does', () => {
  const env = { HOME: '/h', HERDR_SESSION: 'b' };
  expect(client.getServerPath({ HOME: '/h' })).toBe('/h/.config/herdr/herdr.sock');
  expect(client.getServerPath({ ...env, XDG_CONFIG_HOME: '/x' })).toBe('/x/herdr/sessions/b/herdr.sock');
  expect(client.getServerPath({ ...env, HERDR_SOCKET_PATH: '/s' })).toBe('/s');
  expect(client.getServerPath({ ...env, HERDR_SOCKET_PATH: '/s' }, 'default')).toBe('/h/.config/herdr/herdr.sock');
});

test('readPanes reads each Herdr server once and resolves symlinks', async ({ environment }) => {
  const socket = join(environment.root, 'own.sock');
  const servers = await Promise.all(
    [{ socket }, {}, { session: 'b' }].map((serverOptions) => FakeHerdr.start(environment, serverOptions)),
  );
  const checkout = environment.createWorktree('wt');
  const link = join(environment.root, 'link');
  symlinkSync(checkout, link);
  const panes = servers.map((herdr) => herdr.openPane(herdr.openWorkspace({ checkout: link })));
  panes[2].foreground = [{ pid: 4242, name: 'pi' }];

  const found = await readPanes({ ...environment.env, HERDR_SOCKET_PATH: socket });
  expect(found.unreadable).toBeUndefined();
  expect(found.panes).toMatchObject(
    panes.map(({ shellPid, info }, index) => ({
      ...{ server: servers[index].socket, paneId: 'w1:p1', terminalId: info.terminal_id, cwd: checkout, checkout },
      ...{ shellPid, foregroundPids: [index === 2 ? 4242 : shellPid] },
    })),
  );

  const alias = join(environment.root, 'alias.sock');
  symlinkSync(servers[1].socket, alias);
  expect(await client.findServers({ ...environment.env, HERDR_SOCKET_PATH: alias })).toEqual([
    alias,
    servers[2].socket,
  ]);
});

test('a missing socket, a regular file and a stale socket all mean that Herdr is absent', async ({ environment }) => {
  expect(await readPanes(environment.env)).toEqual({ panes: [] });
  const [file, stale] = [join(environment.root, 'file'), join(environment.root, 'stale.sock')];
  writeFileSync(file, '');
  const crash = `require('net').createServer().listen(process.argv[1], () => process.kill(process.pid, 'SIGKILL'))`;
  await environment.run(process.execPath, ['-e', crash, stale]);
  expect(existsSync(stale)).toBe(true);
  for (const path of [file, stale, join(file, 'below'), join(environment.root, 'none')]) {
    expect(await client.readSnapshot(path)).toEqual({ state: 'absent' });
    expect(await readPanes({ ...environment.env, HERDR_SOCKET_PATH: path })).toEqual({ panes: [] });
  }
});

test('readPanes reports an unresponsive server and still reads the others', async ({ environment }) => {
  const [isUnresponsive, healthy] = [
    await FakeHerdr.start(environment),
    await FakeHerdr.start(environment, { session: 'b' }),
  ];
  isUnresponsive.isUnresponsive = true;
  healthy.openPane();
  const { panes, unreadable } = await readPanes(environment.env, 1000);
  expect(unreadable).toBe(`Herdr at ${isUnresponsive.socket} did not answer in time`);
  expect(panes).toMatchObject([{ server: healthy.socket }]);
});

test('readPanes reports a malformed reply as unreadable and never returns command lines', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const pane = herdr.openPane();
  expect(JSON.stringify(await client.readProcessInfo(herdr.socket, pane.id))).not.toContain(SECRET);
  const wrongType = { result: { process_info: { shell_pid: SECRET } } };
  const error = { error: { code: 'server_unavailable', message: SECRET } };
  const lines = [wrongType, error, null, [], {}, { result: {} }].map((reply) => `${JSON.stringify(reply)}\n`);
  for (const line of [...lines, '', `{"argv":["${SECRET}"`, `${SECRET}\n`, 'x'.repeat(17 * 2 ** 20)]) {
    herdr.overrides['pane.process_info'] = () => line;
    const found = await readPanes(environment.env);
    expect(found).toMatchObject({ panes: [{ paneId: pane.id }], unreadable: expect.stringContaining(herdr.socket) });
    expect(JSON.stringify(found)).not.toContain(SECRET);
  }
});

test('readPanes accepts nulls and unknown fields and omits a pane that has just closed', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const { info } = herdr.openPane();
  const panes = [
    { ...info, cwd: null, tokens: null, later: 1 },
    { ...info, pane_id: 'w1:p9' },
  ];
  herdr.overrides['session.snapshot'] = () => ({ snapshot: { protocol: 22, workspaces: [], panes } });
  const found = await readPanes(environment.env);
  expect(found.unreadable).toBeUndefined();
  expect(found.panes).toMatchObject([{ paneId: info.pane_id, cwd: undefined }]);
});

test('a Herdr subscription reports events and reconnects after a restart', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  let changes = 0;
  const stop = subscribe(herdr.socket, () => changes++);
  environment.onClose(stop);
  await waitUntil(() => changes === 1);
  herdr.openWorkspace();
  await waitUntil(() => changes === 2);
  await herdr.restart();
  await waitUntil(() => changes === 3);
  stop();
  await waitUntil(() => herdr.subscribers === 0);
});

test('a Herdr subscription backs off when it is repeatedly disconnected', async ({ environment }) => {
  const herdr = await FakeHerdr.start(environment);
  const times = [];
  herdr.overrides['events.subscribe'] = () => times.push(performance.now()) && { type: 'subscription_started' };
  environment.onClose(subscribe(herdr.socket, () => {}));
  await waitUntil(() => times.length === 4);
  expect(times[3] - times[2]).toBeGreaterThan(350);
});

const schemaFile = process.env.HERDR_API_SCHEMA ?? '';

// HERDR_API_SCHEMA is the path of a file with the output of `herdr api schema --json`.
test.skipIf(!existsSync(schemaFile))(
  "the Herdr client and the fake server conform to Herdr's schema",
  async ({ environment }) => {
    const herdr = await FakeHerdr.start(environment);
    environment.onClose(subscribe(herdr.socket, () => {}));
    await waitUntil(() => herdr.subscribers === 1);
    const workspace = herdr.openWorkspace({ checkout: environment.createWorktree('wt', 'topic'), branch: 'topic' });
    const [moved, closed, exited] = [1, 2, 3].map(() => herdr.openPane(workspace, { agent: 'pi' }));
    herdr.movePane(moved, herdr.openWorkspace());
    await herdr.closePane(closed);
    exited.type('exit');
    await exited.shell.done;
    expect((await client.readProcessInfo(herdr.socket, closed.id)).code).toBe('pane_not_found');
    const replies = [
      await client.readSnapshot(herdr.socket),
      await client.readProcessInfo(herdr.socket, moved.aliases[0]),
      await client.listWorkspaces(herdr.socket),
      await client.showNotification(herdr.socket, 'title', 'body'),
      await client.removeWorktree(herdr.socket, workspace.id),
    ];
    expect(replies.filter(({ state }) => state !== 'answered')).toEqual([]);

    const ajv = new Ajv({ strict: false, validateFormats: false });
    ajv.addSchema(JSON.parse(readFileSync(schemaFile, 'utf8')), 'herdr');
    expect(new Set(herdr.traffic.map(({ kind }) => kind)).size).toBe(4);
    expect(herdr.traffic.filter(({ kind, message }) => !ajv.validate(`herdr#/schemas/${kind}`, message))).toEqual([]);
    expect(ajv.validate('herdr#/schemas/request', { id: 1, method: 'session.snapshot' })).toBe(false);
  },
);
