import type { Command } from 'commander';
import { formatCount, toPrintable } from '../common/text.ts';
import { findDaemon, startDaemon, stopDaemon } from '../service/client/daemon-control.ts';
import { readSettings } from '../service/config.ts';
import { resolveInstancePaths } from '../service/paths.ts';
import type { About } from '../service/protocol.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printJson, printMessage } from './output.ts';

interface Flags {
  json?: boolean;
}

function printDaemonInfo(versionInfo: About | undefined, { json }: Flags, ...lines: string[]): void {
  if (json) printJson({ running: versionInfo !== undefined, ...versionInfo, ...resolveInstancePaths() });
  else print(...lines.map(toPrintable));
}

async function runStartCommand(flags: Flags): Promise<void> {
  const { versionInfo, started } = await startDaemon(resolveInstancePaths());
  printDaemonInfo(
    versionInfo,
    flags,
    `${started ? 'Started the daemon' : 'The daemon already runs'} (pid ${versionInfo.pid}).`,
  );
}

async function runStopCommand(flags: Flags): Promise<void> {
  const versionInfo = await stopDaemon(resolveInstancePaths());
  printDaemonInfo(undefined, flags, versionInfo ? `Stopped the daemon (pid ${versionInfo.pid}).` : 'No daemon runs.');
}

async function runRestartCommand(flags: Flags): Promise<void> {
  // Validate the config first, so that an invalid one does not stop the running daemon.
  await readSettings(resolveInstancePaths());
  await stopDaemon(resolveInstancePaths());
  await runStartCommand(flags);
}

async function runStatusCommand(flags: Flags): Promise<void> {
  const paths = resolveInstancePaths();
  const versionInfo = await findDaemon(paths);
  if (!versionInfo) {
    process.exitCode = EXIT.refused;
    return printDaemonInfo(versionInfo, flags, 'No daemon runs. Start one with `gleaner daemon start`.');
  }
  const { version, pid, mode, owners, configError } = versionInfo;
  printDaemonInfo(
    versionInfo,
    flags,
    `Gleaner ${version} runs as pid ${pid}, in mode ${mode}, with ${formatCount(owners, 'live owner')}.`,
    `  config  ${configError ? `not in use: ${configError}` : paths.configFile}`,
    `  socket  ${paths.socket}`,
    `  log     ${paths.logFile}`,
  );
}

export function registerCommand(program: Command): void {
  const daemon: Command = program
    .command('daemon')
    .summary('run, start or stop the background service')
    .description('Runs the service in the foreground. It reaps each registered owner when that ends.')
    .addHelpText('after', formatExamples('gleaner daemon start'))
    .allowExcessArguments()
    .action(async (_, { args: [subcommand] }: Command) => {
      if (subcommand !== undefined)
        daemon.error(`unknown command '${subcommand}'. Expected start, stop, restart or status`);
      await (await import('../service/daemon.ts')).runDaemon(resolveInstancePaths(), printMessage);
    });
  const actions = [
    ['start', runStartCommand, 'start it in the background, and return once it answers'],
    ['stop', runStopCommand, 'stop it; its owners are taken over by the next one'],
    ['restart', runRestartCommand, 'stop it, then start it'],
    ['status', runStatusCommand, 'tell whether it runs, and where its files are'],
  ] as const;
  for (const [name, action, description] of actions) {
    daemon
      .command(name)
      .description(description)
      .allowExcessArguments(false)
      .option('--json', 'print JSON')
      .addHelpText('after', formatExamples(`gleaner daemon ${name}`))
      .action(action);
  }
}
