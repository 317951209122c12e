// Formats notices. A coordinating agent reads them as prompts, so all external strings are quoted or sanitized.
import { toPrintable } from '../../common/text.ts';
import { formatBytes, formatDuration } from '../../common/units.ts';
import type { Limits, Signal } from './conditions.ts';
import type { Notification } from './incident-tracker.ts';

export interface NamedProcess {
  pid: number;
  program: string;
}

/** The process details that a notice shows. */
export interface ProcessDescription extends NamedProcess {
  isAgent: boolean;
  /** Milliseconds since 1970. */
  startedAt: number;
  cpuSeconds: number;
  /** For a detached process, the owner that started it. */
  owner?: string;
  pane?: string;
  sessionId?: string;
  sessionName?: string;
  /** The worktree that contains an orphan's cwd. */
  checkout?: string;
  /** Why `gleaner reap` would spare this detached process. */
  sparedFor?: string;
  /** The first few of `memberCount`. */
  members: (NamedProcess & { isDetached: boolean })[];
  memberCount: number;
  memberBytes: number;
}

export interface NoticeText {
  kind: 'stall' | 'runaway';
  title: string;
  text: string;
  /** The last part of the text. */
  steps: string;
}

const quoteText = (text: string, maxLength = 80): string =>
  toPrintable(JSON.stringify(text.length > maxLength ? `${text.slice(0, maxLength)}…` : text));
const sanitizeId = (id: string): string => id.replace(/[^A-Za-z0-9._:-]/g, '').slice(0, 80);
const formatProcess = ({ pid, program }: NamedProcess): string => `${quoteText(program)} (pid ${pid})`;

const RUNAWAY_SIGNALS: readonly Signal[] = ['runaway', 'members', 'memory'];

function formatMembers({ members, memberCount }: ProcessDescription): string {
  if (memberCount === 0) return 'none';
  const more = memberCount - members.length;
  return members.map(formatProcess).join(', ') + (more > 0 ? ` and ${more} more` : '');
}

function formatSignal(signal: Signal, subject: ProcessDescription, { stallWatch: stall, runaway }: Limits): string {
  const formatSamples = (samples: number) => formatDuration(samples * stall.sample);
  switch (signal) {
    case 'cpu':
      return `at least ${stall.cpuPercent}% of a core for ${formatSamples(stall.cpuMinutes)}, and no new message in its session`;
    case 'missing':
      return `it runs, but pi-intercom has not listed it for ${formatSamples(stall.missingMinutes)}`;
    case 'silent':
      return `working for ${formatSamples(stall.silentMinutes)} with no new message and no tool call in flight`;
    case 'stuck-call':
      return `nothing has moved in a tool call for ${formatSamples(stall.stuckCallMinutes)}; still there: ${formatMembers(subject)}`;
    case 'abandoned':
      return `it has run on for ${formatSamples(stall.abandonedMinutes)} after its terminal closed or the agent that started it ended`;
    case 'runaway':
      return `detached, and at least ${runaway.cpuPercent}% of a core for ${formatSamples(runaway.cpuMinutes)}`;
    case 'members':
      return `its processes keep growing in number, now ${subject.memberCount}: ${formatMembers(subject)}`;
    case 'memory':
      return `its processes keep growing in memory, now ${formatBytes(subject.memberBytes)}: ${formatMembers(subject)}`;
  }
}

function formatSteps(subject: ProcessDescription, kind: NoticeText['kind'], signals: readonly Signal[]): string {
  const { pid, pane } = subject;
  if (!subject.isAgent) {
    const stop = subject.sparedFor
      ? `Gleaner spares it (${quoteText(subject.sparedFor, 100)}). If the person in charge agrees: \`kill ${pid}\`.`
      : `To stop it: \`gleaner reap ${pid}\`.`;
    return `${stop} To keep it: \`gleaner keep ${pid}\`.`;
  }
  const detached = subject.members.filter((member) => member.isDetached).map((member) => member.pid);
  const reap = detached.length > 0 ? `To stop its detached processes: \`gleaner reap ${detached.join(' ')}\`. ` : '';
  // The condition comes first, because Herdr truncates notifications.
  const stop =
    'Only when a handoff file exists or the person in charge agrees, ' +
    `stop the process (\`kill ${pid}\`) and start a new session from its handoff.`;
  if (kind === 'runaway') {
    return `\`gleaner status\` lists them. ${reap}To keep them all, also past its end: \`gleaner keep ${pid}\`. ${stop}`;
  }
  const inspect =
    `Read ${pane ? `pane ${sanitizeId(pane)}` : 'its terminal, if it has one,'} twice, and leave it if the screen moves. ` +
    'If not, press Esc and read it again. ';
  return inspect + (signals.includes('stuck-call') ? reap : '') + stop;
}

function formatDescription(subject: ProcessDescription): string {
  const { owner, pane, sessionId, sessionName, checkout } = subject;
  const session = [sessionId && `"${sanitizeId(sessionId)}"`, sessionName && `named ${quoteText(sessionName)}`];
  return [
    formatProcess(subject),
    owner && `owner ${sanitizeId(owner)}`,
    pane && `pane ${sanitizeId(pane)}`,
    session.some(Boolean) && ['session', ...session].filter(Boolean).join(' '),
    checkout && `in ${quoteText(checkout, 300)}`,
    `started ${new Date(subject.startedAt).toISOString().replace(/\.\d+/, '')}`,
    `${(subject.cpuSeconds / 60).toFixed(1)} CPU minutes`,
  ]
    .filter(Boolean)
    .join(', ');
}

export function formatNotice(
  subject: ProcessDescription,
  { occasion, signals }: Notification,
  limits: Limits,
): NoticeText {
  const kind = signals.every((signal) => RUNAWAY_SIGNALS.includes(signal)) ? 'runaway' : 'stall';
  const [openedHeading, ongoingHeading] =
    kind === 'stall' ? ['Stalled agent', 'Still stalled'] : ['Runaway', 'Still running away'];
  const heading = { opened: openedHeading, further: ongoingHeading, reminder: ongoingHeading, recovered: 'Recovered' }[
    occasion
  ];
  const paneSuffix = subject.pane ? ` in pane ${sanitizeId(subject.pane)}` : '';
  const hasRecovered = occasion === 'recovered';
  const findings = hasRecovered
    ? [`No longer seen: ${signals.join(', ')}.`]
    : signals.map((signal) => `${signal}: ${formatSignal(signal, subject, limits)}.`);
  const steps = hasRecovered ? 'Do not stop it.' : formatSteps(subject, kind, signals);
  return {
    kind,
    title: `${heading}: pid ${subject.pid}${paneSuffix} (${signals.join(', ')})`,
    text: [`${heading}: ${formatDescription(subject)}.`, ...findings, steps].join('\n'),
    steps,
  };
}
