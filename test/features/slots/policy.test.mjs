import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Admission } from '../../../src/features/slots/policy.ts';

/** Returns an Admission with a strictly increasing clock. Request ids are an owner letter and a number, such as `a1`. */
function createAdmission(cap) {
  const admission = new Admission();
  let now = 0;
  return Object.assign(admission, {
    request: (id, weight = 1) => admission.enqueue({ id, owner: id[0], weight }, ++now),
    end: (id) => admission.leave(id, ++now),
    grant: (pressure) => admission.admit({ cap, pressure }, ++now),
  });
}

test('slot admission is round-robin across owners and FIFO within an owner', () => {
  const slots = createAdmission(1);
  slots.request('a1');
  const order = slots.grant();
  for (const id of ['a2', 'a3', 'a4', 'b1', 'b2', 'c1']) slots.request(id);
  while (slots.leases.size > 0) {
    slots.end(order.at(-1));
    order.push(...slots.grant());
  }
  expect(order).toEqual(['a1', 'b1', 'c1', 'a2', 'b2', 'a3', 'a4']);
});

test('a request heavier than the cap runs alone and is not overtaken', () => {
  const slots = createAdmission(2);
  slots.request('a1');
  slots.request('b1', 5);
  slots.request('c1');
  expect(slots.grant()).toEqual(['a1']);
  slots.end('a1');
  expect(slots.grant()).toEqual(['b1']);
  slots.end('b1');
  expect(slots.grant()).toEqual(['c1']);
});

test("resource pressure admits one command, and a hold admits only its owner's commands", () => {
  const slots = createAdmission(9);
  for (const id of ['a1', 'a2', 'b1']) slots.request(id);
  slots.heldBy = 'b';
  expect(slots.grant()).toEqual(['b1']);
  slots.end('b1');
  expect(slots.grant()).toEqual([]);
  slots.heldBy = undefined;
  expect(slots.grant('memory')).toEqual(['a1']);
  expect(slots.grant()).toEqual(['a2']);
});

const owner = fc.constantFrom('a', 'b', 'c', 'd');
const weight = fc.integer({ min: 1, max: 6 });
const steps = fc.array(
  fc.record({
    act: fc.constantFrom('ask', 'ask', 'ask', 'end', 'end', 'cancel', 'nest', 'hold', 'release'),
    owner,
    weight,
    pick: fc.nat(),
    pressure: fc.constantFrom(undefined, undefined, 'load', 'memory'),
  }),
  { maxLength: 80, size: 'max' },
);

test('no schedule exceeds the cap, starves a waiter or deadlocks on a nested slot', async () => {
  const weightStream = fc.iterator(weight, { minLength: Number.POSITIVE_INFINITY });
  const property = fc.property(
    fc.integer({ min: 1, max: 5 }),
    steps,
    weightStream,
    (cap, actions, competitorWeights) => {
      const slots = createAdmission(cap);
      // The model: each request's weight, and the outermost lease of each running command.
      const [requestedWeights, running] = [new Map(), new Map()];
      const requestSlot = (id, weight) => requestedWeights.set(id, weight) && slots.request(id, weight);
      const end = (id) => {
        running.delete(id);
        slots.end(id);
      };
      const grant = (pressure) => {
        for (const id of slots.grant(pressure)) {
          expect(slots.heldBy ?? id[0]).toBe(id[0]);
          expect(pressure && running.size).toBeFalsy();
          running.set(id, id);
        }
        const rootLeases = [...new Set(running.values())];
        if (rootLeases.length > 1)
          expect(rootLeases.reduce((sum, id) => sum + requestedWeights.get(id), 0)).toBeLessThanOrEqual(cap);
      };

      for (const [index, { act, owner, weight, pick, pressure }] of actions.entries()) {
        const [id, chosen] = [`${owner}${index}`, [...running.keys()][pick % running.size]];
        if (act === 'ask') requestSlot(id, weight);
        if (act === 'end' && chosen) end(chosen);
        if (act === 'cancel') end(slots.listWaiters()[pick % slots.listWaiters().length]?.id ?? 'none');
        if (act === 'hold' || act === 'release') slots.heldBy = act === 'hold' ? owner : undefined;
        if (act === 'nest' && chosen) {
          slots.nest(id, slots.leases.get(chosen));
          running.set(id, running.get(chosen));
        }
        grant(pressure);
        expect([...slots.leases.keys()]).toEqual([...running.keys()]);
      }

      // Existing and new owners now enqueue faster than commands end. Each of `firstRequests` must still be granted.
      slots.heldBy = undefined;
      const firstRequests = ['a', 'b', 'c', 'd'].map(
        (name) => slots.listWaiters().find(({ owner }) => owner === name)?.id,
      );
      const maxRounds = running.size + 2 * firstRequests.length + 2 * cap * cap;
      for (let round = 0; slots.listWaiters().some(({ id }) => firstRequests.includes(id)); round++) {
        expect(round).toBeLessThan(maxRounds);
        end([...running.keys()][0] ?? 'none');
        grant();
        requestSlot(`a-${round}`, competitorWeights.next().value);
        if (round % 2) requestSlot(`${String.fromCodePoint(0x100 + round)}-new`, competitorWeights.next().value);
      }

      // Drain the queue.
      for (grant(); running.size > 0; grant()) end([...running.keys()].at(-1));
      expect(slots.listWaiters()).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 300 });
});
