import * as fc from 'fast-check';
import * as v from 'valibot';
import { expect, test } from 'vitest';
import { runawaySchema, stallWatchSchema } from '../../../src/features/watch/config.ts';
import { IncidentTracker } from '../../../src/features/watch/incident-tracker.ts';

const MINUTE_MS = 60_000;
const MINUTES_PER_HOUR = 60;
const IDLE = {
  percent: 0,
  progressed: false,
  working: false,
  callInFlight: false,
  awaitsPerson: false,
  membersActive: false,
  unlisted: false,
  abandoned: false,
  memberTotals: { members: 0, megabytes: 0 },
};

/**
 * Replays `script(minute)` and returns the notifications as `minute occasion signals`. If `script` returns 'asleep',
 * no sample is taken. 'restart' also discards all state except the incident.
 */
function replaySamples(minutes, script, { stray, runaway, ...stallWatch } = {}) {
  const limits = { stallWatch: v.parse(stallWatchSchema, stallWatch), runaway: v.parse(runawaySchema, runaway) };
  let tracker = new IncidentTracker();
  let cpuSeconds = 0;
  let isFirst = true;
  const notifications = [];
  for (let minute = 0; minute <= minutes; minute++) {
    const step = script(minute);
    if (step === 'restart') {
      const incident = tracker.getIncident('p');
      tracker = new IncidentTracker();
      isFirst = true;
      if (incident) tracker.restore('p', incident);
    }
    if (typeof step === 'string') continue;
    const { percent, ...agent } = { ...IDLE, ...step, ...(isFirst && { progressed: undefined }) };
    isFirst = false;
    cpuSeconds += percent * 0.6;
    const at = 1e12 + minute * MINUTE_MS;
    tracker.beginRound(at, MINUTE_MS);
    const notification = tracker.observe('p', { at, cpuSeconds, agent: stray ? undefined : agent }, limits);
    if (notification) notifications.push(`${minute} ${notification.occasion} ${notification.signals}`);
  }
  return notifications;
}

const SPIN = { percent: 100 };
const BUILD = { working: true, callInFlight: true, membersActive: true };

test('a 40-hour busy loop with CPU dips opens an incident at minute 5, followed only by reminders', () => {
  const dips = (minute) => ({ percent: minute % 97 === 50 ? 10 : minute % 7 === 3 ? 45 : 99 });
  const [first, ...rest] = replaySamples(40 * MINUTES_PER_HOUR, dips);
  expect(first).toBe('5 opened cpu');
  expect(rest).toEqual([65, 185, 425, 905, 1385, 1865, 2345].map((minute) => `${minute} reminder cpu`));
});

test('CPU dips that lower the average below the limit do not close an incident', () => {
  const notifications = replaySamples(300, (minute) => ({ percent: minute % 20 < 10 ? 80 : 40 }), { remindMinutes: 0 });
  expect(notifications).toEqual(['5 opened cpu']);
});

test.for([
  ['a healthy agent at 83% that writes', (minute) => ({ percent: 83, working: true, progressed: minute % 4 === 0 })],
  [
    'a 3-hour build',
    (minute) => (minute < 3 * MINUTES_PER_HOUR ? BUILD : { progressed: minute === 3 * MINUTES_PER_HOUR }),
  ],
  ['a waiting permission prompt', () => ({ callInFlight: true, awaitsPerson: true })],
  ['an idle agent', () => ({})],
  ['one low-CPU sample in every five', (minute) => ({ percent: minute % 5 ? 100 : 30 })],
  ['an unreadable session list', () => ({ unlisted: undefined })],
  ['an unknown activity state', () => ({ working: undefined, callInFlight: undefined })],
  ['many members that do not grow', () => ({ memberTotals: { members: 400, megabytes: 20_000 } })],
  [
    'a large build that grows and shrinks',
    (minute) => ({ memberTotals: { members: 60 + (minute % 4) * 20, megabytes: 1 } }),
  ],
  [
    'an 8-hour sleep with every count about to run out',
    (minute) => {
      if (minute >= 30 && minute < 510) return 'asleep';
      const isNear = (samples) => minute >= 31 - samples && minute < 509 + samples;
      return { working: isNear(29), percent: isNear(4) ? 100 : 0, unlisted: isNear(3), abandoned: isNear(10) };
    },
  ],
])('the incident tracker sends no notice for %s', ([, script]) => {
  expect(replaySamples(24 * MINUTES_PER_HOUR, script)).toEqual([]);
});

test.for([
  ['silent', 30, { working: true }],
  ['stuck-call', 60, { working: true, callInFlight: true }],
  ['missing', 2, { unlisted: true }],
  ['abandoned', 9, { abandoned: true }],
])('the %s signal opens an incident at its threshold, and 0 disables it', ([signal, minute, step]) => {
  expect(replaySamples(61, () => step)).toEqual([`${minute} opened ${signal}`]);
  const setting = `${signal.replace('-c', 'C')}Minutes`;
  expect(replaySamples(300, () => step, { [setting]: 0 })).toEqual([]);
});

test('an additional signal is reported once, and recovery after three samples without signals', () => {
  const script = (minute) => ({ percent: minute <= 20 ? 100 : 0, unlisted: minute >= 10 && minute <= 30 });
  expect(replaySamples(600, script)).toEqual(['5 opened cpu', '12 further cpu,missing', '33 recovered cpu,missing']);
});

test('a silent incident recovers when the agent has a call in flight', () => {
  expect(replaySamples(200, (minute) => (minute <= 40 ? { working: true } : BUILD))).toEqual([
    '30 opened silent',
    '43 recovered silent',
  ]);
});

test('one session message closes a CPU incident even if the agent stays busy', () => {
  const script = (minute) => ({ ...SPIN, progressed: minute === 10 });
  expect(replaySamples(20, script)).toEqual(['5 opened cpu', '12 recovered cpu', '15 opened cpu']);
});

test("no reminder is sent while an incident's signals are absent", () => {
  const notifications = replaySamples(80, (minute) => ({ percent: minute === 64 || minute === 65 ? 0 : 100 }));
  expect(notifications).toEqual(['5 opened cpu', '70 reminder cpu']);
});

test.for(['restart', 'asleep'])('a sampling gap (%s) neither repeats nor closes an incident', (gap) => {
  const notifications = replaySamples(89, (minute) => (minute > 35 && minute < 45 ? gap : { working: true }));
  expect(notifications).toEqual(['30 opened silent']);
});

test('a detached process is reported after averaging 80% CPU for 30 minutes', () => {
  const busyScript = (minute) => ({ percent: minute > 40 ? 0 : minute % 10 === 5 ? 0 : 95 });
  expect(replaySamples(100, busyScript, { stray: true })).toEqual(['30 opened runaway', '43 recovered runaway']);
  expect(replaySamples(600, () => ({ percent: 70 }), { stray: true })).toEqual([]);
  expect(replaySamples(600, () => SPIN, { stray: true, runaway: { enabled: false } })).toEqual([]);
});

test('member count and memory are reported when they grow past the limit at any rate', () => {
  const helpers = (minute) => ({ memberTotals: { members: Math.floor(minute / MINUTES_PER_HOUR), megabytes: 1 } });
  expect(replaySamples(51 * MINUTES_PER_HOUR, helpers)).toEqual([`${51 * MINUTES_PER_HOUR} opened members`]);
  expect(replaySamples(100, (minute) => ({ memberTotals: { members: 1, megabytes: minute * 100 } }))).toEqual([
    '82 opened memory',
  ]);
});

test('for any samples, an incident opens before other notices and no signal is reported as new twice', async () => {
  const fact = fc.constantFrom(true, false, undefined);
  const facts = { working: fact, callInFlight: fact, membersActive: fact, unlisted: fact, abandoned: fact };
  const step = fc.record({ ...facts, progressed: fc.boolean(), percent: fc.constantFrom(0, 50, 100) });
  const phase = fc.tuple(fc.oneof({ weight: 9, arbitrary: step }, fc.constantFrom('asleep', 'restart')), fc.nat(70));
  const property = fc.property(fc.array(phase, { maxLength: 30, size: 'max' }), (phases) => {
    const steps = phases.flatMap(([phaseStep, length]) => Array(length).fill(phaseStep));
    let open;
    let notifiedAt;
    for (const line of replaySamples(steps.length - 1, (minute) => steps[minute])) {
      const [minute, occasion, list] = line.split(' ');
      const signals = list.split(',');
      expect(occasion === 'opened').toBe(open === undefined);
      if (occasion === 'further') expect(signals.some((signal) => !open.includes(signal))).toBe(true);
      if (occasion === 'reminder') expect(minute - notifiedAt).toBeGreaterThanOrEqual(60);
      if (occasion !== 'recovered' && steps[minute].progressed) expect(list).not.toMatch(/cpu|silent|stuck/);
      open = occasion === 'recovered' ? undefined : [...(open ?? []), ...signals];
      notifiedAt = minute;
    }
  });
  await fc.assert(property, { seed: 6, numRuns: 200 });
});
