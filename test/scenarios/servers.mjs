// Starts real servers. Each function resolves with a target for `expectTerminated` or `expectAlive`.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createConnection, createServer } from 'node:net';
import { join } from 'node:path';
import { isAlive, waitForExit, waitUntil } from '../support/environment.mjs';
import { getFixturePath } from '../support/fixtures.mjs';
import { shellQuote } from './scenario-context.mjs';

const REQUEST_TIMEOUT_MS = 20_000;
const HTTP_REQUEST = 'GET / HTTP/1.0\r\nHost: localhost\r\n\r\n';

export const describeProcess = (name, pid, more) => ({ mode: name, pid, isRunning: () => isAlive(pid), ...more });

export const readText = (path) => (existsSync(path) ? readFileSync(path, 'utf8') : '');

export const waitForPidFile = (path) => waitUntil(() => Number.parseInt(readText(path), 10), `a pid in ${path}`);

export const listChildPids = (parentPid) =>
  execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' })
    .matchAll(new RegExp(`^ *(\\d+) +${parentPid}$`, 'gm'))
    .map(([, pid]) => Number(pid))
    .toArray();

/** `address` is a loopback port or a socket's path. Resolves with the reply, or with '' if the connection fails. */
export function sendSocketRequest(address, request) {
  const socket = typeof address === 'number' ? createConnection(address, '127.0.0.1') : createConnection(address);
  const { promise, resolve } = Promise.withResolvers();
  socket.setTimeout(REQUEST_TIMEOUT_MS, () => socket.destroy());
  socket.on('error', () => {}).on('close', () => resolve(''));
  socket.once('data', (reply) => {
    resolve(String(reply));
    socket.destroy();
  });
  socket.write(request);
  return promise;
}

const createCheck = (address, request, expected) => async () =>
  (await sendSocketRequest(address, request)).includes(expected);

async function findFreePort() {
  await using server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  return server.address().port;
}

/** The command line of a line server, and the way to wait for it. */
export function prepareLineServer(scenario, name, redisSocket = '') {
  const addressFile = join(scenario.environment.createDirectory('notes'), scenario.createName('address'));
  return {
    scriptArguments: [getFixturePath('line-server.mjs'), addressFile, redisSocket]
      .filter(Boolean)
      .map(shellQuote)
      .join(' '),
    addressFile,
    async waitUntilReady() {
      const { pid, port } = JSON.parse(await waitUntil(() => readText(addressFile), `the address of the ${name}`));
      return describeProcess(name, pid, { port, isWorking: createCheck(port, 'request\n', '+PONG') });
    },
  };
}

// Redis and nginx overwrite their environment. They stay the worker's children, so that lineage can attribute them.
export async function startRedis(scenario, worker, { daemonize = false } = {}) {
  const directory = scenario.environment.createDirectory(scenario.createName('redis'));
  const [socket, pidFile] = ['socket', 'pid'].map((name) => join(directory, name));
  const options = `--unixsocket ${shellQuote(socket)} --pidfile ${shellQuote(pidFile)} --daemonize ${daemonize ? 'yes' : 'no'}`;
  await worker.attach(`redis-server --port 0 --save '' ${options}`);
  const isWorking = createCheck(socket, 'PING\r\n', '+PONG');
  await waitUntil(isWorking, `Redis on ${socket}`);
  return describeProcess('Redis', await waitForPidFile(pidFile), { socket, isWorking });
}

/** Resolves with the master process and its workers. */
export async function startNginx(scenario, worker, { daemonize = false } = {}) {
  const directory = scenario.environment.createDirectory(scenario.createName('nginx'));
  const socket = join(directory, 'socket');
  const temporaryPaths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path tmp;`);
  writeFileSync(
    join(directory, 'nginx.conf'),
    `${process.getuid() === 0 ? 'user root;' : ''} daemon ${daemonize ? 'on' : 'off'};
     pid pid; error_log error.log; worker_processes 2; events {}
     http { access_log off; ${temporaryPaths.join(' ')} server { listen "unix:${socket}"; return 204; } }`,
  );
  await worker.attach(`nginx -p ${shellQuote(directory)} -e error.log -c nginx.conf`);
  await waitUntil(createCheck(socket, HTTP_REQUEST, ' 204 '), `nginx on ${socket}`);
  const pid = await waitForPidFile(join(directory, 'pid'));
  await waitUntil(() => listChildPids(pid).length === 2, "nginx's workers");
  return [pid, ...listChildPids(pid)].map((member) => describeProcess('nginx', member));
}

export async function startVite(worker) {
  const port = await findFreePort();
  writeFileSync(join(worker.cwd, 'index.html'), '<p>page</p>');
  const pid = await worker.attach(`vite --host 127.0.0.1 --port ${port} --strictPort`);
  const isWorking = createCheck(port, HTTP_REQUEST, ' 200 ');
  await waitUntil(isWorking, `vite on port ${port}`);
  return describeProcess('vite', pid, { port, isWorking });
}

/** `connectionArguments` are for psql. PostgreSQL refuses to run as root, so the scenario must be `unprivileged`. */
export async function startPostgres(scenario, worker, { tcp = false } = {}) {
  const { environment } = scenario;
  const template = join(environment.root, 'cluster');
  if (!existsSync(template)) {
    const { status, stderr } = await environment.run('initdb', [
      '--no-sync',
      '--auth=trust',
      '--username=test',
      template,
    ]);
    if (status !== 0) throw new Error(`initdb exited with status ${status}: ${stderr}`);
  }
  const directory = join(worker.cwd, scenario.createName('pg'));
  cpSync(template, directory, { recursive: true });
  const port = await findFreePort();
  const options = `-F -p ${port} -k ${directory} -h "${tcp ? '127.0.0.1' : ''}" -c dynamic_shared_memory_type=mmap`;
  await worker.sh(
    `chmod 700 ${shellQuote(directory)}; pg_ctl start -D ${shellQuote(directory)} -l pg.log -o ${shellQuote(options)}`,
  );
  const pid = await waitForPidFile(join(directory, 'postmaster.pid'));
  // SIGKILL would leave its System V shared memory segment behind.
  environment.onClose(() => environment.listPids().includes(pid) && process.kill(pid, 'SIGQUIT') && waitForExit(pid));
  const connectionArguments = ['-h', tcp ? '127.0.0.1' : directory, '-p', String(port), '-U', 'test', 'postgres'];
  return describeProcess(`PostgreSQL on ${tcp ? 'TCP' : 'a Unix socket'}`, pid, { connectionArguments });
}
