import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readServerProcesses } from '../../src/integrations/straw-boss.ts';
import { test } from '../support/test.mjs';

const started = 'Sat Jan  2 18:00:00 2027';
const writeTestFile = (environment, directory, name, text) =>
  writeFileSync(join(environment.createDirectory(directory), name), text);

test('readServerProcesses returns only the pid and start time of each server and the broker', async ({
  environment,
}) => {
  expect(await readServerProcesses(environment.env)).toEqual({ processes: [] });
  writeTestFile(
    environment,
    'home/.pi/agent/straw-boss',
    'server.json',
    JSON.stringify({ pid: 11, started, secret: 'hunter2' }),
  );
  writeTestFile(environment, 'home/.pi/agent/straw-boss/servers/0a', 'server.json', '\ufeff{"pid":12}\r\n');
  writeTestFile(environment, 'home/.pi/agent/straw-boss/servers', '.DS_Store', '');
  environment.createDirectory('home/.pi/agent/straw-boss/servers/empty');
  writeTestFile(environment, 'home/other/intercom', 'broker.pid', '13');
  expect(await readServerProcesses({ ...environment.env, PI_CODING_AGENT_DIR: '~/other' })).toEqual({
    processes: [{ pid: 13 }, { pid: 11, started }, { pid: 12 }],
  });
});

test('readServerProcesses reports a corrupt file without its content and still reads the others', async ({
  environment,
}) => {
  writeTestFile(environment, 'home/.pi/agent/intercom', 'broker.pid', '13\n');
  for (const text of ['{"secret":hunter2}', '{"pid":1,"secret":"hunter2', '{"pid":"hunter2"}', 'null']) {
    writeTestFile(environment, 'home/.pi/agent/straw-boss', 'server.json', text);
    const found = await readServerProcesses(environment.env);
    expect(found).toEqual({ processes: [{ pid: 13 }], unreadable: expect.stringContaining('server.json') });
    expect(found.unreadable).not.toContain('hunter2');
  }
});
