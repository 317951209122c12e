// Processes that must be terminated when a worker ends. Comments name the public bug report behind each case.
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { readProcessState, waitUntil } from '../support/environment.mjs';
import { CLI_PATH, getFixtureBinary } from '../support/fixtures.mjs';
import { shellQuote } from './scenario-context.mjs';

/** A scenario with one worker and one leak. */
export const createLeakScenario = (mode, options) => async (scenario) => {
  const worker = await scenario.startWorker();
  await scenario.startLeak(worker, mode, options);
  await scenario.endWorker(worker);
};

/** A process that is killed before its SIGTERM handler finishes counts as a missed leak. */
const createCleanupScenario = (argument) => async (scenario) => {
  const worker = await scenario.startWorker();
  const fixtureProcess = await scenario.startProcess(worker, 'clean-up', { argument, attached: true });
  if (argument === 'stopped') await waitUntil(() => readProcessState(fixtureProcess.pid) === 'T');
  scenario.expectTerminated({
    ...fixtureProcess,
    isRunning: () => fixtureProcess.isRunning() || fixtureProcess.read('.cleaned') !== '1',
  });
  await scenario.endWorker(worker);
};

const isBound = (port) =>
  new Promise((resolve) => {
    const server = createServer().on('error', () => resolve(true));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(false)));
  });

export const LEAKS = {
  // anthropics/claude-code#93996
  'a busy loop in a new session': { run: createLeakScenario('busy-loop') },

  // Sterll/claude-terminal#203
  'a subshell loop whose shell has exited': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      scenario.expectTerminated(await worker.leak('(for turn in $(seq 120); do sleep 1; done)'));
      await scenario.endWorker(worker);
    },
  },

  // earendil-works/pi#8225
  'a launcher detaches and exits between two ticks': {
    config: { tick: '1h' },
    run: createLeakScenario('idle', { via: 'env -C .. setsid -f' }),
  },

  // earendil-works/pi#3057
  'agents that start agents, each with its own marker': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const run = `${shellQuote(process.execPath)} ${shellQuote(CLI_PATH)} run --`;
      const fixtureProcesses = [
        scenario.createFixtureProcess('idle'),
        scenario.createFixtureProcess('idle'),
        scenario.createFixtureProcess('idle'),
      ];
      const inner = `setsid -f ${fixtureProcesses[0].line}; exec ${fixtureProcesses[1].line}`;
      const middle = `setsid -f ${run} sh -c ${shellQuote(inner)}; exec ${fixtureProcesses[2].line}`;
      await worker.leak(`setsid ${run} sh -c ${shellQuote(middle)}`);
      for (const fixtureProcess of fixtureProcesses) scenario.expectTerminated(await fixtureProcess.waitUntilReady());
      await scenario.endWorker(worker);
    },
  },

  // anomalyco/opencode#15808
  'many workers that each live less than a tick': {
    config: { tick: '1h' },
    async run(scenario) {
      const cwd = scenario.environment.createWorktree('shared');
      const runWorker = async () => {
        const worker = await scenario.startWorker({ cwd });
        await scenario.startLeak(worker);
        await scenario.endWorker(worker);
      };
      await Promise.all(Array.from({ length: 8 }, runWorker));
    },
  },

  // google-gemini/gemini-cli#25590
  'a wrapper is terminated and its relaunched child stays': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const fixtureProcess = scenario.createFixtureProcess('idle');
      const wrapper = await worker.attach(`sh -c ${shellQuote(`setsid ${fixtureProcess.line} & wait`)}`);
      scenario.expectTerminated(await fixtureProcess.waitUntilReady());
      await worker.sh(`kill ${wrapper}`);
      await scenario.endWorker(worker);
    },
  },

  // actions/runner#4601
  'a SIGTERM handler forks a successor': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'successor', { via: '', attached: true });
      await scenario.startLeak(worker, 'successor', { argument: 'setsid' });
      await scenario.startLeak(worker, 'successor', { argument: 'setsid', via: 'env -i setsid' });
      await scenario.endWorker(worker);
    },
  },

  // vercel/turborepo#9666
  'a listener with no environment, in a new session': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const listener = await scenario.startLeak(worker, 'listen', { argument: '0', via: 'env -i setsid' });
      await scenario.endWorker(worker);
      const isTaken = await isBound(await listener.waitForValue('.port'));
      if (!listener.isRunning() && isTaken) throw new Error('the port of the listener is still bound');
    },
  },

  // briankeegan1/herdkit#1134
  'orphans reparented to a subreaper that is not systemd': {
    linux: true,
    async run(scenario) {
      const subreaper = scenario.createFixtureProcess('subreaper');
      const worker = await scenario.startWorker({
        launcher: [getFixtureBinary('test-process'), 'subreaper', subreaper.file, 'setsid', '-w'],
      });
      scenario.expectAlive((await subreaper.waitUntilReady()).pid);
      await scenario.waitForTracked(await scenario.startLeak(worker, 'idle', { via: '', attached: true }));
      await scenario.startLeak(worker);
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      await scenario.endWorker(worker);
    },
  },

  // redis/redis#9973
  'a program overwrites its environment to set its title': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const early = await scenario.startLeak(worker, 'retitle');
      writeFileSync(`${early.file}.go`, '');
      const late = await scenario.startLeak(worker, 'retitle', { via: 'env -C .. setsid' });
      await scenario.waitForTracked(late);
      writeFileSync(`${late.file}.go`, '');
      await Promise.all([early.waitForValue('.retitled'), late.waitForValue('.retitled')]);
      await scenario.endWorker(worker);
    },
  },

  // daintreehq/daintree#9107
  'a stopped process that must run its SIGTERM handler': {
    config: { grace: '20s' },
    run: createCleanupScenario('stopped'),
  },

  // kaappi/kaappi#2466
  'pid 1 never waits': {
    namespace: true,
    config: { grace: '1h' },
    run: createLeakScenario('idle'),
  },

  // microsoft/playwright#20705
  'a SIGTERM handler that needs 2 s': { config: { grace: '20s' }, run: createCleanupScenario('2000') },

  // pkrumins/node-tree-kill#36
  'no ps on the PATH': {
    getReaperOptions: (scenario) => ({ env: { PATH: scenario.environment.createDirectory('empty') } }),
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'idle', { via: '', attached: true });
      await scenario.endWorker(worker);
    },
  },

  'a process that ignores SIGTERM and must receive it only once': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const fixtureProcess = await scenario.startLeak(worker, 'ignore-sigterm');
      await scenario.endWorker(worker);
      if (scenario.strategy.isGleaner && Number(fixtureProcess.read('.terms')) > 1)
        throw new Error('the process received SIGTERM more than once');
    },
  },

  'a fork loop in one process group': { linux: true, run: createLeakScenario('fork-loop', { via: '' }) },
  'a fork loop that ignores SIGTERM and calls setsid after each fork': {
    linux: true,
    run: createLeakScenario('fork-loop', { argument: 'ignore-sigterm-setsid' }),
  },

  'no marker, no worktree and no parent within one tick': {
    linux: true,
    needsExact: true,
    config: { tick: '1h' },
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'idle', { via: 'env -i -C .. setsid' });
      await scenario.startLeak(worker, 'fork-loop', { via: 'env -i -C .. setsid', argument: 'ignore-sigterm-setsid' });
      await scenario.endWorker(worker);
    },
  },
};
