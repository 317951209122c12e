import type { Command } from 'commander';
import type { Finding } from '../agents/doctor/finding.ts';
import { formatCount, toPrintable } from '../common/text.ts';
import { formatExamples } from './arguments.ts';
import { EXIT, print, printJson } from './output.ts';

const formatRow = (status: string, check: string, text: string) =>
  toPrintable(`${status.padEnd(9)}${check.padEnd(15)}${text}`);

async function runDoctorCommand({ json }: { json?: boolean }): Promise<void> {
  const findings: Finding[] = [];
  for await (const finding of (await import('../agents/doctor/doctor.ts')).runDoctor()) {
    findings.push(finding);
    const { status, check, detail, next } = finding;
    if (!json) print(formatRow(status, check, detail), ...(next ? [formatRow('', '', `next: ${next}`)] : []));
  }
  const countByStatus = (status: Finding['status']) =>
    findings.filter((candidate) => candidate.status === status).length;
  process.exitCode =
    countByStatus('failed') > 0 ? EXIT.refused : countByStatus('unknown') > 0 ? EXIT.unknown : EXIT.done;
  if (json) return printJson({ ok: process.exitCode === EXIT.done, checks: findings });
  const gapSuffix = countByStatus('gap') > 0 ? `, with ${formatCount(countByStatus('gap'), 'gap')}` : '';
  const failureSummary = `${formatCount(countByStatus('failed'), 'check')} failed, and ${countByStatus('unknown')} could not tell.`;
  print('', process.exitCode === EXIT.done ? `Gleaner works here${gapSuffix}.` : failureSummary);
}

export function registerCommand(program: Command): void {
  program
    .command('doctor')
    .summary('check that Gleaner works on this machine')
    .description('Leaks a process and reaps it, runs each installed hook, and says what to do about each gap.')
    .option('--json', 'print JSON')
    .addHelpText('after', formatExamples('gleaner doctor'))
    .action(runDoctorCommand);
}
