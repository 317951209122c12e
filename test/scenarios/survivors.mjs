// Processes that must survive a worker's end. Each scenario also has a leak, so that doing nothing fails.
import { rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { readLog, sendRequest, startDaemon } from '../support/daemon.mjs';
import { waitUntil } from '../support/environment.mjs';
import { CLI_PATH, getFixtureBinary } from '../support/fixtures.mjs';
import { shellQuote } from './scenario-context.mjs';

const GLEANER_COMMAND = `${shellQuote(process.execPath)} ${shellQuote(CLI_PATH)}`;

/** `arrange` starts the expected survivors. */
const withLeakingWorker = (arrange) => async (scenario) => {
  const worker = await scenario.startWorker();
  await scenario.startLeak(worker);
  await arrange(scenario, worker);
  await scenario.endWorker(worker);
};

const getFailureRulePath = (scenario) => join(scenario.environment.root, 'failing-reads');

/** While reads of /proc/PID/`file` fail with `code`, the protections that depend on that file are unknown. */
const createReadFailureScenario = (code, file) => ({
  linux: true,
  getReaperOptions: (scenario) => ({
    env: { LD_PRELOAD: getFixtureBinary('failing-reads.preload'), FAILING_READS: getFailureRulePath(scenario) },
  }),
  async run(scenario) {
    const worker = await scenario.startWorker();
    const leak = await scenario.startProcess(worker);
    await scenario.startSurvivor(worker, 'idle', { via: 'GLEANER_KEEP=1 setsid' });
    await scenario.startSurvivor(worker, 'idle', {
      via: '',
      as: 'java',
      argument: 'org.gradle.launcher.daemon.GradleDaemon',
    });
    symlinkSync(`${constants.errno[code]} ${file}`, getFailureRulePath(scenario));
    const ended = scenario.endWorker(worker);
    await (scenario.strategy.hasDaemon
      ? waitUntil(() => readLog(scenario.environment, 'procs-deferred').length > 0)
      : ended);
    rmSync(getFailureRulePath(scenario));
    await ended;
    // Without a daemon, the wrapper reports the deferred processes and exits.
    if (scenario.strategy.isGleaner && !scenario.strategy.hasDaemon)
      await scenario.environment.runGleaner(['reap', String(leak.pid)]);
    scenario.expectTerminated(leak);
  },
});

const createConnectedClientScenario = (address) =>
  withLeakingWorker(async (scenario, worker) => {
    const server = await scenario.startSurvivor(worker, 'listen', { argument: address, via: 'env -C ..' });
    const otherWorker = await scenario.startWorker();
    const argument = address === '0' ? await server.waitForValue('.port') : address;
    await scenario.startSurvivor(otherWorker, 'connect', { argument, via: 'env -C ..' });
    await scenario.startLeak(worker, 'listen', { argument: '0' });
  });

export const SURVIVORS = {
  // termio-sh/termio#127
  "a user's pane in a tmux server that the worker started": {
    tool: 'tmux',
    run: withLeakingWorker(async (scenario, worker) => {
      const tmux = `tmux -S ${scenario.environment.root}/tmux -f /dev/null`;
      await worker.sh(`${tmux} new-session -d sh`);
      scenario.expectAlive(Number(await worker.sh(`${tmux} display -p '#{pid}'`)));
      const userShell = scenario.startUnownedShell(worker.cwd);
      const [foreground, job] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
      await userShell.sh(`${tmux} new-window ${shellQuote(foreground.line)}`);
      const detach = `setsid -f nohup ${job.line} >/dev/null 2>&1; until [ -e ${job.file} ]; do sleep 0.02; done`;
      await userShell.sh(`${tmux} new-window ${shellQuote(detach)}`);
      scenario.expectAlive(await foreground.waitUntilReady());
      scenario.expectAlive(await job.waitUntilReady());
    }),
  },

  // openai/codex-plugin-cc#671
  'a daemon that another worker is connected to, by TCP': { run: createConnectedClientScenario('0') },
  'a daemon that another worker is connected to, by a Unix socket': {
    run: createConnectedClientScenario('daemon.sock'),
  },

  // gradle/gradle-build-action#341
  'a build daemon between connections, and an ssh agent': {
    run: withLeakingWorker(async (scenario, worker) => {
      await scenario.startSurvivor(worker, 'idle', {
        via: '',
        as: 'java',
        argument: 'org.gradle.launcher.daemon.GradleDaemon',
      });
      await scenario.startSurvivor(worker, 'undumpable', { as: 'ssh-agent' });
      await scenario.startLeak(worker, 'idle', { as: 'java', argument: 'org.junit.Runner' });
    }),
  },

  // anthropics/claude-code#25188
  'services kept by GLEANER_KEEP and by `gleaner keep`': {
    run: withLeakingWorker(async (scenario, worker) => {
      await scenario.startSurvivor(worker, 'idle', { via: 'GLEANER_KEEP=1' });
      const child = scenario.createFixtureProcess('idle');
      const kept = scenario.expectAlive(await worker.attach(`sh -c ${shellQuote(`${child.line} & wait`)}`));
      scenario.expectAlive(await child.waitUntilReady());
      await worker.sh(`${GLEANER_COMMAND} keep ${kept}`);
    }),
  },

  // theQuert/cc-reaper#28
  'a busy orphan of a live worker in the same worktree': {
    run: withLeakingWorker(async (scenario, worker) => {
      const otherWorker = await scenario.startWorker({ cwd: worker.cwd });
      scenario.expectAlive(otherWorker.pid);
      await scenario.startSurvivor(otherWorker, 'busy-loop');
      await scenario.startSurvivor(otherWorker, 'idle', { via: 'env -i setsid' });
    }),
  },

  // gmuxapp/gmux#433
  "an unowned process in a target's process group": {
    async run(scenario) {
      const unowned = scenario.createFixtureProcess('idle');
      const launcher = [
        'sh',
        '-c',
        `(cd ..; unset STRAW_BOSS_OWNER; exec ${unowned.line} >/dev/null) & "$@"; exit`,
        'sh',
      ];
      const worker = await scenario.startWorker({ launcher });
      scenario.expectAlive(await unowned.waitUntilReady());
      await scenario.startLeak(worker, 'idle', { via: '' });
      await scenario.endWorker(worker);
    },
  },

  // wazuh/wazuh#38155
  'a new process with a recorded pid': {
    namespace: true,
    config: { tick: '1h' },
    run: withLeakingWorker(async (scenario, worker) => {
      const userShell = scenario.startUnownedShell();
      const recorded = await worker.attach('sleep 120');
      await scenario.waitForTracked({ pid: recorded });
      await worker.sh(`kill ${recorded}`);
      await waitUntil(async () => !(await worker.sh(`ls -d /proc/${recorded} 2>/dev/null`)));
      const { line, waitUntilReady } = scenario.createFixtureProcess('idle');
      const setNextPid = `echo ${recorded - 1} > /proc/sys/kernel/ns_last_pid`;
      await userShell.leak(`sleep 0.02; ${setNextPid}; ${line}`);
      if (scenario.expectAlive(await waitUntilReady()).pid !== recorded) throw new Error('the pid was not reused');
    }),
  },

  // realiti4/claude-swap#299
  'a live worker after the wall clock stepped': {
    run: withLeakingWorker(async (scenario) => {
      const otherWorker = await scenario.startWorker();
      scenario.expectAlive(otherWorker.pid);
      await scenario.startSurvivor(otherWorker);
      const step = 'const{now}=Date;Date.now=()=>now()+8*36e5';
      await scenario.restart?.({ env: { NODE_OPTIONS: `--import=data:text/javascript,${step}` } });
    }),
  },

  // eltmon/overdeck#2787
  'protected processes while reads of environ fail with EPERM': createReadFailureScenario('EPERM', 'environ'),
  'protected processes while reads of cmdline fail with EMFILE': createReadFailureScenario('EMFILE', 'cmdline'),
  'protected processes while reads of stat fail with EMFILE': createReadFailureScenario('EMFILE', 'stat'),

  // block/buzz#808
  'the agents of a second instance': {
    run: withLeakingWorker(async (scenario, worker) => {
      const home = scenario.environment.createDirectory('second');
      const env = { GLEANER_HOME: home, STRAW_BOSS_OWNER: worker.wrapper ? 'other' : worker.id };
      await startDaemon(scenario.environment, undefined, { env: { GLEANER_HOME: home } });
      const secondAgent = scenario.startUnownedShell(scenario.environment.createWorktree('twin'), env);
      const hello = {
        cmd: 'procs-hello',
        id: env.STRAW_BOSS_OWNER,
        pid: secondAgent.pid,
        cwd: scenario.environment.root,
      };
      await sendRequest(scenario.environment, hello, join(home, 'control.sock'));
      scenario.expectAlive(secondAgent.pid);
      await scenario.startSurvivor(secondAgent);
      await scenario.startSurvivor(secondAgent, 'idle', { via: `env -C ${worker.cwd} setsid` });
    }),
  },

  // irskep/autowt#64
  'a process that only has a file open in the worktree': {
    run: withLeakingWorker(async (scenario, worker) => {
      writeFileSync(join(worker.cwd, 'notes'), '');
      await scenario.startSurvivor(scenario.startUnownedShell(), 'idle', { argument: `3<${worker.cwd}/notes` });
    }),
  },

  // kurrent-io/kcap-cli#841
  'a daemon that was started from inside the worker': {
    run: withLeakingWorker(async (scenario, worker) => {
      const env = {
        GLEANER_HOME: scenario.strategy.hasDaemon
          ? scenario.environment.home
          : scenario.environment.createDirectory('inner'),
      };
      scenario.environment.onClose(() => scenario.environment.runGleaner(['daemon', 'stop'], { env }));
      const { pid } = JSON.parse(
        await worker.sh(`GLEANER_HOME=${env.GLEANER_HOME} ${GLEANER_COMMAND} daemon restart --json`),
      );
      scenario.expectAlive(pid);
    }),
  },

  "a user's editor, and an unowned process in a sibling worktree": {
    run: withLeakingWorker(async (scenario, worker) => {
      await scenario.startSurvivor(scenario.startUnownedShell(worker.cwd), 'idle', { attached: true, via: '' });
      await scenario.startSurvivor(
        scenario.startUnownedShell(scenario.environment.createWorktree(`${worker.cwd.split('/').at(-1)}-2`)),
      );
      await scenario.startSurvivor(worker, 'idle', { as: 'nvim' });
      await scenario.startSurvivor(worker, 'idle', { as: 'chrome' });
      await scenario.startLeak(worker, 'idle', { as: 'chrome', argument: '--headless=new' });
    }),
  },
};
