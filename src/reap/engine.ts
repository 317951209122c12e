import { type Log, silentLog } from '../common/log.ts';
import { EnvironmentReader } from '../owners/environment.ts';
import { Registry } from '../owners/registry.ts';
import type { Settings } from '../owners/settings.ts';
import { Tracker } from '../owners/tracker.ts';
import { Classifier } from '../policy/programs.ts';
import { createMatcher, type Matcher } from '../process/details.ts';
import { ProcessTableCursor } from '../process/table-cursor.ts';

export type Protect = () => readonly number[] | Promise<readonly number[]>;

export interface EngineOptions {
  settings: Settings;
  /** The state directories whose keep records count. */
  stateDirs: readonly string[];
  log?: Log;
  /** More pids to protect, with their descendants. Called before each plan. */
  protect?: Protect;
  /** If it was opened before the owners started, the first scan need not read the whole table. */
  tableCursor?: ProcessTableCursor;
}

interface Programs {
  classifier: Classifier;
  matcher: Matcher;
}

let cachedPrograms: (Programs & { key: string }) | undefined;

/** Compiling the patterns takes milliseconds, and each call of `holders()` opens an engine. */
function getPrograms(protect: Settings['protect']): Programs {
  const key = JSON.stringify(protect);
  if (cachedPrograms?.key !== key) {
    const classifier = new Classifier(protect);
    cachedPrograms = { key, classifier, matcher: createMatcher({ patterns: classifier.patterns }) };
  }
  return cachedPrograms;
}

/** The state that all scans share: in the daemon, in an embedding server, or in a command without a daemon. */
export class Engine {
  readonly registry = new Registry();
  readonly tracker: Tracker;
  readonly stateDirs: readonly string[];
  readonly log: Log;
  readonly protect: Protect;
  /** Keys of the processes that a running reap has sent SIGTERM, so that concurrent reaps send it once. */
  readonly sigtermKeys = new Set<string>();
  /** Resolves when the registry is stored, or cannot be. The service replaces this. */
  save = async (): Promise<void> => {};
  #settings: Settings;
  #environments?: EnvironmentReader;
  #programs?: Programs;

  constructor({
    settings,
    stateDirs,
    log = silentLog,
    protect = () => [],
    tableCursor = new ProcessTableCursor(),
  }: EngineOptions) {
    this.tracker = new Tracker(this.registry, tableCursor, () => this.environments);
    this.#settings = settings;
    this.stateDirs = stateDirs;
    this.log = log;
    this.protect = protect;
  }

  get settings(): Settings {
    return this.#settings;
  }

  set settings(settings: Settings) {
    this.#settings = settings;
    this.#environments = this.#programs = undefined;
  }

  get environments(): EnvironmentReader {
    this.#environments ??= new EnvironmentReader(this.#settings.markerKey);
    return this.#environments;
  }

  get programs(): Programs {
    this.#programs ??= getPrograms(this.#settings.protect);
    return this.#programs;
  }

  close(): Promise<void> {
    return this.tracker.close();
  }
}
