// Decides when to notify about a process: on opening, on an additional signal, as a reminder, and on recovery.

import { SIGNALS, type Signal, type Verdicts } from './conditions.ts';
import type { WatchConfig } from './config.ts';

export interface Incident {
  /** Every signal that has been notified. */
  signals: Signal[];
  openedAt: number;
  notifiedAt: number;
  reminders: number;
  /** The number of samples with all `signals` gone, since one last held. */
  clearSampleCount: number;
}

export const NOTICE_PHASES = ['opened', 'further', 'reminder', 'recovered'] as const;
export type NoticePhase = (typeof NOTICE_PHASES)[number];

export interface IncidentTransition {
  /** Undefined if no incident is open after this sample. */
  incident?: Incident;
  notification?: { occasion: NoticePhase; signals: Signal[] };
}

const RECOVERY_SAMPLES = 3;
const MAX_REMINDER_SAMPLES = 8 * 60;

function isReminderDue(incident: Incident, now: number, { remindMinutes, sample }: WatchConfig['stallWatch']): boolean {
  if (remindMinutes === 0) return false;
  const wait = Math.min(remindMinutes * 2 ** incident.reminders, Math.max(remindMinutes, MAX_REMINDER_SAMPLES));
  return Math.round((now - incident.notifiedAt) / sample) >= wait;
}

export function advanceIncident(
  previous: Incident | undefined,
  verdicts: Verdicts,
  now: number,
  settings: WatchConfig['stallWatch'],
): IncidentTransition {
  const active = SIGNALS.filter((signal) => verdicts[signal] === 'holds');
  // Drop disabled signals, which have no verdict, without reporting a recovery.
  const notified = previous?.signals.filter((signal) => verdicts[signal]) ?? [];
  if (!previous || notified.length === 0) {
    if (active.length === 0) return {};
    const incident = { signals: active, openedAt: now, notifiedAt: now, reminders: 0, clearSampleCount: 0 };
    return { incident, notification: { occasion: 'opened', signals: active } };
  }
  // Clamp `notifiedAt` to `now`, so that setting the clock back does not delay the reminder.
  const incident = { ...previous, signals: notified, notifiedAt: Math.min(previous.notifiedAt, now) };
  if (active.length === 0) {
    if (notified.every((signal) => verdicts[signal] === 'gone')) incident.clearSampleCount++;
    return incident.clearSampleCount < RECOVERY_SAMPLES
      ? { incident }
      : { notification: { occasion: 'recovered', signals: notified } };
  }
  incident.clearSampleCount = 0;
  const added = active.filter((signal) => !notified.includes(signal));
  if (added.length > 0) {
    const signals = [...notified, ...added];
    return {
      incident: { ...incident, signals, notifiedAt: now },
      notification: { occasion: 'further', signals: active },
    };
  }
  if (!isReminderDue(incident, now, settings)) return { incident };
  const reminders = incident.reminders + 1;
  return {
    incident: { ...incident, reminders, notifiedAt: now },
    notification: { occasion: 'reminder', signals: active },
  };
}
