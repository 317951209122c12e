import type { Command } from 'commander';
import { toPrintable } from '../common/text.ts';
import type { Verdict } from '../policy/facts.ts';
import type { Explanation } from '../reap/why.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { createIntegerParser, formatExamples } from './arguments.ts';
import { print, printJson, printMessage } from './output.ts';

const EVIDENCE_TEXT = {
  self: 'it is that owner itself',
  snapshot: 'snapshot: it was seen below that owner',
  marker: "marker: it carries that owner's marker",
  contained: "contained: that owner's wrapper or cgroup holds it",
  cwd: "cwd: it is an orphan in that owner's worktree",
  child: "child: it is below one of that owner's processes",
};

const EXPECTED_TARGET = 'a pid, or a port such as :3000';

const parseTarget = (text: string) =>
  text.startsWith(':')
    ? { port: createIntegerParser(1, 65_535, EXPECTED_TARGET)(text.slice(1)) }
    : { pid: createIntegerParser(1, 2 ** 31 - 1, EXPECTED_TARGET)(text) };

const formatVerdict = ({ rule, reason }: Verdict): string => `${rule}: ${reason}`;

function formatOutcome({ owner, evidence, atOwnersEnd }: Explanation): string {
  if (!owner) return 'nothing ends it by itself';
  if (evidence === 'self') return 'an owner is never reaped for its own end';
  if (!atOwnersEnd) return `the end of ${owner.id} leaves it running`;
  if (!atOwnersEnd.reap) return `spared (${formatVerdict(atOwnersEnd)})`;
  return owner.live ? `stopped when ${owner.id} ends` : `due to be stopped, since ${owner.id} has ended`;
}

function formatExplanation(explanation: Explanation): string[] {
  const { pid, program, cwd, owner, evidence, ifNamed } = explanation;
  const state = owner && `${owner.id}, ${owner.live ? 'a live' : 'an ended'} ${owner.role} (pid ${owner.pid})`;
  const rows = {
    'works in': cwd ?? 'cannot see',
    owner: state ?? 'none that Gleaner knows',
    evidence: evidence && EVIDENCE_TEXT[evidence],
    fate: formatOutcome(explanation),
    'to stop it': ifNamed?.reap && `gleaner reap ${pid}`,
    'to keep it': explanation.atOwnersEnd?.reap && `gleaner keep ${pid}`,
    'reap spares': ifNamed && !ifNamed.reap && formatVerdict(ifNamed),
  };
  const lines = Object.entries(rows).flatMap(([name, text]) => (text ? `  ${name.padEnd(13)}${text}` : []));
  return [`${program} (pid ${pid})`, ...lines].map(toPrintable);
}

export function registerCommand(program: Command): void {
  program
    .command('why')
    .summary('tell whose a process is, and what would happen to it')
    .description('Tells whose a process is, on what evidence, and what would happen to it. Sends no signal.')
    .argument('<PID|:PORT>', 'a process, or whatever listens on a port', parseTarget)
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner why 4242', 'gleaner why :3000'))
    .action(async (target: ReturnType<typeof parseTarget>, { json }: { json?: boolean }) => {
      const processes = await executeCommand('why', target, {
        onEngineOpened: ({ storeCorruption }) => storeCorruption && printMessage(storeCorruption),
      });
      if (json) printJson({ processes });
      else print(...processes.flatMap(formatExplanation));
    });
}
