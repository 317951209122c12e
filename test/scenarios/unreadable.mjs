// Processes that are hard to read.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { createLeakScenario } from './leaks.mjs';
import { shellQuote } from './scenario-context.mjs';

const OUTSIDE_WORKTREE = 'env -C .. setsid';

export const UNREADABLE = {
  'a process name with ") Z (", a newline and invalid UTF-8': {
    linux: true,
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker, 'named');
      await scenario.startLeak(worker, 'idle', { as: 'b) Z (\n\u001b[31m' });
      await scenario.startSurvivor(scenario.startUnownedShell(), 'named');
      await scenario.endWorker(worker);
    },
  },

  'a process whose main thread has exited while other threads run': {
    config: { tick: '1h' },
    run: createLeakScenario('threads', { via: OUTSIDE_WORKTREE }),
  },

  'a process that hides its environment': {
    linux: true,
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.waitForTracked(await scenario.startLeak(worker, 'undumpable', { via: '', attached: true }));
      await scenario.startSurvivor(scenario.startUnownedShell(), 'undumpable');
      await scenario.endWorker(worker);
    },
  },

  'a 2 MB environment with the marker last': {
    linux: true,
    config: { tick: '1h' },
    async run(scenario) {
      // The leak has no GLEANER_HOME, so the daemons of other tests would also match an id that is not unique.
      const worker = await scenario.startWorker({ id: `large${process.pid}` });
      const filler = Array.from({ length: 20 }, (_, index) => `F${index}=$big`).join(' ');
      const prelude = "ulimit -s 65536; big=$(printf '%0105000d' 0);";
      await scenario.startLeak(worker, 'idle', {
        via: `${prelude} env -i -C .. ${filler} STRAW_BOSS_OWNER=${worker.id} setsid`,
      });
      await scenario.endWorker(worker);
    },
  },

  'the marker key as the suffix of another key, or inside a value': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      await scenario.startLeak(worker);
      const marker = `STRAW_BOSS_OWNER=${worker.id}`;
      for (const entry of [`NOT_${marker}`, `NOTE=${marker}`, `NOTE=a\n${marker}`, `${marker}0`, `${marker} `]) {
        await scenario.startSurvivor(scenario.startUnownedShell(), 'idle', { via: `env ${shellQuote(entry)} setsid` });
      }
      await scenario.endWorker(worker);
    },
  },

  'a worktree named with spaces, quotes, a newline and " (deleted)"': {
    config: { tick: '1h' },
    async run(scenario) {
      const name = `it's "a"\ntree`;
      const [cwd, sibling] = [
        scenario.environment.createWorktree(`${name} (deleted)`),
        scenario.environment.createWorktree(name),
      ];
      const worker = await scenario.startWorker({ cwd });
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      await scenario.startSurvivor(scenario.startUnownedShell(sibling));
      await scenario.endWorker(worker);
    },
  },

  'a worktree that is removed and recreated': {
    config: { tick: '1h' },
    async run(scenario) {
      const { environment } = scenario;
      const worker = await scenario.startWorker({ cwd: environment.createWorktree('again') });
      await scenario.startLeak(worker, 'idle', { via: 'env -i setsid' });
      environment.runGit(environment.repo, 'worktree', 'remove', '--force', worker.cwd);
      await scenario.startSurvivor(scenario.startUnownedShell(environment.createWorktree('again')));
      await scenario.endWorker(worker);
    },
  },

  'processes that exit during a read': {
    async run(scenario) {
      const worker = await scenario.startWorker();
      const churn = 'sh -c "for turn in \\$(seq 3000); do env true & true; done; sleep 120"';
      scenario.expectAlive(await scenario.startUnownedShell().attach(churn));
      scenario.expectTerminated(await worker.leak(churn));
      await scenario.endWorker(worker);
    },
  },

  '/proc mounted with hidepid=2': {
    namespace: true,
    getReaperOptions: () => void execFileSync('mount', ['-t', 'proc', '-o', 'hidepid=2', 'proc', '/proc']),
    run: createLeakScenario('idle'),
  },

  'a leak inside a pid namespace of its own': {
    namespace: true,
    run: createLeakScenario('idle', { via: 'setsid unshare --pid --fork' }),
  },

  'a read of an environment that never returns': {
    namespace: true,
    async run(scenario) {
      const worker = await scenario.startWorker();
      const fifo = join(scenario.environment.root, 'fifo');
      execFileSync('mkfifo', [fifo]);
      const leak = await scenario.startLeak(worker, 'idle', { via: '', attached: true });
      await scenario.waitForTracked(leak);
      for (const { pid } of [leak, await scenario.startSurvivor(scenario.startUnownedShell())]) {
        execFileSync('mount', ['--no-canonicalize', '--bind', fifo, `/proc/${pid}/environ`]);
      }
      await scenario.startLeak(worker, 'idle', { via: OUTSIDE_WORKTREE });
      await scenario.endWorker(worker);
    },
  },
};
