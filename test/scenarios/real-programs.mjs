// Scenarios with the programs that .ci/real-programs.sh installs. Each also holds a leak, so that doing nothing fails.
import { existsSync, mkdirSync, readdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { CLI_PATH, getFixturePath } from '../support/fixtures.mjs';
import { FINAL_TEXT } from '../support/scripted-model.mjs';
import { configureCodex, createShellCall, openCodexTerminal } from './codex.mjs';
import { shellQuote } from './scenario-context.mjs';
import {
  describeProcess,
  listChildPids,
  prepareLineServer,
  readText,
  sendSocketRequest,
  startNginx,
  startPostgres,
  startRedis,
  startVite,
  waitForPidFile,
} from './servers.mjs';

/** Real servers exit well within this, so it costs no time, and a loaded machine does not cause a SIGKILL. */
const LONG_GRACE = { grace: '5s' };

/** Each writes its files to `directory`, and returns the command line that runs `node scriptArguments`. */
const LAUNCHERS = {
  'make dev'(directory, scriptArguments) {
    writeFileSync(join(directory, 'Makefile'), `dev:\n\tnode ${scriptArguments}\n`);
    return 'make dev';
  },
  'npm run dev'(directory, scriptArguments) {
    writeFileSync(join(directory, 'package.json'), JSON.stringify({ scripts: { dev: `node ${scriptArguments}` } }));
    return 'npm run --no-update-notifier dev';
  },
  'node --watch': (_, scriptArguments) => `node --watch ${scriptArguments}`,
  'an EXIT trap': (_, scriptArguments) =>
    `bash -c ${shellQuote(`node ${scriptArguments} & p=$!; trap 'kill $p' EXIT; wait`)}`,
  tee: (_, scriptArguments) => `sh -c ${shellQuote(`node ${scriptArguments} | tee dev.log`)}`,
};

/** Resolves once `server` has accepted an idle connection from a new process of `agent`. */
async function connectClient(scenario, agent, server) {
  const fixtureProcess = scenario.createFixtureProcess('idle');
  await agent.leak(`setsid bash -c ${shellQuote(`exec ${fixtureProcess.line} 3<>/dev/tcp/127.0.0.1/${server.port}`)}`);
  const client = await fixtureProcess.waitUntilReady();
  // Connections are accepted in order.
  await server.isWorking();
  return client;
}

/** `protect` gets the servers, one below each launcher. */
const createLauncherScenario = (protect) => ({
  programs: ['make'],
  async run(scenario) {
    const worker = await scenario.startWorker();
    const pendingServers = [];
    for (const [name, createCommand] of Object.entries(LAUNCHERS)) {
      const server = prepareLineServer(scenario, `server under ${name}`);
      await worker.leak(`setsid ${createCommand(worker.cwd, server.scriptArguments)}`);
      pendingServers.push(server);
    }
    const servers = await Promise.all(pendingServers.map((server) => server.waitUntilReady()));
    await protect(scenario, servers);
    for (const server of servers) scenario.expectAlive(server);
    await scenario.startLeak(worker);
    await scenario.endWorker(worker);
    scenario.expectOutput('dev.log', async () => {
      if (!(await sendSocketRequest(servers.at(-1).port, 'after the reap\n'))) return false;
      return waitUntil(() => readText(join(worker.cwd, 'dev.log')).includes('after the reap'), 'dev.log', 5000);
    });
  },
});

/** Records the current state of `survivor`, which is expected to exit later in the scenario. */
async function recordSurvival(scenario, survivor) {
  const hasSurvived = (await (survivor.isWorking?.() ?? true)) && survivor.isRunning();
  scenario.expectAlive({ mode: survivor.mode, pid: survivor.pid, isRunning: () => hasSurvived });
}

/** Without a daemon, nothing is left to notice that the last client has disconnected. */
function expectDeferredReap(scenario, server) {
  if (scenario.strategy.hasDaemon) scenario.expectTerminated(server);
}

/** Resolves with a function that commits, disconnects, and resolves with whether the row was stored. */
async function openTransaction(environment, { connectionArguments }) {
  const psql = environment.spawn('psql', ['-XAt', '-v', 'ON_ERROR_STOP=1', ...connectionArguments]);
  psql.stdin.write("BEGIN; CREATE TABLE notes (note text); INSERT INTO notes VALUES ('stored');\n");
  await waitUntil(() => psql.output.stdout.includes('INSERT 0 1'), 'the open transaction');
  return async () => {
    psql.stdin.end('COMMIT; SELECT note FROM notes;\n');
    return (await psql.done).stdout.includes('COMMIT\nstored');
  };
}

/** Runs `trigger` in a new repository that is due for a gc. That gc blocks in a hook until `finish` is called. */
async function startBlockedGc({ environment }, worker, name, trigger) {
  const directory = join(worker.cwd, name);
  mkdirSync(directory);
  const runGit = (...args) => environment.runGit(directory, ...args).trim();
  runGit('init', '-q');
  for (const message of ['first', 'second']) {
    runGit('-c', 'maintenance.auto=false', 'commit', '-q', '--allow-empty', '-m', message);
    runGit('repack', '-q', '-d');
  }
  // The hook is consulted only about an expired, unreachable object.
  writeFileSync(join(directory, 'garbage'), name);
  const hash = runGit('hash-object', '-w', 'garbage');
  const objectPath = join(directory, '.git/objects', hash.slice(0, 2), hash.slice(2));
  utimesSync(objectPath, 1, 1);
  runGit('config', 'gc.recentObjectsHook', 'ps -o pgid= -p $$ >gc-pid; until [ -e resume ]; do sleep 0.05; done');
  runGit('config', 'gc.autoPackLimit', '1');
  runGit('config', 'maintenance.strategy', 'gc');
  await worker.sh(`cd ${name}; git -c user.name=test -c user.email=test@example.invalid ${trigger} >/dev/null 2>&1`);
  const pid = await waitForPidFile(join(directory, 'gc-pid'));
  return describeProcess(`git ${name}`, pid, {
    async finish() {
      writeFileSync(join(directory, 'resume'), '');
      await waitForExit(pid);
      const temporaryPacks = readdirSync(join(directory, '.git/objects/pack')).filter((file) => file.includes('tmp'));
      return !existsSync(objectPath) && temporaryPacks.length === 0;
    },
  });
}

const findPidByCommandLine = (environment, text) =>
  waitUntil(
    () => environment.listPids().find((pid) => readText(`/proc/${pid}/cmdline`).replaceAll('\0', ' ').includes(text)),
    `a process that runs "${text}"`,
  );

export const REAL_PROGRAMS = {
  'leaked Redis, nginx and vite': {
    programs: ['redis-server', 'nginx', 'vite'],
    config: LONG_GRACE,
    async run(scenario) {
      const worker = await scenario.startWorker();
      const servers = [
        await startRedis(scenario, worker),
        ...(await startNginx(scenario, worker)),
        await startVite(worker),
      ];
      for (const server of servers) await scenario.waitForTracked(scenario.expectTerminated(server));
      await scenario.endWorker(worker);
    },
  },

  'Redis and nginx that daemonize in a main checkout': {
    programs: ['redis-server', 'nginx'],
    needsExact: true,
    config: LONG_GRACE,
    async run(scenario) {
      const worker = await scenario.startWorker({ cwd: scenario.environment.repo });
      scenario.expectTerminated(await startRedis(scenario, worker, { daemonize: true }));
      for (const member of await startNginx(scenario, worker, { daemonize: true })) scenario.expectTerminated(member);
      await scenario.endWorker(worker);
    },
  },

  'kept servers under make, npm, node --watch, an EXIT trap and tee': createLauncherScenario(
    async (scenario, servers) => {
      for (const { pid } of servers) await scenario.environment.runGleaner(['keep', String(pid)]);
    },
  ),

  'servers in use under make, npm, node --watch, an EXIT trap and tee': createLauncherScenario(
    async (scenario, servers) => {
      const other = await scenario.startWorker();
      for (const server of servers) await connectClient(scenario, other, server);
    },
  ),

  'the Redis behind an API that another worker uses': {
    programs: ['redis-server'],
    async run(scenario) {
      const worker = await scenario.startWorker();
      const redis = scenario.expectAlive(await startRedis(scenario, worker));
      await scenario.waitForTracked(redis);
      const { scriptArguments, waitUntilReady } = prepareLineServer(scenario, 'API', redis.socket);
      await worker.leak(`node ${scriptArguments}`);
      await connectClient(scenario, await scenario.startWorker(), scenario.expectAlive(await waitUntilReady()));
      await scenario.waitForTracked(scenario.expectTerminated(await startRedis(scenario, worker)));
      await scenario.endWorker(worker);
    },
  },

  "PostgreSQL with a user's open transaction, by TCP and by a Unix socket, beside an unused one": {
    programs: ['initdb', 'pg_ctl', 'psql'],
    unprivileged: true,
    config: LONG_GRACE,
    async run(scenario) {
      const worker = await scenario.startWorker();
      const unused = scenario.expectTerminated(await startPostgres(scenario, worker));
      for (const pid of listChildPids(unused.pid)) scenario.expectTerminated(describeProcess('PostgreSQL helper', pid));
      const servers = [await startPostgres(scenario, worker, { tcp: true }), await startPostgres(scenario, worker)];
      const commits = await Promise.all(servers.map((server) => openTransaction(scenario.environment, server)));
      await scenario.endWorker(worker);
      for (const server of servers) await recordSurvival(scenario, server);
      for (const [index, server] of servers.entries()) {
        const isStored = await commits[index]();
        scenario.expectOutput(`the commit to ${server.mode}`, () => isStored);
        expectDeferredReap(scenario, server);
      }
    },
  },

  "vite while a user's client holds a connection": {
    programs: ['vite'],
    async run(scenario) {
      const worker = await scenario.startWorker();
      const vite = await startVite(worker);
      const client = await connectClient(scenario, scenario.startUnownedShell(), vite);
      await scenario.startLeak(worker, 'listen', { argument: '0' });
      await scenario.endWorker(worker);
      await recordSurvival(scenario, vite);
      if (client.isRunning()) process.kill(client.pid, 'SIGKILL');
      expectDeferredReap(scenario, vite);
    },
  },

  "a user's app in a pm2 daemon that the worker started": {
    programs: ['pm2'],
    async run(scenario) {
      const { environment } = scenario;
      // Otherwise pm2's first start asks a remote server for the latest version.
      const env = { PM2_DISCRETE_MODE: 'true', PM2_DISABLE_VERSION_CHECK: 'true' };
      const worker = await scenario.startWorker({ env });
      await worker.sh('pm2 list >/dev/null');
      scenario.expectAlive(describeProcess('pm2', await waitForPidFile(join(environment.env.HOME, '.pm2/pm2.pid'))));
      const { addressFile, waitUntilReady } = prepareLineServer(scenario, 'pm2 app');
      await environment.run('pm2', ['start', getFixturePath('line-server.mjs'), '--', addressFile], { env });
      scenario.expectAlive(await waitUntilReady());
      await scenario.startLeak(worker);
      await scenario.endWorker(worker);
    },
  },

  "git's credential cache, and a detached gc and maintenance run": {
    programs: ['git'],
    linux: true,
    async run(scenario) {
      const { environment } = scenario;
      const worker = await scenario.startWorker();
      const key = 'protocol=https\nhost=example.invalid\n';
      await worker.sh(`printf ${shellQuote(`${key}username=a\npassword=cached\n`)} | git credential-cache store`);
      const isWorking = async () =>
        (await environment.run('git', ['credential-cache', 'get'], { input: key })).stdout.includes('password=cached');
      const cachePid = await findPidByCommandLine(environment, 'credential-cache--daemon');
      scenario.expectAlive(describeProcess('credential cache', cachePid, { isWorking }));
      const jobs = [
        await startBlockedGc(scenario, worker, 'gc', 'gc --auto'),
        await startBlockedGc(scenario, worker, 'maintenance', 'commit --allow-empty -m third'),
      ];
      await scenario.startLeak(worker);
      await scenario.endWorker(worker);
      for (const job of jobs) {
        await recordSurvival(scenario, job);
        scenario.expectOutput(`the result of ${job.mode}`, job.finish);
      }
    },
  },

  "another terminal's Codex, when the Codex that started their shared app server quits": {
    programs: ['codex'],
    tool: 'tmux',
    offline: true,
    modes: ['run', 'runWithDaemon'],
    async run(scenario) {
      const { environment } = scenario;
      const [leak, job] = [scenario.createFixtureProcess('idle'), scenario.createFixtureProcess('idle')];
      const [wrapperPidFile, replyFile] = ['wrapper.pid', 'reply'].map((name) => join(environment.root, name));
      await configureCodex(environment, {
        'start the job': [createShellCall(job.line)],
        'write the reply': [createShellCall(`touch ${shellQuote(replyFile)}`)],
      });
      const command = `echo $PPID >${shellQuote(wrapperPidFile)}; setsid -f ${leak.line} >/dev/null 2>&1; exec codex`;
      const first = await openCodexTerminal(
        environment,
        'first',
        `node ${shellQuote(CLI_PATH)} run -- sh -c ${shellQuote(command)}`,
      );
      scenario.expectTerminated(await leak.waitUntilReady());
      const updaterPid = await findPidByCommandLine(environment, 'app-server daemon pid-update-loop');
      const serverPid = await findPidByCommandLine(environment, 'app-server --listen');

      const second = await openCodexTerminal(environment, 'second', 'codex');
      await second.submit('start the job', () => job.read(''));
      await second.waitForText(FINAL_TEXT);
      scenario.expectAlive(await job.waitUntilReady());
      const wrapperPid = await waitForPidFile(wrapperPidFile);
      await first.submit('/quit', () => !isAlive(wrapperPid));

      const isWorking = async () => {
        if (isAlive(serverPid)) await second.submit('write the reply', () => existsSync(replyFile));
        return existsSync(replyFile);
      };
      scenario.expectAlive(describeProcess("Codex's app server", serverPid, { isWorking }));
      scenario.expectAlive(describeProcess("Codex's updater", updaterPid));
    },
  },
};
