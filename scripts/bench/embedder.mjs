// Embeds the service and reports the longest event loop block of each phase to the parent process.
import { on, once } from 'node:events';
import { openSync, readSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createService } from 'proc-gleaner';

const service = createService({ stateDir: process.argv[2], config: { tick: '250ms' } });

const wakeSignal = once(process, 'SIGUSR2');

const PHASES = {
  wait: () => wakeSignal,
  start: () => service.start(),
  async register({ hellos }) {
    for (const hello of hellos) {
      const reply = await service.handle(hello);
      if (!reply.ok) throw new Error(reply.error);
    }
  },
  restart: () => service.stop().then(() => service.start()),
  ticks: ({ ms }) => sleep(ms),
  async reap({ id }) {
    for await (const [report] of on(service, 'reaped', { signal: AbortSignal.timeout(120_000) }))
      if (report.owner === id) return report.targets;
  },
  stop: () => service.stop(),
};

const schedstat = openSync('/proc/thread-self/schedstat');
const bytes = Buffer.alloc(32);

function readClocks() {
  // Forces the kernel to update this thread's CPU time in `schedstat`.
  process.cpuUsage();
  const cpuMs = Number.parseInt(bytes.toString('latin1', 0, readSync(schedstat, bytes, 0, 32, 0)), 10) / 1e6;
  return { wallMs: performance.eventLoopUtilization().active, cpuMs };
}

/** Returns the maximum event loop activity between two 1 ms timer callbacks during `work`, as wall and thread CPU time. */
async function measureLongestBlock(work) {
  const longest = { wallMs: 0, cpuMs: 0 };
  let previous = readClocks();
  const timer = setInterval(() => {
    const current = readClocks();
    for (const clock of ['wallMs', 'cpuMs'])
      longest[clock] = Math.max(longest[clock], current[clock] - previous[clock]);
    previous = current;
  }, 1);
  const result = await work();
  await sleep(30);
  clearInterval(timer);
  return { ...longest, result };
}

process.on('disconnect', () => process.exit());
process.on('message', async (message) => process.send(await measureLongestBlock(() => PHASES[message.name](message))));
process.send(await measureLongestBlock(() => {}));
