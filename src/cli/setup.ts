import { Argument, type Command } from 'commander';
import type { Change } from '../agents/setup/change.ts';
import { planInstall, planRemoval, SETUP_AGENTS, TARGETS } from '../agents/setup/plan.ts';
import type { Target } from '../agents/setup/target.ts';
import { GleanerError } from '../common/errors.ts';
import { getPackageRoot } from '../common/package.ts';
import { toPrintable } from '../common/text.ts';
import { formatExamples } from './arguments.ts';
import { print, printJson, printMessage } from './output.ts';

interface Flags {
  remove?: boolean;
  dryRun?: boolean;
  yes?: boolean;
  json?: boolean;
}

/** Excludes the `service` target, which must be named explicitly, because agents start the daemon themselves. */
function findTargets(): Target[] {
  const { service: _, ...hosts } = TARGETS;
  const found = Object.values(hosts)
    .map((create) => create())
    .filter((target) => target.isPresent());
  if (found.length > 0) return found;
  const agentNames = SETUP_AGENTS.map(({ displayName }) => displayName).join(', ');
  throw new GleanerError('refused', `found no ${agentNames} or Herdr. Name one, as in \`gleaner setup claude\``);
}

async function requireConfirmation(): Promise<void> {
  if (!process.stdin.isTTY) throw new GleanerError('usage', 'nothing was changed: add --yes, or name a target');
  const prompt = (await import('node:readline')).createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    prompt.on('close', () => resolve('')).question('Make these changes? [y/N] ', resolve);
  });
  prompt.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new GleanerError('refused', 'nothing was changed');
}

const formatChange = ({ summary, details = [] }: Change) => [`  ${summary}`, ...details.map((line) => `      ${line}`)];

async function runSetupCommand(
  name: keyof typeof TARGETS | undefined,
  { remove, dryRun, yes, json }: Flags,
): Promise<void> {
  const printText = (...lines: string[]) => json || print(...lines.map(toPrintable));
  const createAllTargets = () => Object.values(TARGETS).map((create) => create());
  const targets = name ? [TARGETS[name]()] : remove ? createAllTargets() : findTargets();
  const changes = await (remove ? planRemoval(targets) : planInstall(targets, getPackageRoot()));
  const shouldApply = changes.length > 0 && !dryRun;
  const nextSteps = shouldApply && !remove ? targets.map(({ nextStep }) => nextStep) : [];

  if (changes.length === 0) printText(`Nothing to change: ${remove ? 'it is not set up' : 'it is set up already'}.`);
  else printText(dryRun ? 'Setup would:' : 'Setup will:', ...changes.flatMap(formatChange));
  if (shouldApply) {
    if (!name && !yes) await requireConfirmation();
    for (const change of changes) {
      const warning = await change.apply();
      if (warning) printMessage(warning);
    }
    printText('Done.', ...nextSteps, ...(remove ? [] : ['To check it: gleaner doctor']));
  }
  if (json) printJson({ applied: shouldApply, changes, nextSteps });
}

export function registerCommand(program: Command): void {
  program
    .command('setup')
    .summary('hook Gleaner into your agents')
    .description(
      "Writes Gleaner into a host's own settings, or installs it as a systemd or launchd service. " +
        'With no target it finds the installed hosts, shows the changes and asks once.',
    )
    .addArgument(new Argument('[target]').choices(Object.keys(TARGETS)))
    .option('--remove', 'undo the setup')
    .option('--dry-run', 'show the changes, and make none')
    .option('-y, --yes', 'do not ask')
    .option('--json', 'print JSON')
    .addHelpText(
      'after',
      formatExamples('gleaner setup', 'gleaner setup claude --dry-run', 'gleaner setup pi --remove'),
    )
    .action(runSetupCommand);
}
