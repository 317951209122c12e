// Output that a reap must not truncate, and traps that it must not run. Each scenario also holds a real leak.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { waitUntil } from '../support/environment.mjs';
import { shellQuote } from './scenario-context.mjs';

/** The writer never exits by itself, so `consumer` reaches the end of its input only through the reap. */
const createPipelineScenario = (consumer, lineCount) => ({
  linux: true,
  config: { grace: '10s' },
  async run(scenario) {
    const worker = await scenario.startWorker();
    await scenario.startLeak(worker);
    const script = `exec > >(${consumer} >out); seq ${lineCount}; : >ready; exec sleep 120`;
    scenario.expectTerminated(await worker.leak(`bash -c ${shellQuote(script)}`));
    await waitUntil(() => existsSync(join(worker.cwd, 'ready')));
    scenario.expectOutput(consumer, () => readFileSync(join(worker.cwd, 'out'), 'utf8').split('\n').length > lineCount);
    await scenario.endWorker(worker);
    await waitUntil(scenario.outputs[0].isComplete, 'the output', scenario.strategy.isGleaner ? 10_000 : 200).catch(
      () => {},
    );
  },
});

export const DATA_LOSS = {
  'a sort behind a process substitution': createPipelineScenario('sort', 200_000),
  'a timestamping loop behind a process substitution': createPipelineScenario(
    'while read -r line; do echo "$(date +%s) $line"; done',
    200,
  ),
  'a trap that signals a process group with a kept process in it': {
    linux: true,
    async run(scenario) {
      const worker = await scenario.startWorker();
      const [leak, kept] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
      writeFileSync(join(worker.cwd, 'dev.sh'), `trap 'kill 0' EXIT; ${leak.line} & wait`);
      await worker.leak(`setsid sh -c ${shellQuote(`GLEANER_KEEP=1 ${kept.line} & bash dev.sh &`)}`);
      scenario.expectTerminated(await leak.waitUntilReady());
      scenario.expectAlive(await kept.waitUntilReady());
      await scenario.endWorker(worker);
    },
  },
};
