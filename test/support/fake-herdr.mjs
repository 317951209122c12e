// A fake Herdr 0.8.2 server, with its quirks: one request per connection, replayed events that carry no
// terminal id, no pane events for a closed workspace, and pane ids that repeat after a restart.
// It runs in the test's process, so do not block that with a synchronous spawn. Its panes hold real processes.
import { once } from 'node:events';
import { mkdirSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { basename, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { isAlive } from './environment.mjs';

/** Appears in every command line that the fake reports. The client must never expose it. */
export const SECRET = 'hunter2-in-argv';

let terminalCount = 0;
const createApiError = (code) => Object.assign(new Error(code.replaceAll('_', ' ')), { code });

export class FakeHerdr {
  /** Requests are accepted and never answered. */
  isUnresponsive = false;
  /** Method name to a function from params to a result, or to a raw line, in place of the fake's own. */
  overrides = {};
  latencyMs = 0;
  workspaces = [];
  panes = [];
  notifications = [];
  /** Every message: `{kind, message}`, the kind being the name of its schema. */
  traffic = [];
  #environment;
  #server;
  #connections = new Set();
  #subscribers = new Map();
  #history = [];

  /** Listens at `socket`, or at the path of `session`, or at the path of the default session. */
  static async start(environment, { session, socket } = {}) {
    const herdr = new FakeHerdr();
    herdr.#environment = environment;
    herdr.socket =
      socket ?? join(environment.env.HOME, '.config/herdr', session ? `sessions/${session}` : '', 'herdr.sock');
    environment.onClose(() => herdr.stop());
    await herdr.listen();
    return herdr;
  }

  async listen() {
    mkdirSync(dirname(this.socket), { recursive: true });
    rmSync(this.socket, { force: true });
    this.#server = createServer((connection) => this.#serve(connection)).listen(this.socket);
    await once(this.#server, 'listening');
  }

  /** The panes' processes keep running, as during a server hand-over. */
  async stop() {
    for (const connection of this.#connections) connection.destroy();
    await new Promise((resolve) => this.#server.close(resolve));
  }

  /** A new server takes over the same processes under new terminal ids. */
  async restart() {
    await this.stop();
    this.#history = [];
    for (const pane of this.panes) pane.info.terminal_id = `term_${(++terminalCount).toString(16)}`;
    await this.listen();
  }

  get subscribers() {
    return this.#subscribers.size;
  }

  requests(method) {
    return this.traffic.filter(({ message }) => message.method === method).map(({ message }) => message);
  }

  /** With `checkout`, a workspace of the test repository: a linked worktree unless it is `environment.repo`. */
  openWorkspace({ id, checkout, branch, label = 'work', tokens } = {}) {
    const number = Math.max(0, ...this.workspaces.map(({ info }) => info.number)) + 1;
    const workspace_id = id ?? `w${number}`;
    const repo = checkout && this.#environment.repo;
    const worktree = checkout && {
      ...{ repo_key: join(repo, '.git'), repo_name: basename(repo), repo_root: repo },
      ...{ checkout_path: checkout, is_linked_worktree: checkout !== repo },
    };
    const info = { workspace_id, number, label, tokens, worktree, focused: false, agent_status: 'unknown' };
    Object.assign(info, { pane_count: 0, tab_count: 1, active_tab_id: `${workspace_id}:t1` });
    const workspace = { id: workspace_id, checkout, branch, info, lastPane: 0 };
    this.workspaces.push(workspace);
    this.emit('workspace_created', { workspace: info });
    return workspace;
  }

  /**
   * Starts `bash` in a session of its own, or adopts `shellPid`. Other options (`agent`, `agent_status`,
   * `agent_session`, `tokens`) go into `pane.info`, which a test may change. `pane.type(line)` feeds the shell, whose
   * output is in `pane.output`. Set `pane.foreground` to `[{pid, name}]` for a running job.
   */
  openPane(workspace = this.openWorkspace(), { cwd = workspace.checkout, shellPid, env, ...infoOverrides } = {}) {
    cwd ??= this.#environment.root;
    const terminal_id = `term_${(++terminalCount).toString(16)}`;
    const info = {
      ...this.#allocatePaneIds(workspace),
      terminal_id,
      cwd,
      focused: false,
      agent_status: 'unknown',
      revision: 0,
    };
    const pane = {
      id: info.pane_id,
      aliases: [],
      info: { ...info, ...infoOverrides },
      shellPid,
      foreground: undefined,
    };
    if (shellPid === undefined) {
      const ids = { HERDR_WORKSPACE_ID: workspace.id, HERDR_TAB_ID: info.tab_id, HERDR_PANE_ID: pane.id };
      pane.env = { HERDR_ENV: '1', HERDR_SOCKET_PATH: this.socket, ...ids, ...env };
      pane.shell = this.#environment.spawn('bash', ['--norc'], { cwd, env: pane.env, detached: true });
      pane.shellPid = pane.shell.pid;
      pane.output = pane.shell.output;
      pane.type = (line) => pane.shell.stdin.write(`${line}\n`);
      pane.shell.on('exit', () => this.#removePane(pane) && this.#emitForPane('pane_exited', pane));
    }
    this.panes.push(pane);
    this.emit('pane_created', { pane: pane.info });
    return pane;
  }

  movePane(pane, workspace) {
    const { pane_id, workspace_id, tab_id } = pane.info;
    pane.aliases.push(pane_id);
    pane.id = Object.assign(pane.info, this.#allocatePaneIds(workspace)).pane_id;
    const previous = { previous_pane_id: pane_id, previous_workspace_id: workspace_id, previous_tab_id: tab_id };
    this.emit('pane_moved', { ...previous, pane: pane.info });
  }

  async closePane(pane) {
    await this.#hangUp(pane);
    this.#emitForPane('pane_closed', pane);
  }

  async closeWorkspace(workspace) {
    const panes = this.panes.filter(({ info }) => info.workspace_id === workspace.id);
    await Promise.all(panes.map((pane) => this.#hangUp(pane)));
    this.workspaces = this.workspaces.filter((candidate) => candidate !== workspace);
    this.emit('workspace_closed', { workspace_id: workspace.id });
  }

  emit(event, data) {
    const message = structuredClone({ event, data: { type: event, ...data } });
    this.#history = [...this.#history.slice(-511), message];
    for (const deliver of this.#subscribers.values()) deliver(message);
  }

  #allocatePaneIds(workspace) {
    const { id } = workspace;
    return { pane_id: `${id}:p${++workspace.lastPane}`, workspace_id: id, tab_id: `${id}:t1` };
  }

  #emitForPane(event, { info }) {
    this.emit(event, { pane_id: info.pane_id, workspace_id: info.workspace_id });
  }

  #removePane(pane) {
    return this.panes.includes(pane) && this.panes.splice(this.panes.indexOf(pane), 1);
  }

  /** Herdr signals the shell's session. A shell with no terminal keeps its jobs in one group. */
  async #hangUp(pane) {
    this.#removePane(pane);
    for (const signal of ['SIGHUP', 'SIGTERM', 'SIGKILL']) {
      if (!pane.shell || !isAlive(pane.shellPid)) return;
      process.kill(-pane.shellPid, signal);
      await Promise.race([once(pane.shell, 'exit'), sleep(250)]);
    }
  }

  #serve(connection) {
    this.#connections.add(connection);
    connection.on('close', () => this.#connections.delete(connection) && this.#subscribers.delete(connection));
    const send = (kind, message) => {
      this.traffic.push({ kind, message: JSON.parse(JSON.stringify(message)) });
      connection.write(`${JSON.stringify(message)}\n`);
    };
    const lines = createInterface({ input: connection }).on('error', () => {});
    lines.once('line', async (line) => {
      const { id, method, params } = JSON.parse(line);
      this.traffic.push({ kind: 'request', message: JSON.parse(line) });
      if (this.isUnresponsive) return;
      if (this.latencyMs) await sleep(this.latencyMs);
      if (method === 'events.subscribe' && !this.overrides[method]) {
        send('success_response', { id, result: { type: 'subscription_started' } });
        const subscribedEvents = params.subscriptions.map(({ type }) => type.replace('.', '_'));
        const deliver = (message) => subscribedEvents.includes(message.event) && send('event', message);
        for (const message of this.#history) deliver(message);
        if (!connection.destroyed) this.#subscribers.set(connection, deliver);
        return connection.on('data', () => connection.destroy());
      }
      try {
        const handler = this.overrides[method] ?? this.#methods[method];
        if (!handler || !params) throw createApiError('invalid_request');
        const result = await handler(params);
        if (typeof result === 'string') connection.write(result);
        else send('success_response', { id, result });
      } catch ({ code, message }) {
        send('error_response', { id: code === 'invalid_request' ? '' : id, error: { code, message } });
      }
      connection.end();
    });
  }

  #createWorktreeInfo({ id, checkout, branch, info }) {
    const flags = { is_bare: false, is_detached: !branch, is_prunable: false };
    const { is_linked_worktree } = info.worktree;
    return { path: checkout, label: info.label, branch, ...flags, is_linked_worktree, open_workspace_id: id };
  }

  #methods = {
    'session.snapshot': () => {
      const [workspaces, panes] = [this.workspaces, this.panes].map((all) => all.map(({ info }) => info));
      const snapshot = { version: '0.8.2', protocol: 20, workspaces, panes, tabs: [], layouts: [], agents: [] };
      return { type: 'session_snapshot', snapshot };
    },
    'workspace.list': () => ({ type: 'workspace_list', workspaces: this.workspaces.map(({ info }) => info) }),
    'pane.process_info': ({ pane_id }) => {
      const pane = this.panes.find(({ id, aliases }) => id === pane_id || aliases.includes(pane_id));
      if (!pane) throw createApiError('pane_not_found');
      const foreground = pane.foreground ?? [{ pid: pane.shellPid, name: 'bash' }];
      const withArguments = (job) => ({ ...job, argv: [job.name, SECRET], cmdline: `${job.name} ${SECRET}` });
      const process_info = {
        ...{ pane_id: pane.id, shell_pid: pane.shellPid, foreground_process_group_id: foreground[0]?.pid },
        ...(foreground.length > 0 && { foreground_processes: foreground.map(withArguments) }),
      };
      return { type: 'pane_process_info', process_info };
    },
    'worktree.remove': async ({ workspace_id }) => {
      const workspace = this.workspaces.find(({ id }) => id === workspace_id);
      if (!workspace) throw createApiError('workspace_not_found');
      if (!workspace.info.worktree?.is_linked_worktree) throw createApiError('not_linked_worktree');
      const git = await this.#environment.run('git', [
        '-C',
        this.#environment.repo,
        'worktree',
        'remove',
        workspace.checkout,
      ]);
      if (git.status !== 0) throw createApiError('dirty_worktree_requires_force');
      await this.closeWorkspace(workspace);
      this.emit('worktree_removed', { workspace_id, worktree: this.#createWorktreeInfo(workspace), forced: false });
      return { type: 'worktree_removed', workspace_id, path: workspace.checkout, forced: false };
    },
    'notification.show': ({ title, body }) => {
      this.notifications.push({ title: title.slice(0, 80), body: body?.replaceAll('\n', ' ').slice(0, 240) });
      return { type: 'notification_show', shown: true, reason: 'shown' };
    },
  };
}
