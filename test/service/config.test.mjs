import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Ajv from 'ajv';
import { expect } from 'vitest';
import { readConfig } from '../../src/service/config.ts';
import { parseConfig } from '../../src/service/config-schema.ts';
import { resolveInstancePaths } from '../../src/service/paths.ts';
import { readLog, sendRequest, startAgent, startDaemon, writeConfig } from '../support/daemon.mjs';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { test } from '../support/test.mjs';

const published = readFileSync(join(REPOSITORY_ROOT, 'config.schema.json'), 'utf8');

function writeAndReadConfig(environment, content) {
  writeFileSync(join(environment.home, 'config.json'), content);
  return readConfig(resolveInstancePaths());
}

test('config.schema.json is up to date (npm run schema)', () => {
  const script = join(REPOSITORY_ROOT, 'scripts/config-schema.mjs');
  expect(execFileSync(process.execPath, [script, '--print'], { encoding: 'utf8' })).toBe(published);
});

test('config.schema.json and parseConfig accept the same values for every key', () => {
  const schema = JSON.parse(published);
  const matchesSchema = new Ajv().compile(schema);
  const values = [
    null,
    true,
    1,
    -1,
    1.5,
    '1',
    '2s',
    '1m30s',
    '1,5h',
    '-5s',
    'soon',
    '',
    '/x',
    'reap',
    'worker',
    'disabled',
    [],
    ['/x'],
    [1],
    {},
    { unknown: 1 },
  ];
  const generateConfigs = ({ properties = {} }) =>
    Object.entries(properties).flatMap(([key, childSchema]) =>
      [...values, ...generateConfigs(childSchema)].map((value) => ({ [key]: value })),
    );
  const isAccepted = (config) => {
    try {
      return Boolean(parseConfig(config, 'test'));
    } catch {
      return false;
    }
  };
  const configs = [...values, ...generateConfigs(schema)];
  expect(configs.filter((config) => matchesSchema(config) !== isAccepted(config))).toEqual([]);
  expect(configs.filter(isAccepted).length).toBeGreaterThan(100);
});

test.for(
  [
    ['{"grase": "1s"}', 'grase: unknown key'],
    ['{"protect": {"program": []}}', 'protect.program: unknown key'],
    ['{"grace": "1,5h"}', 'grace: expected a duration such as'],
    ['{"tick": 0}', 'tick: expected a duration from 10ms to 1h'],
    ['{"mode": "dry"}', 'mode: '],
    ['{"protect": {"patterns": ["ok", "("]}}', 'protect.patterns.1: '],
    ['{"protect": {"patterns": [""]}}', 'would match every process'],
    ['{\n  "mode": "reap"\n  "grace": 1\n}', 'line 3, column 3'],
    ['{\n  /* unclosed\n}', 'line 2, column 3'],
    ['null', 'expected a JSON object'],
    [Buffer.from('\ufeff{}', 'utf16le'), 'save it as UTF-8'],
    [' '.repeat(2 ** 20 + 1), 'is larger than'],
  ].map(([content, expectedMessage]) => [expectedMessage, content]),
)('readConfig reports an invalid config: %s', async ([expectedMessage, content], { environment }) => {
  const error = await writeAndReadConfig(environment, content).catch((thrown) => thrown);
  expect(error).toMatchObject({ kind: 'usage', message: expect.stringContaining(expectedMessage) });
  expect(error.message).toContain(join(environment.home, 'config.json'));
});

test.for([
  '{"grace": "3s", "protect": {"programs": ["a//b",],},}',
  '\ufeff// header\r\n{\r\n  "grace": /* short */ "3s", // why\r\n  "protect": {"programs": ["a//b"]}\r\n}\r\n',
])('readConfig accepts comments and trailing commas: %j', async (content, { environment }) => {
  expect(await writeAndReadConfig(environment, content)).toMatchObject({
    grace: 3000,
    protect: { programs: ['a//b'] },
  });
  expect((await environment.runGleaner(['run', '--', 'true'])).status).toBe(0);
});

test('a config file with only comments yields the defaults', async ({ environment }) => {
  expect(await writeAndReadConfig(environment, '// {"mode": "observe"}\n')).toMatchObject({ mode: 'reap' });
});

test('readConfig rejects a config path that is a directory', async ({ environment }) => {
  mkdirSync(join(environment.home, 'config.json'));
  await expect(readConfig(resolveInstancePaths())).rejects.toMatchObject({
    kind: 'usage',
    message: expect.stringContaining('EISDIR'),
  });
});

test('readConfig accepts a BOM, CRLF and a blank file, and environment variables override the file', async ({
  environment,
}) => {
  expect(await writeAndReadConfig(environment, '\r\n')).toMatchObject({ mode: 'reap', tick: 1000, grace: 10_000 });
  process.env.GLEANER_TICK = '2';
  const config = await writeAndReadConfig(environment, '\ufeff{\r\n\r\n"grace": "1m30s", "tick": "5s"}\r\n');
  expect(config).toMatchObject({ grace: 90_000, tick: 2000 });
  process.env.GLEANER_TICK = 'often';
  await expect(writeAndReadConfig(environment, '{}')).rejects.toThrow(/^GLEANER_TICK: /);
});

test('the daemon reloads its config and keeps the last valid one', async ({ environment }) => {
  await startDaemon(environment, { mode: 'observe' });
  const agent = await startAgent(environment);
  const leak = await agent.leak('tail -f /dev/null');
  await agent.kill();
  await waitUntil(() => readLog(environment, 'procs-observed').length > 0);

  writeConfig(environment, { mode: 'reap', grace: 'soon' });
  expect((await waitUntil(() => readLog(environment, 'config-rejected')[0])).why).toMatch(/grace: expected/);
  expect((await environment.runGleaner(['daemon', 'status'])).stdout).toMatch(
    /in mode observe[\s\S]*not in use: .*grace/,
  );
  expect(await environment.runGleaner(['daemon', 'restart'])).toMatchObject({ status: 2, stdout: '' });
  expect(isAlive(leak)).toBe(true);

  rmSync(join(environment.home, 'config.json'));
  await waitForExit(leak);
  expect(await sendRequest(environment, { cmd: 'version' })).not.toHaveProperty('configError');
});
