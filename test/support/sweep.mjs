// Creates the files of Claude Code and TaskYou, and leftover processes, in a test environment.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { resolveRun } from '../../src/features/sweep/options.ts';
import { createSystemClock, SweepSelector } from '../../src/features/sweep/selector.ts';
import { sweep } from '../../src/features/sweep/sweep.ts';
import { readProcess } from '../../src/process/table.ts';
import { parseConfig } from '../../src/service/config-schema.ts';
import { openInProcessEngine } from '../../src/service/in-process-engine.ts';
import { waitUntil } from './environment.mjs';

export const HOUR_MS = 3_600_000;
export const PROJECT = '-src-app';

export function writeAgedFile(path, content, ageMs = 0) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content));
  const time = new Date(Date.now() - ageMs);
  utimesSync(path, time, time);
  return path;
}

export const createScratchpad = (environment, id, project = PROJECT) =>
  environment.createDirectory('tmp', `claude-${process.getuid()}`, project, id, 'scratchpad');

export const writeTranscript = (environment, id, ageMs, project = PROJECT) =>
  writeAgedFile(join(environment.createDirectory('home/.claude/projects', project), `${id}.jsonl`), '{}\n', ageMs);

export const writeClaudeSessionFile = (environment, name, content) =>
  writeAgedFile(join(environment.createDirectory('home/.claude/sessions'), name), content);

/** Creates a session that ended 5 hours ago, and returns its scratchpad. */
export function createEndedSession(environment, id, project = PROJECT) {
  environment.createDirectory('home/.claude/sessions');
  writeTranscript(environment, id, 5 * HOUR_MS, project);
  return createScratchpad(environment, id, project);
}

/** Creates a database with TaskYou's tables at its default path. */
export function createTaskDatabase(environment, sql = '') {
  const path = join(environment.createDirectory('home/.local/share/task'), 'tasks.db');
  const schema = `
    PRAGMA journal_mode = WAL;
    CREATE TABLE tasks (id INTEGER PRIMARY KEY, title TEXT, status TEXT, worktree_path TEXT, created_at DATETIME,
      updated_at DATETIME, started_at DATETIME, completed_at DATETIME, last_accessed_at DATETIME, deleted_at DATETIME);
    CREATE TABLE task_logs (id INTEGER PRIMARY KEY, task_id INTEGER, created_at DATETIME);`;
  execFileSync('sqlite3', [path], { input: schema + sql });
  return path;
}

let pidFileCount = 0;

/** `read()` waits until a process has written its pid to `path`. */
export function createPidFile(environment) {
  const path = join(environment.root, `pid-${++pidFileCount}`);
  return { path, read: () => waitUntil(() => existsSync(path) && Number(readFileSync(path, 'utf8')), 'a pid file') };
}

/** Starts `command` as an orphan in a new session. It must write its pid to the file `$READY`. */
async function spawnOrphan(environment, cwd, command, env) {
  const pidFile = createPidFile(environment);
  const launch = ['-c', '"$@" </dev/null >/dev/null 2>&1 &', 'sh', ...command];
  await environment.run('sh', launch, { cwd, detached: true, env: { ...env, READY: pidFile.path } });
  return pidFile.read();
}

/** An orphaned shell. Resolves once `prelude` has run. */
export const startShellOrphan = (environment, cwd, { prelude = ':', work = 'exec sleep 600', env, args = [] } = {}) =>
  spawnOrphan(environment, cwd, ['sh', '-c', `${prelude}; echo $$ >"$READY"; ${work}`, 'sh', ...args], env);

export const BUSY_LOOP_COMMAND = 'i=0; while [ $i -lt 100000000 ]; do i=$((i+1)); done';

/** Returns the path of an idle script. With `socket`, it binds one and writes the port to `<path>.port`. */
export function writeIdleScript(environment, name, socket) {
  const listenScripts = {
    tcp: "const s = require('net').createServer().listen(0, '127.0.0.1', () => ready(s.address().port))",
    udp: "const s = require('dgram').createSocket('udp4').bind(0, '127.0.0.1', () => ready(s.address().port))",
  };
  return writeAgedFile(
    join(environment.root, name),
    `function ready(port) {
       require('fs').writeFileSync(__filename + '.port', String(port));
       require('fs').writeFileSync(process.env.READY, String(process.pid));
     }
     setTimeout(process.exit, 600_000);
     ${listenScripts[socket] ?? 'ready(0)'}`,
  );
}

export const readPort = (scriptPath) => Number(readFileSync(`${scriptPath}.port`, 'utf8'));

export const startNodeOrphan = (environment, cwd, path, env) =>
  spawnOrphan(environment, cwd, [process.execPath, path], env);

/** Writes the session file that Claude Code keeps for a session running as `pid`. */
export function writeLiveSessionFile(environment, pid, sessionId, overrides = {}) {
  const procStart = String(readProcess(pid).start);
  return writeClaudeSessionFile(environment, `${pid}.json`, {
    pid,
    sessionId,
    cwd: '/src/app',
    procStart,
    ...overrides,
  });
}

/** An orphan whose worktree is then deleted, while git still lists it. */
export async function startInRemovedWorktree(environment, name, options) {
  const path = environment.createWorktree(name);
  const pid = await startShellOrphan(environment, path, options);
  rmSync(path, { recursive: true });
  return { path, pid };
}

/** Concurrent test files see each other's processes, so tests look up decisions by `pid`. */
export const addDecisionLookup = (report) => ({
  ...report,
  getDecision: (pid) => report.decisions.find((decision) => decision.pid === pid),
});

export async function runSweepCli(environment, ...args) {
  const { status, stdout, stderr } = await environment.runGleaner(['sweep', '--json', ...args]);
  if (status !== 0) throw new Error(`status ${status}: ${stderr}`);
  return addDecisionLookup(JSON.parse(stdout));
}

/** Runs a sweep in this process, with `addedAgeMs` added to the age of every process. */
export async function runAgedSweep(environment, addedAgeMs, options = {}, config = {}) {
  const settings = parseConfig(config, 'the test');
  const run = await resolveRun({ grace: '2s', ...options }, settings.sweep, environment.root);
  const clock = () => {
    const real = createSystemClock();
    return { ...real, toEpochMs: (start) => real.toEpochMs(start) - addedAgeMs };
  };
  await using offline = await openInProcessEngine({ settings });
  return addDecisionLookup(await sweep(offline.engine, offline.paths.stateDir, new SweepSelector(run, clock)));
}
