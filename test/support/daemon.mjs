// Starts a real daemon in a test environment, and agents that register with it.
import { once } from 'node:events';
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { createConnection } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { waitUntil } from './environment.mjs';
import { CLI_PATH, getFixtureBinary } from './fixtures.mjs';

/** Sends one message on a connection of its own, without the code under test. */
export async function sendRequest(environment, message, socketPath = join(environment.home, 'control.sock')) {
  const socket = createConnection(socketPath);
  await once(socket, 'connect');
  socket.write(`${JSON.stringify(message)}\n`);
  try {
    for await (const line of createInterface({ input: socket })) return JSON.parse(line);
    throw new Error('no reply');
  } finally {
    socket.destroy();
  }
}

export const listOwners = async (environment) => (await sendRequest(environment, { cmd: 'procs-list' })).owners;

export function writeConfig(environment, config) {
  writeFileSync(join(environment.home, 'config.tmp'), JSON.stringify(config));
  renameSync(join(environment.home, 'config.tmp'), join(environment.home, 'config.json'));
}

/** The parsed log lines, filtered by `event` if it is given. */
export function readLog(environment, event) {
  const path = join(environment.home, 'gleaner.log');
  const lines = existsSync(path) ? readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line)).filter(({ msg }) => !event || msg === event);
}

/** The contents of owners.json with the journal applied. */
export function readStore(environment) {
  const read = (name) =>
    existsSync(join(environment.home, name)) ? readFileSync(join(environment.home, name), 'utf8') : '';
  const journal = read('procs/members.jsonl').split('\n').slice(0, -1);
  const file = JSON.parse(read('procs/owners.json') || '{"owners":[]}');
  for (const { savedAt, members } of journal
    .map((line) => JSON.parse(line))
    .filter((line) => line.edition === file.edition)) {
    file.savedAt = savedAt;
    for (const owner of file.owners) owner.members.push(...(members[owner.key] ?? []));
  }
  return file;
}

export function readStoredOwners(environment) {
  return readStore(environment).owners;
}

/** Whether `pid` is a member of any stored owner. */
export function isRecorded(environment, pid) {
  return readStoredOwners(environment).some(({ members }) =>
    members.some((field, index) => index % 4 === 0 && field === pid),
  );
}

/** Resolves with the first `procs-reaped` log line of the owner `id`. */
export const waitForReap = (environment, id) =>
  waitUntil(() => readLog(environment, 'procs-reaped').find(({ owner }) => owner === id), `the reap of ${id}`);

/** Resolves with the daemon's child process once it listens. `config` replaces the config file. */
export async function startDaemon(environment, config, { launcher = [], ...options } = {}) {
  if (config) writeConfig(environment, config);
  const [command, ...args] = [...launcher, process.execPath, CLI_PATH, 'daemon'];
  const daemon = environment.spawn(command, args, options);
  await waitUntil(() => daemon.output.stderr.includes('runs as pid') || daemon.exitCode !== null, 'the daemon');
  if (daemon.exitCode !== null) throw new Error(daemon.output.stderr);
  return daemon;
}

/** A detached daemon's cwd is outside `environment.root`, so `environment.close()` would not find it. */
export const stopDaemonAtClose = (environment, options) =>
  environment.onClose(() => environment.runGleaner(['daemon', 'stop'], options));

export async function killChild(child, signal = 'SIGKILL') {
  const exited = child.exitCode === null && child.signalCode === null && once(child, 'exit');
  child.kill(signal);
  await exited;
}

/** Drives test/fixtures/agent.c, or a wrapper around it. */
export function createAgentDriver(child) {
  let commandCount = 0;
  const sh = async (line) => {
    const index = commandCount++;
    child.stdin.write(`${line}\0`);
    while (child.output.stdout.split('\0').length < index + 2) await once(child.stdout, 'data');
    return child.output.stdout.split('\0')[index].trim();
  };
  return {
    child,
    pid: child.pid,
    /** Runs a command line to completion, and resolves with its output. */
    sh,
    /** Starts one command as an orphan, and resolves with its pid. */
    leak: async (command) => Number(await sh(`${command} >/dev/null 2>&1 & echo $!`)),
    /** Starts one command as the agent's own child. */
    attach: async (command) => Number(await sh(`&exec ${command} >/dev/null 2>&1`)),
    kill: (signal) => killChild(child, signal),
  };
}

let agentCount = 0;

/** Starts an agent with a marker in a new session. If `registers` is true, sends a hello with the other fields. */
export async function startAgent(
  environment,
  { id = `w${++agentCount}`, cwd = environment.root, env, registers = true, ...hello } = {},
) {
  const child = environment.spawn(getFixtureBinary('agent'), [], {
    cwd,
    detached: true,
    env: { STRAW_BOSS_OWNER: id, ...env },
  });
  const reply =
    registers && (await sendRequest(environment, { cmd: 'procs-hello', id, pid: child.pid, cwd, ...hello }));
  if (reply && !reply.ok) throw new Error(reply.error);
  return { id, cwd, ...createAgentDriver(child) };
}
