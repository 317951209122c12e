import type { ProcessFacts, ProgramCategory } from '../facts.ts';
import { getProgram, hasCategory, valueOrUndefined } from '../tree.ts';
import { createKeepVerdict, type Origin, type SweepVerdict } from './facts.ts';

const EXEMPT_CATEGORIES: ProgramCategory[] = ['mcp-server', 'browser', 'automated', 'multiplexer', 'app'];

/** Returns a function that finds the innermost of `directories` that contains a process's cwd. */
export function createDirectoryFinder<Directory extends { root: string }>(directories: readonly Directory[]) {
  const byRoot = new Map(directories.map((directory) => [directory.root, directory]));
  return (process: ProcessFacts): Directory | undefined => {
    const path = byRoot.size > 0 ? (valueOrUndefined(process.cwd)?.path ?? '') : '';
    for (let end = path.length; end > 0; end = path.lastIndexOf('/', end - 1)) {
      const directory = byRoot.get(path.slice(0, end));
      if (directory) return directory;
    }
    return undefined;
  };
}

type KeepReason = [rule: string, reason: string];

function getSocketKeepReason(member: ProcessFacts): KeepReason | undefined {
  const { sockets } = member;
  const formatMember = () => `${getProgram(member)} (${member.pid}) in its process group`;
  if (sockets?.fault === 'gone') return undefined;
  if (!sockets || sockets.fault) return ['sockets-unknown', `cannot see the sockets of ${formatMember()}`];
  const serving = sockets.find(({ protocol, listening }) => protocol === 'udp' || (protocol === 'tcp' && listening));
  return serving && ['holds-socket', `${formatMember()} holds ${serving.protocol.toUpperCase()} port ${serving.port}`];
}

export const keepSutandoService = (origin: Origin): SweepVerdict =>
  createKeepVerdict(origin, 'exempt-program', 'its command line is that of a Sutando service');

/** Keeps a process in an ended session's scratchpad if its program or sockets suggest that it is still in use. */
export function createExemptionRule(groupMembers: readonly ProcessFacts[]) {
  let groups: Map<number, KeepReason | undefined> | undefined;
  function getGroupKeepReason(pgid: number): KeepReason | undefined {
    if (!groups) {
      groups = new Map();
      for (const member of groupMembers)
        groups.set(member.pgid, groups.get(member.pgid) ?? getSocketKeepReason(member));
    }
    return groups.has(pgid) ? groups.get(pgid) : ['sockets-unknown', 'cannot see its process group'];
  }
  return (process: ProcessFacts, origin: Origin): SweepVerdict | undefined => {
    const classification = valueOrUndefined(process.classification);
    if (!classification) return createKeepVerdict(origin, 'exempt-program', 'cannot see what it runs');
    if (EXEMPT_CATEGORIES.some((category) => hasCategory(process, category))) {
      return createKeepVerdict(origin, 'exempt-program', `it is ${classification.label ?? 'a headless browser'}`);
    }
    if (hasCategory(process, 'sutando-service')) return keepSutandoService(origin);
    // The path of a deleted directory does not show that it belonged to the scratchpad that has this path now.
    if (valueOrUndefined(process.cwd)?.removed)
      return createKeepVerdict(origin, 'removed-folder', 'its working directory was deleted');
    const keepReason = getGroupKeepReason(process.pgid);
    return keepReason && createKeepVerdict(origin, ...keepReason);
  };
}
