// The lifecycle of a service, from acquiring the lock to releasing it.

import { EventEmitter, setMaxListeners } from 'node:events';
import { existsSync, type Stats, statSync, unwatchFile, watchFile } from 'node:fs';
import { join } from 'node:path';
import { sleep } from '../common/async.ts';
import { GleanerError, getErrorMessage } from '../common/errors.ts';
import type { Log } from '../common/log.ts';
import { getVersion } from '../common/package.ts';
import { toPrintable } from '../common/text.ts';
import { OwnerStore } from '../owners/store.ts';
import { Ticker } from '../owners/ticker.ts';
import { tryLock } from '../process/self.ts';
import { readSelf } from '../process/table.ts';
import { Engine, type Protect } from '../reap/engine.ts';
import { OwnerSupervisor } from '../reap/supervisor.ts';
import { executeCommand } from './commands/dispatcher.ts';
import { SOCKET_SCHEMAS } from './commands/socket-schemas.ts';
import { COMMANDS, type CommandDefinition, type CommandName } from './commands/table.ts';
import { COMPONENTS } from './components/all.ts';
import { readConfig } from './config.ts';
import type { Config } from './config-schema.ts';
import type { Caller, Component, MessageHandler, NoticeSink, ServiceContext } from './context.ts';
import { createMessageHandler } from './context.ts';
import { openLog } from './log-file.ts';
import { createPrivateDirectory, type InstancePaths, resolveInstancePaths } from './paths.ts';
import { type About, ALREADY_RUNNING_MESSAGE, type Reply, toFailure } from './protocol.ts';
import { listen } from './server.ts';

const CONFIG_POLL_MS = 2000;
const SOCKET_CHECK_MS = 5000;

export interface RuntimeOptions {
  paths: InstancePaths;
  /** Used instead of the config file. */
  config?: Config;
  log?: Log;
  protect?: Protect;
  sink?: NoticeSink;
  listens: boolean;
  /** Called on a `shutdown` message. Only the daemon sets it. */
  onShutdown?: () => void;
  /** Called if the state directory was removed or replaced, which makes the service unreachable. */
  onStateDirectoryRemoved?: () => void;
  /** Called before any reap or notice. */
  onContextCreated?: (context: ServiceContext) => void;
}

export class Runtime {
  readonly #options: RuntimeOptions;
  readonly #stopping = new AbortController();
  readonly #disposables = new AsyncDisposableStack();
  readonly #messageHandlers = new Map<string, MessageHandler>();
  readonly #pendingWork = new Set<Promise<unknown>>();
  #configError?: string;
  #holdsLock = () => false;

  constructor(options: RuntimeOptions) {
    this.#options = options;
    setMaxListeners(0, this.#stopping.signal);
  }

  async start(): Promise<ServiceContext> {
    try {
      return await this.#start();
    } catch (error) {
      await this.stop();
      throw error;
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort(new GleanerError('unknown', 'the service is stopping'));
    await this.#disposables.disposeAsync();
  }

  /** Never rejects. */
  async handleMessage(message: unknown, caller: Caller): Promise<Reply> {
    try {
      this.#stopping.signal.throwIfAborted();
      const { cmd } = Object(message);
      if (typeof cmd !== 'string') throw new GleanerError('usage', 'bad message: expected an object with a `cmd`');
      const handler = this.#messageHandlers.get(cmd);
      if (!handler) throw new GleanerError('usage', `unknown command: ${toPrintable(cmd.slice(0, 64))}`);
      return { ok: true, ...(await this.track(Promise.resolve(handler(message, caller)))) };
    } catch (error) {
      return toFailure(error);
    }
  }

  /** Makes `stop` wait for `work`, which uses the engine. */
  track<T>(work: Promise<T>): Promise<T> {
    this.#pendingWork.add(work);
    return work.finally(() => this.#pendingWork.delete(work));
  }

  async #start(): Promise<ServiceContext> {
    const { listens, onContextCreated } = this.#options;
    const context = await this.#createContext();
    const { engine, supervisor, ticker, store, log, events } = context;
    onContextCreated?.(context);
    supervisor.on('notice', (notice) => events.emit('notice', notice));
    const storeCorruption = await store.open();
    this.#disposables.defer(() => store.close());
    // Record the processes created since the last tick: they may be orphans by the next start.
    this.#disposables.defer(async () => void (await engine.tracker.updateParentage().catch(() => {})));
    this.#disposables.defer(async () => void (await Promise.allSettled(this.#pendingWork)));
    this.#disposables.defer(async () => void (await Promise.all([supervisor.stop(), ticker.stop()])));

    this.#addLifecycleHandlers(context);
    this.#addCommandHandlers(context);
    const components: Component[] = [];
    for (const start of COMPONENTS) {
      const component = await start(context);
      components.push(component);
      this.#disposables.defer(async () => void (await component.stop?.()));
      for (const [name, handler] of Object.entries(component.messageHandlers ?? {}))
        this.#messageHandlers.set(name, handler);
    }
    if (storeCorruption) {
      log.error({ why: storeCorruption }, 'procs-store-damaged');
      const title = "The owners' records were damaged";
      events.emit('notice', {
        kind: 'store-damaged',
        messageId: `store-damaged:${Date.now()}`,
        title,
        text: storeCorruption,
      });
    }

    // Compile the matcher now, to keep the first hello fast.
    void engine.programs;
    // Discover the live owners' members first, so that the reaps of ended owners spare them.
    await engine.tracker.discoverMembers(engine.registry.liveOwners);
    for (const owner of engine.registry.owners) supervisor.watchOwner(owner);
    for (const component of components) component.started?.();
    ticker.resume();
    if (listens) await this.#listen(context);
    log.info(
      { version: getVersion(), mode: context.config.mode, owners: engine.registry.owners.length },
      'service-started',
    );
    return context;
  }

  async #createContext(): Promise<ServiceContext> {
    const { paths, protect, sink, onShutdown } = this.#options;
    const config = this.#options.config ?? (await readConfig(paths));
    createPrivateDirectory(paths.stateDir);
    const lock = join(paths.stateDir, 'lock');
    const unlock = tryLock(lock);
    if (!unlock) {
      const advice = onShutdown ? 'See `gleaner daemon status`' : 'Give each service a stateDir of its own';
      throw new GleanerError('refused', `${ALREADY_RUNNING_MESSAGE} on ${paths.stateDir}. ${advice}`);
    }
    this.#disposables.defer(unlock);
    const { ino } = statSync(lock);
    this.#holdsLock = () => existsSync(lock) && statSync(lock).ino === ino;

    const log = this.#options.log ?? this.#openLog();
    // `gleaner keep` writes to the user's default instance, and also applies to an embedded service.
    const stateDirs = [...new Set([paths.stateDir, resolveInstancePaths().stateDir])];
    const engine = new Engine({ settings: config, stateDirs, log, protect });
    this.#disposables.defer(() => engine.close());
    const context = {
      engine,
      supervisor: new OwnerSupervisor(engine),
      ticker: new Ticker(engine),
      store: new OwnerStore(paths.stateDir, engine.registry, log),
      events: new EventEmitter() as ServiceContext['events'],
      metricCollectors: [],
      stopping: this.#stopping.signal,
      standalone: onShutdown !== undefined,
      ...{ paths, log, config, sink },
    };
    engine.save = () => context.store.flush().catch(() => {});
    if (!this.#options.config) this.#watchConfig(context);
    return context;
  }

  #openLog(): Log {
    const log = openLog(this.#options.paths.logFile);
    this.#disposables.defer(() => log.close());
    return log;
  }

  /** Recreates the socket if it is removed, as by a /tmp cleaner, because the lock blocks any other daemon. */
  async #listen({ paths, log }: ServiceContext): Promise<void> {
    const open = () => listen(paths, (message, caller) => this.handleMessage(message, caller), log);
    let listening = open();
    await listening;
    this.#disposables.defer(async () => (await listening)());
    const reopen = async (close: () => Promise<void>) => {
      await close();
      log.warn({ path: paths.socket }, 'socket-reopened');
      return open().catch((error) => {
        log.error({ error: getErrorMessage(error) }, 'socket-error');
        return async () => {};
      });
    };
    const checkFiles = () => {
      if (!this.#holdsLock()) this.#options.onStateDirectoryRemoved?.();
      else if (!existsSync(paths.socket)) listening = listening.then(reopen);
    };
    const timer = setInterval(checkFiles, SOCKET_CHECK_MS).unref();
    this.#disposables.defer(() => clearInterval(timer));
  }

  /** Polls, because editors replace the file and its directory may not exist yet. */
  #watchConfig(context: Omit<ServiceContext, 'config'> & { config: Config }): void {
    const { paths, engine, log } = context;
    const reload = async () => {
      try {
        context.config = engine.settings = await readConfig(paths);
        this.#configError = undefined;
      } catch (error) {
        this.#configError = getErrorMessage(error);
        return log.error({ why: this.#configError }, 'config-rejected');
      }
      if (context.stopping.aborted) return;
      log.info({ mode: context.config.mode }, 'config-loaded');
      context.events.emit('config');
      context.ticker.restart();
      context.supervisor.reevaluate();
    };
    const onChange = async (stats: Stats, previousStats: Stats) => {
      // Node also calls once for a file that is missing from the start.
      if (!stats.ino && !previousStats.ino) return;
      // An empty file may be a save in progress, and the defaults would drop `observe` and `protect`.
      if (stats.size === 0) await sleep(CONFIG_POLL_MS, context.stopping);
      await reload();
    };
    watchFile(paths.configFile, { interval: CONFIG_POLL_MS, persistent: false }, onChange);
    this.#disposables.defer(() => unwatchFile(paths.configFile, onChange));
  }

  /** Exposes each command of the table that has a `socketSchema`. */
  #addCommandHandlers(service: ServiceContext): void {
    for (const [name, { socketSchema }] of Object.entries<CommandDefinition>(COMMANDS)) {
      if (!socketSchema) continue;
      const handler = createMessageHandler(SOCKET_SCHEMAS[socketSchema], async (request, caller) =>
        Object(await executeCommand(name as CommandName, request, { service, callerPid: caller.pid })),
      );
      this.#messageHandlers.set(name, handler);
    }
  }

  #addLifecycleHandlers(context: ServiceContext): void {
    const { onShutdown } = this.#options;
    const { pid, start } = readSelf();
    this.#messageHandlers.set('version', (): About => {
      const { standalone, config, engine } = context;
      const owners = engine.registry.liveOwners.length;
      const safeguards = { protect: config.protect, testRoot: process.env.SB_TEST_ROOT };
      return {
        version: getVersion(),
        pid,
        start,
        standalone,
        mode: config.mode,
        owners,
        safeguards,
        configError: this.#configError,
      };
    });
    this.#messageHandlers.set('shutdown', (message) => {
      if (!onShutdown) throw new GleanerError('refused', `this service is part of another program (pid ${pid})`);
      // Ignore the message if `pid` differs: the daemon that the client meant has been replaced.
      if ((Object(message).pid ?? pid) === pid) setImmediate(onShutdown);
      return {};
    });
  }
}
