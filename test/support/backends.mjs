// Loads src/process over either backend: the native one, or the macOS one on the fake kernel in xnu/.
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { describe, vi } from 'vitest';
import { waitUntil } from './environment.mjs';
import { REPOSITORY_ROOT } from './fixtures.mjs';
import { requireCapability, test } from './test.mjs';
import { buildDarwinAddon, canRunDarwin } from './xnu/build.mjs';

const darwinAddonDirectory = await buildDarwinAddon();

/** Each function returns the directory of its addon, or skips the test. */
const BACKENDS = {
  own: () => REPOSITORY_ROOT,
  darwin(context) {
    if (!canRunDarwin) context.skip('the fake macOS kernel runs on Linux x64');
    requireCapability(context, darwinAddonDirectory, 'zig');
    return darwinAddonDirectory;
  },
};

/** The exports of src/process, reloaded over the addon in `addonDirectory`, plus `read` and `send`. */
export async function loadProcessApi(addonDirectory) {
  vi.resetModules();
  const processApi = {};
  for (const name of ['addon', 'table-cursor', 'details', 'exits', 'self', 'signal', 'system', 'table']) {
    Object.assign(processApi, await import(`../../src/process/${name}.ts`));
  }
  process.env.PROC_GLEANER_PREBUILD = addonDirectory;
  processApi.getSystemInfo();
  delete process.env.PROC_GLEANER_PREBUILD;
  processApi.read = async (kind, identity, matcher) => (await processApi.readDetails(kind, [identity], matcher))[0];
  processApi.send = async (target, signal) =>
    (await processApi.sendSignals([{ executableStamp: 0, cwdStamp: 0, ...target }], signal))[0];
  return processApi;
}

/** `test` with the fixtures `addonDirectory` and `processApi`. */
export const createBackendTest = (name) =>
  test.extend({
    addonDirectory: ({ skip }, use) => use(BACKENDS[name]({ skip })),
    processApi: async ({ addonDirectory }, use) => use(await loadProcessApi(addonDirectory)),
  });

export function describeEachBackend(suite) {
  for (const name of Object.keys(BACKENDS)) describe(`${name} backend`, () => suite(createBackendTest(name)));
}

export const readFirstLine = async (child) => (await once(createInterface(child.stdout), 'line'))[0];

/** Starts a Node process that evaluates `script` and keeps running. The value is in `child.scriptResult`. */
export async function startNode(environment, script = '0', { args = [], ...options } = {}) {
  const main = `Promise.resolve(eval(process.env.SCRIPT)).then((value) => console.log(JSON.stringify(value ?? 0)));
    setTimeout(() => {}, 120_000)`;
  const env = { ...options.env, SCRIPT: script };
  const child = environment.spawn(process.execPath, ['-e', main, '--', ...args], { ...options, env });
  child.scriptResult = JSON.parse(await readFirstLine(child));
  return child;
}

/** Resolves with the row of an exited process whose parent never calls wait(). */
export async function createZombie(environment, processApi) {
  const parent = environment.spawn('sh', ['-c', 'sleep 120 & echo $!; exec sleep 120']);
  const row = processApi.readProcess(Number(await readFirstLine(parent)));
  await waitUntil(
    async () => (await processApi.read('executable', processApi.readProcess(parent.pid))).program === 'sleep',
  );
  process.kill(row.pid, 'SIGKILL');
  await waitUntil(() => processApi.readProcess(row.pid).state === 'dead');
  return row;
}

export async function killAndWait(child) {
  child.kill('SIGKILL');
  await once(child, 'exit');
}
