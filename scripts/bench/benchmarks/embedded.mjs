import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createHelloMessage } from '../environment.mjs';
import { resolveRepositoryPath } from '../paths.mjs';

const TARGET_COUNT = 1000;
const LIFECYCLE_COUNT = 5;

async function startEmbedder(environment) {
  const embedder = fork(resolveRepositoryPath('scripts/bench/embedder.mjs'), [environment.createDirectory()]);
  const exited = once(embedder, 'exit');
  const readReply = async () => {
    const [message] = await Promise.race([once(embedder, 'message'), exited.then(() => [])]);
    if (!message) throw new Error('the embedder process exited without a reply');
    return message;
  };
  /** Resolves with the phase's result and its longest block. */
  const runPhase = (name, message) => {
    embedder.send({ name, ...message });
    return readReply();
  };
  await readReply();
  // Warm up the measurement code.
  await runPhase('ticks', { ms: 20 });
  return {
    runPhase,
    wake: () => embedder.kill('SIGUSR2'),
    close() {
      if (embedder.connected) embedder.disconnect();
      return exited;
    },
  };
}

/** Starts a new embedder, because cold code is slowest. `idleEmbedder` only waits and provides the baseline. */
async function measureLifecycle({ environment, workload, churn, withBackgroundLoad }) {
  const owner = await environment.startOwner(TARGET_COUNT);
  const [embedder, idleEmbedder] = await Promise.all([startEmbedder(environment), startEmbedder(environment)]);
  const blocks = {};
  const measurePhase = async (name, message, concurrentWork) => {
    const [{ result, ...longest }] = await Promise.all([embedder.runPhase(name, message), concurrentWork?.()]);
    blocks[name] = longest;
    return result;
  };
  try {
    return await withBackgroundLoad(async () => {
      const idleBaseline = idleEmbedder.runPhase('wait');
      idleBaseline.catch(() => {});
      await measurePhase('start');
      await measurePhase('register', { hellos: [...workload.owners, owner].map(createHelloMessage) });
      await measurePhase('restart');
      await measurePhase('ticks', { ms: 1500 }, async () => {
        for (const end = performance.now() + 1000; performance.now() < end; await sleep(200)) await churn(100);
      });
      const targets = await measurePhase('reap', { id: owner.id }, () =>
        sleep(100).then(() => owner.shell.child.kill('SIGKILL')),
      );
      if (targets !== TARGET_COUNT) throw new Error(`the reap had ${targets} of ${TARGET_COUNT} targets`);
      await measurePhase('stop');
      idleEmbedder.wake();
      return { blocks, idleBaseline: await idleBaseline };
    });
  } finally {
    await Promise.all([embedder.close(), idleEmbedder.close(), owner.shell.close(), churn(0)]);
  }
}

export async function measureEmbedded(context) {
  const lifecycles = [];
  while (lifecycles.length < (context.configuration.backgroundLoad === 'idle' ? LIFECYCLE_COUNT : 1))
    lifecycles.push(await measureLifecycle(context));
  context.recordMeasurements({ lifecycles });
}
