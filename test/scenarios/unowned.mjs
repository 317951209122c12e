// Unowned processes that resemble an ended worker's, by their cwd or by an inherited marker.
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { createAgentDriver, sendRequest } from '../support/daemon.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { shellQuote } from './scenario-context.mjs';

/** Copies the agent fixture, which runs any shell line, under the name of a program. */
function installAgentAs(scenario, name) {
  const path = join(scenario.environment.createDirectory(scenario.createName('bin')), name);
  copyFileSync(getFixtureBinary('agent'), path);
  return path;
}

async function waitForTick(scenario) {
  if (scenario.strategy.hasDaemon) await sendRequest(scenario.environment, { cmd: 'procs-list' });
}

export const UNOWNED = {
  "a user's nohup job in the worktree, after its terminal has closed and the daemon has restarted": {
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      const job = scenario.createFixtureProcess('idle');
      const terminal = scenario.environment.spawn(getFixtureBinary('terminal'), ['bash', '--norc', '-i'], {
        cwd: worker.cwd,
      });
      terminal.stdin.write(`nohup ${job.line} >/dev/null 2>&1 &\n`);
      scenario.expectAlive(await job.waitUntilReady());
      await waitForTick(scenario);
      terminal.stdin.end();
      await terminal.done;
      if (!worker.wrapper && scenario.restart) await scenario.restart();
      await scenario.endWorker(worker);
    },
  },

  'a helper that an open editor has detached in the worktree': {
    config: { tick: '1h' },
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      const editor = createAgentDriver(
        scenario.environment.spawn(installAgentAs(scenario, 'code'), [], { cwd: worker.cwd, detached: true }),
      );
      scenario.expectAlive(editor.pid);
      await scenario.startSurvivor(editor);
      await scenario.endWorker(worker);
    },
  },

  "a daemon with an overwritten environment that another worker has started in this one's worktree": {
    linux: true,
    config: { tick: '1h' },
    async run(scenario) {
      const [worker, other] = [await scenario.startWorker(), await scenario.startWorker()];
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      const daemon = scenario.createFixtureProcess('retitle');
      await other.leak(
        `touch ${shellQuote(`${daemon.file}.go`)}; env -C ${shellQuote(worker.cwd)} setsid ${daemon.line}`,
      );
      scenario.expectAlive(await daemon.waitUntilReady());
      await daemon.waitForValue('.retitled');
      await scenario.endWorker(worker);
    },
  },

  // Pid 1 of the namespace is the process that runs the scenario.
  "the jobs of a container's entrypoint in the worktree": {
    namespace: true,
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      await scenario.startLeak(worker, 'idle', { via: 'env -u STRAW_BOSS_OWNER' });
      for (const detached of [false, true]) {
        const job = scenario.createFixtureProcess('idle');
        scenario.environment.spawn('sh', ['-c', `exec ${job.line}`], { cwd: worker.cwd, detached, stdio: 'ignore' });
        scenario.expectAlive(await job.waitUntilReady());
      }
      await scenario.endWorker(worker);
    },
  },

  'a job that detached from a later pane of a Herdr that the worker started': {
    config: { tick: '1h' },
    async run(scenario) {
      const worker = await scenario.startWorker({ env: { HERDR_PANE_ID: 'w1:p1' } });
      await scenario.startLeak(worker);
      const job = scenario.createFixtureProcess('idle');
      const requests = join(scenario.environment.root, 'requests');
      await worker.sh(`mkfifo ${requests}`);
      scenario.expectAlive(await worker.leak(`setsid ${installAgentAs(scenario, 'herdr')} 0<>${requests}`));
      const paneCommand = `HERDR_PANE_ID=w1:p2 setsid -f ${job.line}`;
      await scenario.startUnownedShell().sh(`printf '%s\\0' ${shellQuote(paneCommand)} >${requests}`);
      scenario.expectAlive(await job.waitUntilReady());
      await scenario.endWorker(worker);
    },
  },
};
