// Runs the service as a separate process.
import { setFlagsFromString } from 'node:v8';
import { getErrorMessage } from '../common/errors.ts';
import { getVersion } from '../common/package.ts';
import type { InstancePaths } from './paths.ts';
import { preloadModules } from './preload.ts';
import { Runtime } from './runtime.ts';

/** Runs until a signal or a client stops it, and then exits. */
export async function runDaemon(paths: InstancePaths, printMessage: (message: string) => void): Promise<never> {
  // Other reapers recognise the daemon by this title.
  process.title = 'gleaner-daemon';
  // Otherwise V8 grows the young generation to 48 MB under load, and never shrinks it.
  setFlagsFromString('--semi-space-growth-factor=1');
  // Otherwise V8 lets the heap grow to four times the live size before it collects.
  setFlagsFromString('--heap-growing-percent=30');
  // Leave the cwd, which may be a worktree. GLEANER_HOME is made absolute first.
  if (process.env.GLEANER_HOME) process.env.GLEANER_HOME = paths.stateDir;
  process.chdir('/');

  const { promise: stopped, resolve: onShutdown } = Promise.withResolvers<void>();
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(signal, onShutdown);
  // By default, SIGUSR1 opens Node's inspector on a port that any user can reach.
  process.on('SIGUSR1', () => {});

  const runtime = new Runtime({
    paths,
    listens: true,
    onShutdown,
    // Exit without `runtime.stop()`, which would overwrite the files of a successor.
    onStateDirectoryRemoved() {
      printMessage(`${paths.stateDir} was removed, so the daemon ends`);
      process.exit(1);
    },
    onContextCreated: ({ events }) => events.on('notice', ({ title, text }) => printMessage(`${title}: ${text}`)),
  });
  await preloadModules('daemon');
  const { log } = await runtime.start();
  // Log instead of crashing, which would leave every owner unsupervised.
  process.on('unhandledRejection', (error) => log.error({ error: getErrorMessage(error) }, 'service-error'));
  printMessage(`daemon ${getVersion()} runs as pid ${process.pid}; its log is ${paths.logFile}`);
  await stopped;
  log.info({}, 'service-stopped');
  await runtime.stop();
  process.exit(0);
}
