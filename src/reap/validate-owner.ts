// Whether a process may be an owner.
import { GleanerError } from '../common/errors.ts';
import { toPrintable } from '../common/text.ts';
import type { ProcessFacts } from '../policy/facts.ts';
import { getParent, getProcessKey, getProgram, hasCategory, isSameProcess } from '../policy/tree.ts';
import { getOwnUid, matchesStartTime } from '../process/system.ts';
import { readProcess, readSubtrees } from '../process/table.ts';
import type { Identity, Process } from '../process/types.ts';
import { findServers } from './collect-facts.ts';
import type { ProcessSnapshot } from './snapshot.ts';

const refuse = (pid: number, why: string) => new GleanerError('refused', `pid ${pid} ${why}`);

const createReadError = (pid: number, code: string) =>
  new GleanerError('unknown', `cannot read process ${pid}: ${code}`);

/** Reads `pid`. Throws unless it runs, is this user's and, if `started` is given, has that start time. */
export function requireOwnProcess(pid: number, started?: string | number): Process {
  const process = readProcess(pid);
  if (process.fault === 'hidden') throw refuse(pid, "is another user's process");
  if (process.fault && process.fault !== 'gone') throw createReadError(pid, process.code);
  if (process.fault || process.state === 'dead') throw refuse(pid, 'is gone');
  if (pid === 1 || process.isKernel) throw refuse(pid, 'is init or part of the kernel');
  if (process.uid !== getOwnUid()) throw refuse(pid, "is another user's process");
  const matches = started === undefined || matchesStartTime(process.start, started);
  if (matches === undefined) {
    throw new GleanerError('usage', 'started: expected the raw start time, or the text of `ps -o lstart=` in UTC');
  }
  if (!matches) throw refuse(pid, 'has another start time: that process is gone');
  return process;
}

async function hasPaneDescendant(snapshot: ProcessSnapshot, process: ProcessFacts): Promise<boolean> {
  const subtree = await readSubtrees(
    await snapshot.engine.tracker.listStartedSince(process.start),
    new Set([process.pid]),
  );
  const below = await snapshot.loadPids(subtree.map(({ pid }) => pid));
  await snapshot.readFacts(below, 'classification');
  return below.some(
    (child) =>
      hasCategory(child, 'herdr') ||
      (child.pid === child.sid && child.terminal && hasCategory(getParent(snapshot, child), 'multiplexer')),
  );
}

/** Rejects a process whose descendants are other people's work. */
export async function validateOwner(snapshot: ProcessSnapshot, identity: Identity): Promise<void> {
  const { pid } = identity;
  const ancestors = await snapshot.withAncestors(await snapshot.loadPids([process.pid]));
  if (ancestors.some((ancestor) => isSameProcess(ancestor, identity)))
    throw refuse(pid, 'is this service or one of its ancestors');

  const [found] = await snapshot.loadIdentities([identity]);
  const [{ servers }] = await Promise.all([
    findServers(snapshot),
    snapshot.readFacts(found ? [found] : [], 'classification'),
  ]);
  if (found?.classification?.fault === 'failed') throw createReadError(pid, found.classification.code);
  if (!found || found.classification?.fault === 'gone') throw refuse(pid, 'is gone');
  const program = toPrintable(getProgram(found));
  if (hasCategory(found, 'shell')) {
    throw refuse(pid, `is a shell (${program}). Register the agent's own pid, or start it with \`gleaner run\``);
  }
  if (hasCategory(found, 'multiplexer')) throw refuse(pid, `is a terminal multiplexer (${program})`);
  if (hasCategory(found, 'init') || hasCategory(found, 'gleaner-daemon'))
    throw refuse(pid, `is an init or a Gleaner daemon`);
  if (servers.has(getProcessKey(found))) throw refuse(pid, `is ${servers.get(getProcessKey(found))}`);
  if (await hasPaneDescendant(snapshot, found)) throw refuse(pid, "has Herdr or a pane's shell below it");
}
