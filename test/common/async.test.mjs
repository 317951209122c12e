import { expect, test } from 'vitest';
import { SerialQueue } from '../../src/common/async.ts';

test('SerialQueue runs a task after the previous one, even if that one fails', async () => {
  const queue = new SerialQueue();
  const order = [];
  const failing = queue.enqueue(async () => {
    await new Promise(setImmediate);
    order.push('first');
    throw new Error('failed');
  });
  expect(await queue.enqueue(async () => order.push('second'))).toBe(2);
  await expect(failing).rejects.toThrow('failed');
  expect(order).toEqual(['first', 'second']);
});

test('enqueueCoalesced merges calls until the task starts', async () => {
  const queue = new SerialQueue();
  let runCount = 0;
  const work = async () => {
    if (++runCount === 1) for (const _ of [1, 2]) queue.enqueueCoalesced(work);
  };
  await Promise.all([queue.enqueueCoalesced(work), queue.enqueueCoalesced(work)]);
  await queue.idle;
  expect(runCount).toBe(2);
});
