// Servers whose clients are hard to see: between two connections, without sock_diag, or in another network namespace.
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { join } from 'node:path';
import { readStoredOwners } from '../support/daemon.mjs';
import { waitUntil } from '../support/environment.mjs';
import { getFixtureBinary } from '../support/fixtures.mjs';
import { shellQuote } from './scenario-context.mjs';
import { prepareLineServer, readText, startPostgres, startRedis } from './servers.mjs';

/** Has `worker` repeat `command`. Resolves with a function that tells whether two more runs succeed. */
async function repeatQuery(scenario, worker, command) {
  const logFile = join(scenario.environment.createDirectory('notes'), scenario.createName('queries'));
  const script = `for i in $(seq 600); do ${command} >/dev/null 2>&1; echo $? >>${shellQuote(logFile)}; sleep 0.1; done`;
  await worker.attach(`sh -c ${shellQuote(script)}`);
  const readStatuses = () => readText(logFile).split('\n').slice(0, -1);
  async function checkQueries() {
    const count = readStatuses().length;
    await waitUntil(() => readStatuses().length >= count + 2, 'two more queries');
    return readStatuses().every((status) => status === '0');
  }
  await checkQueries();
  return checkQueries;
}

/** Expects `server` to be alive now, and to be terminated once `user` has ended. */
async function expectReapAfterUser(scenario, server, isWorking, user) {
  const hasSurvived = (await isWorking()) && server.isRunning();
  scenario.expectAlive({ mode: server.mode, pid: server.pid, isRunning: () => hasSurvived });
  if (!scenario.strategy.hasDaemon) return;
  await scenario.endWorker(user);
  scenario.expectTerminated(server);
}

const createQueryScenario = (options, startServer, createCommand) => ({
  ...options,
  linux: true,
  config: { grace: '5s' },
  async run(scenario) {
    const [worker, user] = [await scenario.startWorker(), await scenario.startWorker()];
    const [server, unused] = [await startServer(scenario, worker), await startServer(scenario, worker)];
    await scenario.waitForTracked(server);
    await scenario.waitForTracked(scenario.expectTerminated(unused));
    const checkQueries = await repeatQuery(scenario, user, createCommand(server));
    await scenario.endWorker(worker);
    await expectReapAfterUser(scenario, server, checkQueries, user);
  },
});

const createPostgresScenario = (tcp) =>
  createQueryScenario(
    { programs: ['initdb', 'pg_ctl', 'psql'], unprivileged: true },
    (scenario, worker) => startPostgres(scenario, worker, { tcp }),
    ({ connectionArguments }) => `psql -X ${connectionArguments.map(shellQuote).join(' ')} -c 'SELECT 1'`,
  );

async function startLineServer(scenario, worker) {
  const { scriptArguments, waitUntilReady } = prepareLineServer(scenario, 'line server');
  await worker.leak(`${shellQuote(process.execPath)} ${scriptArguments}`);
  return waitUntilReady();
}

/** Resolves once `server` has accepted an idle connection from this process. */
async function holdConnection(scenario, server) {
  const socket = server.port ? createConnection(server.port, '127.0.0.1') : createConnection(server.socket);
  scenario.environment.onClose(() => socket.destroy());
  await once(socket, 'connect');
  socket.on('error', () => {});
  // Connections are accepted in order.
  await server.isWorking();
}

/** `startServers` are each called twice: for a server with a client, and for a leak. */
async function playHeldConnections(scenario, startServers) {
  const worker = await scenario.startWorker();
  for (const startServer of startServers) {
    await holdConnection(scenario, scenario.expectAlive(await startServer(scenario, worker)));
    await scenario.waitForTracked(scenario.expectTerminated(await startServer(scenario, worker)));
  }
  await scenario.endWorker(worker);
}

export const SERVER_USAGE = {
  'PostgreSQL with a TCP connection for each query of another worker': createPostgresScenario(true),
  'PostgreSQL with a Unix connection for each query of another worker': createPostgresScenario(false),
  'Redis with a connection for each query of another worker': createQueryScenario(
    { programs: ['redis-server', 'redis-cli'] },
    startRedis,
    ({ socket }) => `redis-cli -s ${shellQuote(socket)} ping`,
  ),

  'a server that another worker used earlier, across a daemon restart': {
    modes: ['daemon'],
    async run(scenario) {
      const [worker, user] = [await scenario.startWorker(), await scenario.startWorker()];
      const server = await startLineServer(scenario, worker);
      await scenario.waitForTracked(scenario.expectTerminated(await startLineServer(scenario, worker)));
      const clientPid = await user.leak(`bash -c 'exec sleep 120 3<>/dev/tcp/127.0.0.1/${server.port}'`);
      const listUsedServers = () =>
        readStoredOwners(scenario.environment).flatMap(({ usedServers = [] }) => usedServers);
      await waitUntil(() => listUsedServers().some((key) => key.startsWith(`${server.pid}:`)), 'a record of the use');
      process.kill(clientPid, 'SIGKILL');
      await scenario.restart();
      await scenario.endWorker(worker);
      await expectReapAfterUser(scenario, server, server.isWorking, user);
    },
  },

  'servers with and without a client, where sock_diag is refused': {
    linux: true,
    programs: ['redis-server'],
    getReaperOptions: () => ({ env: { LD_PRELOAD: getFixtureBinary('no-sock-diag.preload') } }),
    run: (scenario) => playHeldConnections(scenario, [startLineServer, startRedis]),
  },

  'servers with and without a client, in another network namespace': {
    offline: true,
    programs: ['redis-server'],
    run: (scenario) =>
      playHeldConnections(scenario, [
        (_, worker) => startRedis(scenario, { attach: (command) => worker.attach(`unshare --net ${command}`) }),
      ]),
  },
};
