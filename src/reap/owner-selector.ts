import { filterYielding, forEachYielding, splitIntoChunks, withTimeout } from '../common/async.ts';
import { readGroupMembers } from '../owners/control-groups.ts';
import type { Owner } from '../owners/owner.ts';
import { listProvenAttributions } from '../policy/attribution.ts';
import type { Evidence, OwnerScope, ProcessFacts } from '../policy/facts.ts';
import { OwnerGraph } from '../policy/owner-graph.ts';
import { getOwnerId, getParent, hasCategory, isSameProcess, isWithin, listOwnerIds } from '../policy/tree.ts';
import { getKernelTime, getSystemInfo } from '../process/system.ts';
import { mayBeRunning } from '../process/table.ts';
import type { Identity } from '../process/types.ts';
import type { CandidateSelector, ScanRange, Selection } from './collect-facts.ts';
import type { Engine } from './engine.ts';
import { readWorktree } from './ownership-facts.ts';
import type { ProcessSnapshot } from './snapshot.ts';

/** A search of this many processes costs less than a separate scan of the members before it. */
const MAX_QUICK_SEARCH_SIZE = 128;

/** Up to this many tracked processes are planned and signalled before the search for the rest. */
const FIRST_BATCH_SIZE = 64;
/** How long an agent that is restarted under an ended owner's id may take to say hello. */
const HELLO_TIMEOUT_SECONDS = 3;
/** The owner's parent may see its exit, and restart it, this much earlier than we do. */
const EXIT_LATENCY_SECONDS = 0.05;
/** A blocked disk must not delay the fork-loop scan. */
const SAVE_TIMEOUT_MS = 1000;
const EVIDENCE: readonly Evidence[] = ['snapshot', 'marker', 'contained', 'cwd', 'child'];

/** The `identities` that still run. Undefined if there are more than `maxCount`: a part of a tree cannot be planned. */
async function loadUpTo(
  snapshot: ProcessSnapshot,
  identities: readonly Identity[],
  maxCount: number,
): Promise<ProcessFacts[] | undefined> {
  const found: ProcessFacts[] = [];
  for (const chunk of splitIntoChunks(identities, 4 * maxCount)) {
    if (found.push(...(await snapshot.loadIdentities(chunk))) > maxCount) return undefined;
  }
  return found;
}

/** The processes in `pool` that have a marker of one of `owners`, or whose environment could not be read. */
async function findMarked(snapshot: ProcessSnapshot, owners: readonly Owner[], pool: readonly ProcessFacts[]) {
  const graph = new OwnerGraph(owners);
  await snapshot.readFacts(pool, 'environment');
  return filterYielding(
    pool,
    (process) => graph.resolveMarkers(process).length > 0 || process.environment?.fault === 'failed',
  );
}

/** Selects every process that may belong to `scope.owner` or to an owner nested in it. */
export async function selectOwned(
  snapshot: ProcessSnapshot,
  scope: OwnerScope & { owner: Owner },
  range: ScanRange,
): Promise<Selection> {
  const { owner } = scope;
  const owners = [owner, ...snapshot.engine.registry.listNestedOwners(owner)];
  const ownerProcesses = await snapshot.loadIdentities(
    owners.flatMap((record) => [record, ...(record.wrapper ? [record.wrapper] : [])]),
  );
  const recorded = owners.flatMap((record) => [...record.members]);
  const members = await (range.since === undefined
    ? loadUpTo(snapshot, recorded, FIRST_BATCH_SIZE)
    : snapshot.loadIdentities(recorded));
  if (!members) return { scope, candidates: [] };
  const contained = await snapshot.loadPids(
    range.since === undefined ? [] : (await Promise.all(owners.map(readGroupMembers))).flat(),
  );
  const pool = range.since === undefined ? [] : await snapshot.listStartedSince(Math.max(range.since, owner.start));
  const marked = await findMarked(snapshot, owners, pool);
  const isMarked = new Set(marked);
  const unmarked = await filterYielding(
    pool.concat(await snapshot.loadIdentities(range.previousCandidates)),
    (process) => !isMarked.has(process),
  );
  const { worktree, orphans } = await readWorktree(snapshot, owner, unmarked, range.history);
  const isOwn = (process: ProcessFacts) => isSameProcess(process, owner) || isSameProcess(process, owner.wrapper);
  const below = (await snapshot.withDescendants(ownerProcesses, pool)).filter((process) => !isOwn(process));
  const ownerTargets = ownerProcesses.filter((process) => scope.includeOwner && isSameProcess(process, owner));
  const candidates = [...ownerTargets, ...members, ...below, ...contained, ...marked, ...orphans];

  if (owner.role === 'session') await snapshot.readFacts(candidates, 'input', 'sockets');
  return { scope, candidates, worktrees: new Map([[owner.key, worktree]]), needsPanes: orphans.length > 0 };
}

interface OwnerOptions {
  /** The reap was requested by the owner's id, so the owner's role does not limit it. */
  explicit?: boolean;
  /** On `performance.now()`. Until then, an owner that said bye and still runs keeps its attached children. */
  shutdownDeadline?: number;
}

/** Selects the leftovers of `owner`. For a live owner, a dry run shows what its end would reap. */
export function createOwnerSelector(
  engine: Engine,
  owner: Owner,
  { explicit, shutdownDeadline = 0 }: OwnerOptions = {},
): CandidateSelector {
  const { registry } = engine;
  const reapsAll = owner.role === 'worker' || explicit;
  // The fork-loop scan sends SIGSTOP to what it finds by cwd, which must not be another owner's process.
  const isAloneIn = (directory: string) =>
    !registry.liveOwners.some((other) => other !== owner && other.worktree && isWithin(other.worktree.path, directory));
  const hasCwdRule = !owner.wrapper?.isSubreaper && !owner.controlGroup;
  const searchedOwners = new WeakSet<Owner>();
  return {
    label: { owner: getOwnerId(owner), reason: owner.ended?.reason ?? 'if it ended' },
    async shouldSignalBeforeSearch() {
      // The rule for a session needs all candidates at once, so only `reapsAll` signals early.
      if (!reapsAll || owner.members.size === 0 || !engine.tracker.isDiscovered(owner)) return false;
      return (await engine.tracker.listStartedSince(owner.start)).length > MAX_QUICK_SEARCH_SIZE;
    },
    getRescanStart() {
      const newOwners = registry
        .listNestedOwners(owner)
        .filter((nested) => !searchedOwners.has(nested) && searchedOwners.add(nested));
      return Math.min(...newOwners.map(({ start }) => start));
    },
    async select(snapshot, range) {
      const includeOwner = owner.ended?.includeOwner;
      const shuttingDown = !includeOwner && performance.now() < shutdownDeadline && mayBeRunning(owner);
      const unitsPerSecond = getSystemInfo().startUnitsPerSecond;
      const helloWindowStart = getKernelTime() - HELLO_TIMEOUT_SECONDS * unitsPerSecond;
      const successorSince = owner.ended && {
        anyProgram: Math.max(owner.ended.at + 1, helloWindowStart),
        sameProgram: Math.max(owner.ended.at - EXIT_LATENCY_SECONDS * unitsPerSecond, helloWindowStart),
      };
      const state = { includeOwner, shuttingDown, successorSince };
      return selectOwned(snapshot, { kind: 'owner', owner, explicit, ...state }, range);
    },
    suspension: {
      get since() {
        return owner.stoppedSince;
      },
      async record(since) {
        if (owner.stoppedSince === since) return;
        owner.stoppedSince = since && (owner.stoppedSince ?? since);
        registry.emit('changed');
        if (since) await withTimeout(SAVE_TIMEOUT_MS, engine.save());
      },
    },
    // Tracks what the search found, because programs overwrite their environment and a reap can be interrupted.
    async onScan({ decisions, facts }) {
      await forEachYielding(decisions, ({ pid, reap, rule }) => {
        const process = facts.processes.get(pid);
        if (hasCategory(process, 'multiplexer')) owner.hadPseudoTerminal = true;
        if (!process || process.member || rule === 'live-owner') return;
        const attribution = listProvenAttributions(facts, process).find((candidate) => candidate.owner === owner);
        const evidence = EVIDENCE.find((name) => name === (reap ? rule : attribution?.evidence));
        const above = getParent(facts, process);
        if (evidence)
          registry.assignProcess(process, owner, evidence, { parent: above && registry.getTrackedProcess(above) });
      });
    },
    createOrphanFilter: reapsAll
      ? () => ({
          probe: engine.environments.markerMatcher,
          ids: listOwnerIds(owner),
          container: owner.wrapper?.isSubreaper && mayBeRunning(owner.wrapper) ? owner.wrapper.pid : 0,
          controlGroup: owner.controlGroup?.path ?? '',
          directory: hasCwdRule && owner.worktree && isAloneIn(owner.worktree.path) ? owner.worktree.path : '',
          subreapers: [1, ...[...registry.subreapers].map((key) => Number.parseInt(key, 10))],
          ancestors: owner.ancestors.map(({ pid }) => pid),
        })
      : undefined,
  };
}
