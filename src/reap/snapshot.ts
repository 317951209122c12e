import { filterYielding, forEachYielding } from '../common/async.ts';
import { findOrigin, type TrackedProcess } from '../owners/owner.ts';
import type { ProcessFacts } from '../policy/facts.ts';
import { findProcess, getParent, getProcessKey, isAdopted, isChildOfEntrypoint, isOrphan } from '../policy/tree.ts';
import { readDetails } from '../process/details.ts';
import { getOwnUid } from '../process/system.ts';
import { findPidsByCwd, readProcesses, readTable } from '../process/table.ts';
import type { Details, Identity, Process } from '../process/types.ts';
import type { Engine } from './engine.ts';
import { readScripts } from './shell-scripts.ts';

export type Fact = Exclude<keyof Details, 'arguments'> | 'classification' | 'inheritance' | 'script';

/** A lazy snapshot of the host, without zombies. Reads each row and fact once, and never changes the registry. */
export class ProcessSnapshot {
  readonly processes = new Map<number, ProcessFacts>();
  /** Keys of the processes that were seen adopting orphans, earlier or in this snapshot. */
  readonly subreapers: Set<string>;
  /** The identities passed to `loadIdentities` that no longer run. */
  readonly exited: Identity[] = [];
  readonly #missingPids = new Set<number>();
  #hasTable = false;
  readonly engine: Engine;

  constructor(engine: Engine) {
    this.engine = engine;
    this.subreapers = new Set(engine.registry.subreapers);
  }

  /** Every visible process. `rows` is a read of the table that is already under way. */
  async readTable(rows?: Promise<Process[]>): Promise<ProcessFacts[]> {
    if (!this.#hasTable) await this.#add(await (rows ?? readTable()));
    this.#hasTable = true;
    return [...this.processes.values()];
  }

  /** This user's processes that are not older than `start`, as of the last tick. */
  async listStartedSince(start: number): Promise<ProcessFacts[]> {
    const all = this.#hasTable
      ? await this.readTable()
      : await this.loadPids(await this.engine.tracker.listStartedSince(start));
    const uid = getOwnUid();
    return filterYielding(all, (process) => process.start >= start && process.uid === uid && !process.isKernel);
  }

  /** The processes whose cwd is in one of `directories` (real paths), and the number whose cwd is hidden. */
  async findByCwd(directories: readonly string[]): Promise<{ processes: ProcessFacts[]; hidden: number }> {
    const { pids, hidden } = await findPidsByCwd(directories);
    const processes = await this.loadPids(pids);
    await this.readFacts(processes, 'cwd');
    return { processes, hidden };
  }

  /** Leaves out the `pids` that do not run. */
  async loadPids(pids: Iterable<number>): Promise<ProcessFacts[]> {
    const requested = new Set<number>();
    const missing: number[] = [];
    await forEachYielding(pids, (pid) => {
      requested.add(pid);
      if (pid > 0 && !this.processes.has(pid) && !this.#missingPids.has(pid)) missing.push(pid);
    });
    await this.#add(await readProcesses(missing));
    const found: ProcessFacts[] = [];
    await forEachYielding(requested, (pid) => {
      const process = this.processes.get(pid);
      if (process) found.push(process);
      else this.#missingPids.add(pid);
    });
    return found;
  }

  /** Leaves out the `identities` that do not run, and adds them to `exited`. */
  async loadIdentities(identities: readonly Identity[]): Promise<ProcessFacts[]> {
    await this.loadPids(identities.map(({ pid }) => pid));
    const found: ProcessFacts[] = [];
    await forEachYielding(identities, (identity) => {
      const process = findProcess(this, identity);
      if (process) found.push(process);
      else this.exited.push(identity);
    });
    return found;
  }

  /** `processes` and their ancestors: by parent, and for a tracked process also by its origin. */
  async withAncestors(processes: readonly ProcessFacts[]): Promise<ProcessFacts[]> {
    const all = new Set(processes);
    for (let level = processes; level.length > 0;) {
      const above: ProcessFacts[] = [];
      const pids = new Set<number>();
      await this.#resolveOrigins(level);
      await forEachYielding(level, ({ ppid, member }) => pids.add(ppid).add(member?.origin?.pid ?? 0));
      await forEachYielding(
        await this.loadPids(pids),
        (process) => all.has(process) || (all.add(process) && above.push(process)),
      );
      level = above;
    }
    return [...all];
  }

  /** `roots` and their descendants in `pool`. */
  async withDescendants(roots: Iterable<ProcessFacts>, pool: readonly ProcessFacts[]): Promise<ProcessFacts[]> {
    const children = new Map<ProcessFacts | undefined, ProcessFacts[]>();
    await forEachYielding(pool, (process) => {
      const parent = getParent(this, process);
      if (parent) children.getOrInsertComputed(parent, () => []).push(process);
    });
    const all = new Set(roots);
    await forEachYielding(all, (process) => {
      for (const child of children.get(process) ?? []) all.add(child);
    });
    return [...all];
  }

  /** Fills in the `facts` that `processes` lack. `classification` also reads `executable`. */
  async readFacts(processes: readonly ProcessFacts[], ...facts: Fact[]): Promise<void> {
    await Promise.all(
      facts.map(async (fact) => this.#read(await filterYielding(processes, (process) => !process[fact]), fact)),
    );
  }

  /** The `processes` that a subreaper may have adopted. A service manager's own jobs are among them. */
  async filterAdopted(processes: readonly ProcessFacts[]): Promise<ProcessFacts[]> {
    // Classifying is costly, and only a parent in another session or directly below pid 1 is likely to be an init.
    const parents = await this.loadPids(processes.map(({ ppid }) => ppid));
    const mayAdopt = new Set<ProcessFacts | undefined>();
    await forEachYielding(processes, (process) => {
      const parent = getParent(this, process);
      if (parent && (parent.sid !== process.sid || parent.ppid <= 1)) mayAdopt.add(parent);
    });
    await this.readFacts(
      parents.filter((parent) => mayAdopt.has(parent)),
      'classification',
    );
    return filterYielding(processes, (process) => isAdopted(this, process));
  }

  /** The `processes` whose parent is gone, without service managers' jobs. */
  async filterOrphans(processes: readonly ProcessFacts[]): Promise<ProcessFacts[]> {
    const orphans = await this.filterAdopted(processes);
    // A service manager starts each job in a process group of its own.
    await this.readFacts(
      orphans.filter(({ pid, pgid }) => pid === pgid),
      'job',
    );
    await this.readFacts(await filterYielding(orphans, (process) => isChildOfEntrypoint(this, process)), 'environment');
    return filterYielding(orphans, (process) => isOrphan(this, process));
  }

  /** A tick is slow to notice an exit, and an origin that has exited must not hide the running process above it. */
  async #resolveOrigins(processes: readonly ProcessFacts[]): Promise<void> {
    for (let unresolved = processes; unresolved.length > 0;) {
      const origins = new Set<Identity>();
      await forEachYielding(unresolved, ({ member }) => member?.origin && origins.add(member.origin));
      if ((await this.loadIdentities([...origins])).length === origins.size) return;
      unresolved = await filterYielding(unresolved, ({ member }) => {
        if (!member?.origin || findProcess(this, member.origin)) return false;
        // `#add` took it from the registry.
        member.origin = findOrigin(member.origin as TrackedProcess);
        return true;
      });
    }
  }

  async #add(rows: readonly Process[]): Promise<void> {
    const { registry } = this.engine;
    await forEachYielding(rows, (process: ProcessFacts) => {
      if (process.state === 'dead' || this.processes.has(process.pid)) return;
      this.processes.set(process.pid, process);
      const member = registry.getTrackedProcess(process);
      if (!member) return;
      const { owner, rule, direct } = member;
      process.member = { owner, rule, direct, origin: findOrigin(member) };
      // `process` was seen below the owner. If its parent is now an ancestor of the owner, that is a subreaper.
      const subreaper = rule === 'snapshot' && owner.ancestors.find(({ pid }) => pid === process.ppid);
      if (subreaper && !registry.getOwnerAt(subreaper)) this.subreapers.add(getProcessKey(subreaper));
    });
  }

  async #read(processes: ProcessFacts[], fact: Fact): Promise<void> {
    if (processes.length === 0) return;
    if (fact === 'classification') return this.#classify(processes);
    const results = await this.#readValues(processes, fact);
    let index = 0;
    await forEachYielding(processes, (process: Partial<Record<Fact, unknown>>) => (process[fact] = results[index++]));
  }

  #readValues(processes: ProcessFacts[], fact: Exclude<Fact, 'classification'>): Promise<unknown[]> {
    const { environments } = this.engine;
    if (fact === 'environment') return environments.read(processes);
    if (fact === 'inheritance') return environments.readInheritance(processes);
    return fact === 'script' ? readScripts(processes) : readDetails(fact, processes);
  }

  async #classify(processes: ProcessFacts[]): Promise<void> {
    const { classifier, matcher: probe } = this.engine.programs;
    const [commandLines] = await Promise.all([
      readDetails('arguments', processes, probe),
      this.readFacts(processes, 'executable'),
    ]);
    await forEachYielding(processes.entries(), ([index, process]) => {
      const { executable } = process;
      const commandLine = commandLines[index];
      if (!executable || executable.fault || commandLine?.fault === 'failed') {
        process.classification = executable?.fault ? executable : commandLine?.fault ? commandLine : undefined;
        return;
      }
      // A hidden or blocked command line matches no pattern, but `executable` can still classify the process.
      const { matches = [], taskWorktree = '' } = commandLine?.fault ? {} : (commandLine ?? {});
      const classification = classifier.classify(executable.program, executable.path, matches);
      process.classification = taskWorktree ? { ...classification, taskWorktree } : classification;
    });
  }
}
