// Runs commands in slots until the test closes their stdin.
import { sendRequest, startDaemon } from './daemon.mjs';
import { waitUntil } from './environment.mjs';
import { CLI_PATH } from './fixtures.mjs';

/** Disables the load and memory limits, so that only `cap` applies. */
export const createSlotConfig = (cap, overrides) => ({
  slots: { cap, maxLoad: 1e6, minFreeMemoryMb: 0 },
  ...overrides,
});

export const startSlotDaemon = (environment, cap = 1, overrides) =>
  startDaemon(environment, createSlotConfig(cap, overrides));

export const getSlotStatus = (environment) => sendRequest(environment, { cmd: 'slot-status' });

/** Resolves once the daemon has the request. The command runs `script`, prints its pid, and exits at EOF. */
export async function startSlotRun(environment, { flags = [], script = ':', ...options } = {}) {
  const line = `${script}; echo "pid $$"; exec cat`;
  const child = environment.spawn(
    process.execPath,
    [CLI_PATH, 'slot', 'run', ...flags, '--', 'sh', '-c', line],
    options,
  );
  const readCommandPid = () => Number(/pid (\d+)\n/.exec(child.output.stdout)?.[1]);
  await waitUntil(() => readCommandPid() || child.output.stderr.includes('waiting for a slot'), 'the request');
  return {
    child,
    hasStarted: () => readCommandPid() > 0,
    waitForStart: () => waitUntil(readCommandPid, 'the start of the command'),
    finish() {
      child.stdin.end();
      return child.done;
    },
  };
}
