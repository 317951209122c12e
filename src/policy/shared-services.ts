// Programs that serve other people, and the jobs that they start for them.
import type { Environment, OwnerFacts, ProcessFacts, ProgramCategory } from './facts.ts';
import { getEnvironment, hasCategory, isEnvironmentHidden, valueOrUndefined } from './tree.ts';

const SHARED_CATEGORIES: ProgramCategory[] = ['multiplexer', 'service', 'editor', 'terminal'];

export function isSharedService(process: ProcessFacts): boolean {
  if (SHARED_CATEGORIES.some((category) => hasCategory(process, category))) return true;
  if (hasCategory(process, 'fsmonitor')) return !valueOrUndefined(process.cwd)?.removed;
  return (hasCategory(process, 'app') || hasCategory(process, 'browser')) && !hasCategory(process, 'automated');
}

/** False if `key` is unset in `environment`, or if the owner's value is unknown. */
function differsFromOwner(environment: Environment | undefined, owner: OwnerFacts, key: keyof Environment): boolean {
  const ownerValue = owner.environment?.[key];
  return Boolean(environment?.[key]) && ownerValue !== undefined && environment?.[key] !== ownerValue;
}

/** A multiplexer passes its starter's marker to every later pane, but sets its own variables too. */
export const isFromAnotherPane = (environment: Environment | undefined, owner: OwnerFacts): boolean =>
  differsFromOwner(environment, owner, 'multiplexer') || differsFromOwner(environment, owner, 'pane');

/** The same test for the variables of terminal emulators, editors and process managers. */
export const isFromAnotherTerminal = (environment: Environment | undefined, owner: OwnerFacts): boolean =>
  differsFromOwner(environment, owner, 'terminalSession');

/**
 * A service that `owner` started gives the owner's marker, wrapper and cgroup to the jobs that it runs for others.
 * Returns the reason to take `process` for such a job, after it has detached from the service.
 */
export function findServiceJobReason(
  process: ProcessFacts,
  owner: OwnerFacts,
  services: readonly ProcessFacts[],
): string | undefined {
  const environment = getEnvironment(process);
  const olderServices = services.filter(({ start }) => start <= process.start);
  const hasMultiplexer = olderServices.some((service) => hasCategory(service, 'multiplexer'));
  if (isFromAnotherPane(environment, owner) && (hasMultiplexer || owner.hadPseudoTerminal)) {
    return "came out of a multiplexer's pane";
  }
  if (isFromAnotherTerminal(environment, owner) && olderServices.length > 0) {
    return 'came out of a terminal, an editor or a process manager';
  }
  const hasAgentDaemon = olderServices.some((service) => hasCategory(service, 'agent'));
  if (hasAgentDaemon && environment?.codexSession && environment.codexSession !== owner.environment?.codexSession) {
    if (!owner.aliases.includes(environment.codexSession)) return "came out of a thread of an agent's shared daemon";
  }
  const hasPaneVariables = Boolean(environment?.multiplexer || environment?.pane);
  const isInherited = !isEnvironmentHidden(process) && Boolean(environment?.marker || hasPaneVariables);
  const isComparable = isInherited && (owner.environment !== undefined || !hasPaneVariables);
  // Lineage is exact without an environment: a job that was seen below the service is protected as its descendant.
  const mayBeJob = !isComparable && process.member?.rule !== 'snapshot' && (hasMultiplexer || hasAgentDaemon);
  return mayBeJob ? 'may have come out of a shared service: the environment is cleared or cannot be read' : undefined;
}
