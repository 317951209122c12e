import { basename } from 'node:path';
import { type Command, InvalidArgumentError } from 'commander';
import { GleanerError } from '../common/errors.ts';
import { formatColumns, formatCount, toPrintable } from '../common/text.ts';
import { formatDuration } from '../common/units.ts';
import { prepareToWrap } from '../features/run/wrapper.ts';
import type { SlotEntry, SlotPlace, SlotStatus } from '../features/slots/scheduler.ts';
import { sendRequest } from '../service/client/client.ts';
import { MAX_LABEL_LENGTH, MAX_WEIGHT, queueForSlot, SLOT_KEY } from '../service/client/slots.ts';
import { readSettings } from '../service/config.ts';
import { resolveInstancePaths } from '../service/paths.ts';
import { createIntegerParser, formatExamples, parseDurationArgument, parseGrace } from './arguments.ts';
import { print, printJson, printMessage } from './output.ts';
import { runAndExit, schedulePreload } from './run-command.ts';

const BLOCK_REASON_TEXT = {
  hold: 'the host is held',
  cap: 'there is no room under the cap',
  load: 'the load is too high',
  memory: 'memory is short',
};

interface Flags {
  weight?: number;
  label?: string;
  ttl?: number;
  grace?: number;
  dryRun?: boolean;
}

function parsePositiveDuration(text: string): number {
  if (parseDurationArgument(text) === 0) throw new InvalidArgumentError('Expected more than 0.');
  return parseDurationArgument(text);
}

function parseLabel(text: string): string {
  if (text.length > MAX_LABEL_LENGTH)
    throw new InvalidArgumentError(`Expected at most ${MAX_LABEL_LENGTH} characters.`);
  return text;
}

/** Empty if `command` looks like a quoted command line, whose arguments must not be shown to other clients. */
const getDefaultLabel = (command: string): string => (/[\s=]/.test(command) ? '' : basename(command).slice(0, 64));

function formatQueuePosition({ place, waitsFor, heldBy, ahead, aheadCount }: SlotPlace): string {
  const reason = waitsFor === 'hold' ? `${heldBy} holds the host` : waitsFor && BLOCK_REASON_TEXT[waitsFor];
  const names = ahead.map(({ owner, label }) => (label ? `${owner} (${label})` : owner)).join(', ');
  const overflowSuffix = aheadCount > ahead.length ? ` and ${aheadCount - ahead.length} more` : '';
  const parts = [`waiting for a slot, at place ${place}`, reason, names && `ahead: ${names}${overflowSuffix}`];
  return toPrintable(parts.filter(Boolean).join('; '));
}

async function runInSlot([command = '', ...args]: string[], { weight, label, ttl, ...flags }: Flags): Promise<void> {
  await prepareToWrap();
  schedulePreload('slot');
  const paths = resolveInstancePaths();
  // Fail on an invalid config before waiting in the queue.
  await readSettings(paths);
  const slot = await queueForSlot(
    paths,
    {
      weight,
      label: label ?? getDefaultLabel(command),
      ttlMs: ttl,
      inside: process.env[SLOT_KEY],
      wraps: !flags.dryRun,
    },
    { onWait: (place) => printMessage(formatQueuePosition(place)) },
  );
  if (slot.unqueued)
    printMessage(`${slot.unqueued}, so this runs without a slot. To have it queue: gleaner daemon start`);
  await runAndExit({ ...flags, command, args, timeout: ttl, env: slot.env }, slot.free);
}

const formatSeconds = (count: number): string => formatDuration(Math.max(1, Math.round(count)) * 1000);

const formatEntryRow = (state: string, { owner, label, pid, weight, ageSeconds, ttlSeconds }: SlotEntry): string[] => [
  state,
  owner,
  String(pid),
  String(weight),
  formatSeconds(ageSeconds) + (ttlSeconds ? ` (ttl ${formatDuration(ttlSeconds * 1000)})` : ''),
  label || '-',
];

function formatHold({ owner, ageSeconds, forSeconds }: NonNullable<SlotStatus['hold']>): string {
  const remaining = forSeconds ? `for ${formatSeconds(forSeconds - ageSeconds)} more` : 'until it ends';
  return toPrintable(`The host is held for ${owner}, ${remaining}.`);
}

function formatSlotStatus({ cap, used, leases, queue, waitsFor, hold }: SlotStatus): string[] {
  const rows = [
    ...leases.map((lease) => formatEntryRow(lease.inside ? 'nested' : 'running', lease)),
    ...queue.map((waiter, index) => formatEntryRow(`place ${index + 1}`, waiter)),
  ];
  return [
    `Weight ${used} of ${cap} in use; ${queue.length} waiting${waitsFor ? `: ${BLOCK_REASON_TEXT[waitsFor]}` : ''}.`,
    ...(hold ? [formatHold(hold)] : []),
    ...(rows.length > 0 ? formatColumns([['STATE', 'OWNER', 'PID', 'WEIGHT', 'TIME', 'LABEL'], ...rows]) : []),
  ];
}

async function runStatusCommand({ json }: { json?: boolean }): Promise<void> {
  const status = await sendRequest<SlotStatus>(resolveInstancePaths(), { cmd: 'slot-status' });
  if (json) printJson({ daemon: status !== undefined, leases: [], queue: [], ...status });
  else if (status) print(...formatSlotStatus(status));
  else print('No daemon runs, so commands do not queue. Start one with `gleaner daemon start`.');
}

async function sendDaemonRequest<T>(cmd: string, fields: object): Promise<T> {
  const reply = await sendRequest<T>(resolveInstancePaths(), { cmd, ...fields });
  if (!reply) throw new GleanerError('unknown', 'no daemon runs. Start one with `gleaner daemon start`');
  return reply;
}

async function runHoldCommand(flags: { for?: number; json?: boolean }): Promise<void> {
  const status = await sendDaemonRequest<SlotStatus>('slot-hold', { forMs: flags.for });
  const foreignLeaseCount = status.leases.filter(({ owner }) => owner !== status.hold?.owner).length;
  if (flags.json) printJson(status);
  else if (status.hold) print(`${formatHold(status.hold)} To undo: gleaner slot release`);
  if (foreignLeaseCount > 0)
    printMessage(`still running: ${formatCount(foreignLeaseCount, 'command')} of others. See \`gleaner slot status\``);
}

async function runReleaseCommand({ force, json }: { force?: boolean; json?: boolean }): Promise<void> {
  const reply = await sendDaemonRequest<{ released: boolean }>('slot-release', { force });
  if (json) printJson(reply);
  else print(reply.released ? 'Released the host.' : 'The host was not held.');
}

export function registerCommand(program: Command): void {
  const slot = program
    .command('slot')
    .summary('queue heavy commands, so that few run at once')
    .description('Queues heavy commands, so that many agents cannot start them all at once.')
    .enablePositionalOptions()
    .addHelpText('after', formatExamples('gleaner slot run -- npm test', 'gleaner slot status'));
  slot
    .command('run')
    .summary('wait for room, then run a command')
    .description("Waits for room, then runs a command as `gleaner run` does. Exits with the command's status.")
    .usage('[options] -- CMD...')
    .argument('<CMD...>', 'the command and its arguments')
    .option('--weight <n>', 'how much of the cap it takes (default: 1)', createIntegerParser(1, MAX_WEIGHT))
    .option('--ttl <duration>', 'stop the command after it has run this long, and exit with 124', parsePositiveDuration)
    .option('--label <text>', "what those who wait see (default: the program's name)", parseLabel)
    .option('--grace <duration>', 'time from SIGTERM to SIGKILL (default: 10s, or the config)', parseGrace)
    .option('--dry-run', 'say what was left, and stop none of it')
    .passThroughOptions()
    .addHelpText(
      'after',
      formatExamples('gleaner slot run -- npm test', 'gleaner slot run --weight 2 --ttl 20m -- make -j8'),
    )
    .action(runInSlot);
  slot
    .command('status')
    .description('show the leases and the queue')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner slot status --json'))
    .action(runStatusCommand);
  slot
    .command('hold')
    .summary("keep the host for the caller's owner")
    .description("Grants slots only to the caller's owner, until `slot release`, the time or that owner's end.")
    .option('--for <duration>', 'at most this long', parsePositiveDuration)
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner slot hold --for 15m'))
    .action(runHoldCommand);
  slot
    .command('release')
    .description('end the hold')
    .option('--force', "also if it is another owner's")
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner slot release'))
    .action(runReleaseCommand);
}
