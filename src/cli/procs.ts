import type { Command } from 'commander';
import { formatColumns } from '../common/text.ts';
import { formatDuration } from '../common/units.ts';
import type { OwnerInfo } from '../owners/metadata.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import type { EngineHandle } from '../service/in-process-engine.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printJson, printMessage } from './output.ts';

const formatOwnerRow = (owner: OwnerInfo): string[] => [
  owner.id,
  owner.role,
  String(owner.pid),
  `${formatDuration(Math.max(1000, Date.now() - Date.parse(owner.startedAt)))} ago`,
  owner.live ? 'live' : `ended: ${owner.endedReason}`,
  String(owner.snapshot),
  owner.pane ?? '-',
  owner.roots[0] ?? '-',
];

async function runProcsCommand({ json }: { json?: boolean }): Promise<void> {
  // Stays undefined if the daemon executes the command.
  let handle: EngineHandle | undefined;
  const listing = await executeCommand('procs-list', {}, { onEngineOpened: (opened) => (handle = opened) });
  if (handle?.storeCorruption) {
    process.exitCode = EXIT.unknown;
    printMessage((await import('../owners/store-reader.ts')).formatCorruptionError(handle.storeCorruption));
  } else if (handle && listing.owners.length > 0) {
    printMessage('no daemon runs, so nothing is reaped until `gleaner daemon start`');
  }
  const heading = ['ID', 'ROLE', 'PID', 'STARTED', 'STATE', 'MEMBERS', 'PANE', 'WORKTREE'];
  if (json) printJson(listing);
  else if (listing.owners.length > 0) print(...formatColumns([heading, ...listing.owners.map(formatOwnerRow)]));
  else if (process.exitCode !== EXIT.unknown) print('No owners. `gleaner setup` has your agents register.');
}

export function registerCommand(program: Command): void {
  program
    .command('procs')
    .summary('list the registered owners')
    .description('Lists the owners: the live ones, and the ended ones of which something still runs.')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner procs --json'))
    .action(runProcsCommand);
}
