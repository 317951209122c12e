// The rules for every origin except tasks. Each assumes that the process is an orphan.
import { claudeAdapter } from '../../agents/adapters/claude.ts';
import { AGENT_ADAPTERS } from '../../agents/adapters/table.ts';
import { listProvenAttributions } from '../attribution.ts';
import type { ProcessFacts } from '../facts.ts';
import { getEnvironment, getOwnerId, hasCategory, valueOrUndefined } from '../tree.ts';
import {
  createKeepVerdict,
  createReapVerdict,
  type Origin,
  type SweepFacts,
  type SweepPolicy,
  type SweepVerdict,
} from './facts.ts';
import { createDirectoryFinder, createExemptionRule, keepSutandoService } from './scratchpads.ts';
import { createSessionEvaluator, type SessionState } from './sessions.ts';
import type { TreeContext } from './tree-context.ts';

/** The idle time after which a session counts as ended, used if `policy.minAge` is disabled. */
const DEFAULT_QUIET_MS = 2 * 3_600_000;

const createClaudeOrigin = (name: string): Origin => ({ kind: 'session', name, host: claudeAdapter.displayName });

type Session = SessionState & { id: string };

const evaluateSessionState = ({ id, state, reason }: Session): SweepVerdict =>
  createKeepVerdict(
    createClaudeOrigin(id),
    state === 'running' || state === 'recent' ? 'session-alive' : 'session-unknown',
    reason,
  );

export function createOriginRules(sweep: SweepFacts, policy: SweepPolicy, treeContext: TreeContext) {
  const { ownership, clock, ending } = sweep;
  const evaluateSessionReference = createSessionEvaluator(
    sweep.sessions,
    Number.isFinite(policy.minAge) ? policy.minAge : DEFAULT_QUIET_MS,
    clock,
  );
  const findScratchpad = createDirectoryFinder(sweep.scratchpads);
  const findInvalidScratchpad = createDirectoryFinder(sweep.invalidScratchpads);
  const scratchpadById = new Map(sweep.scratchpads.map((scratchpad) => [scratchpad.sessionId, scratchpad]));
  const evaluateExemption = createExemptionRule(sweep.groupMembers);

  const getAgeMs = ({ start }: ProcessFacts) => clock.now - clock.toEpochMs(start);
  const requireEndedOption = (verdict: SweepVerdict): SweepVerdict =>
    policy.ended ? verdict : { ...verdict, reap: false, needs: 'ended' };

  function getSessionState(process: ProcessFacts, id: string, directory = scratchpadById.get(id)): SessionState {
    const claudePid = getEnvironment(process)?.claudePid;
    const claudeProcess = ownership.processes.get(claudePid ?? 0);
    if (claudeProcess && claudeProcess.start <= process.start) {
      return { state: 'running', reason: `the Claude Code that started it runs as pid ${claudeProcess.pid}` };
    }
    return evaluateSessionReference({
      id,
      directory,
      startedAt: claudePid ? undefined : clock.toEpochMs(process.start),
    });
  }

  function evaluateScratchpad(process: ProcessFacts, session: Session): SweepVerdict {
    const origin = createClaudeOrigin(session.id);
    if (!Number.isFinite(policy.minAge)) return createKeepVerdict(origin, 'too-young', 'the minimum age is disabled');
    const isSuccessor = ending?.origins.has(session.id) && process.start >= ending.since;
    if (!isSuccessor && getAgeMs(process) < policy.minAge) {
      return createKeepVerdict(
        origin,
        'too-young',
        `${session.reason}, but it is younger than ${clock.formatDuration(policy.minAge)}`,
      );
    }
    return (
      evaluateExemption(process, origin) ??
      createReapVerdict(origin, 'scratchpad', `an orphan in a scratchpad: ${session.reason}`)
    );
  }

  function evaluateEndedOwner(process: ProcessFacts): SweepVerdict | undefined {
    const owner = listProvenAttributions(ownership, process).find((attribution) => attribution.owner.ended)?.owner;
    if (!owner) return undefined;
    const origin: Origin = { kind: 'owner', name: getOwnerId(owner) };
    return requireEndedOption(
      createReapVerdict(origin, 'ended-session', `the ${owner.role} that started it has ended`),
    );
  }

  function evaluateRemovedDirectory(process: ProcessFacts): SweepVerdict | undefined {
    const cwd = valueOrUndefined(process.cwd);
    if (!cwd?.removed) return undefined;
    const root = sweep.removedWorktrees.get(cwd.path);
    return root
      ? requireEndedOption(
          createReapVerdict(
            { kind: 'checkout', name: root },
            'removed-checkout',
            'an orphan in a worktree that was removed',
          ),
        )
      : createKeepVerdict(
          { kind: 'folder', name: cwd.path },
          'removed-folder',
          'its directory is gone, but is not known as a worktree',
        );
  }

  function evaluateDevServer(process: ProcessFacts): SweepVerdict | undefined {
    if (!treeContext.runsDevServer(process)) return undefined;
    const origin: Origin = { kind: 'dev-server', name: valueOrUndefined(process.cwd)?.path ?? '?' };
    const { orphanMinAge } = policy;
    if (!Number.isFinite(orphanMinAge))
      return createKeepVerdict(origin, 'detached-sweep-disabled', 'that threshold is disabled');
    const server = 'a dev server with no parent or terminal';
    if (getAgeMs(process) < orphanMinAge) {
      return createKeepVerdict(
        origin,
        'detached-but-young',
        `${server}, but younger than ${clock.formatDuration(orphanMinAge)}`,
      );
    }
    const old = `${server}, older than ${clock.formatDuration(orphanMinAge)}`;
    if (policy.devServers) return createReapVerdict(origin, 'detached-dev-server', old);
    return {
      ...createKeepVerdict(origin, 'detached-sweep-disabled', `${old}; someone may still use it`),
      needs: 'devServers',
    };
  }

  function evaluateUnregisteredId(process: ProcessFacts): SweepVerdict | undefined {
    const environment = getEnvironment(process);
    const sessionOrigins = AGENT_ADAPTERS.flatMap(({ name, displayName, hasSessionFiles }): Origin[] => {
      const sessionId = environment?.[`${name}Session`];
      return sessionId && !hasSessionFiles ? [{ kind: 'session', name: sessionId, host: displayName }] : [];
    });
    const origin: Origin | undefined = environment?.marker
      ? { kind: 'owner', name: environment.marker }
      : sessionOrigins[0];
    if (!origin) return undefined;
    return createKeepVerdict(origin, 'session-unknown', 'its agent is not registered, so nothing shows that it ended');
  }

  function evaluateInvalidScratchpad(process: ProcessFacts): SweepVerdict | undefined {
    const directory = findInvalidScratchpad(process);
    return (
      directory && createKeepVerdict({ kind: 'folder', name: directory.root }, 'not-a-scratchpad', directory.problem)
    );
  }

  /** The Claude Code sessions named by the cwd (a scratchpad) or the environment of `process`. */
  function listSessions(process: ProcessFacts) {
    const scratchpad = findScratchpad(process);
    const id = getEnvironment(process)?.claudeSession;
    return [
      ...(scratchpad
        ? [
            {
              id: scratchpad.sessionId,
              isInScratchpad: true,
              ...getSessionState(process, scratchpad.sessionId, scratchpad),
            },
          ]
        : []),
      ...(id ? [{ id, isInScratchpad: false, ...getSessionState(process, id) }] : []),
    ];
  }

  /** A keep verdict if one of `sessions` may still be running, whatever the cwd of `process`. */
  function getLiveSessionVerdict(process: ProcessFacts, sessions = listSessions(process)): SweepVerdict | undefined {
    const session = sessions.find(({ state }) => state === 'running' || state === 'unknown');
    return session && evaluateSessionState(session);
  }

  function evaluateSession(process: ProcessFacts, session: Session & { isInScratchpad: boolean }): SweepVerdict {
    if (session.state !== 'gone') return evaluateSessionState(session);
    if (session.isInScratchpad) return evaluateScratchpad(process, session);
    const origin = createClaudeOrigin(session.id);
    // Sutando starts its services from a session, and they are meant to outlive it.
    if (hasCategory(process, 'sutando-service')) return keepSutandoService(origin);
    return treeContext.inheritsThroughPane(process, session.id)
      ? createKeepVerdict(origin, 'shared-service', "came out of a multiplexer's pane")
      : requireEndedOption(createReapVerdict(origin, 'ended-session', session.reason));
  }

  /** The first verdict that reaps, else the first that would with an option, else the first of any kind. */
  function evaluateOrigin(process: ProcessFacts): SweepVerdict | undefined {
    const sessions = listSessions(process);
    const liveSessionVerdict = getLiveSessionVerdict(process, sessions);
    if (liveSessionVerdict) return liveSessionVerdict;
    // A `recent` session may be alive. Only an ended owner or a removed worktree overrides it.
    const recent = sessions.find(({ state }) => state === 'recent');
    const verdicts = [
      ...(recent ? [recent] : sessions).map((session) => evaluateSession(process, session)),
      evaluateEndedOwner(process),
      evaluateRemovedDirectory(process),
      recent ? undefined : evaluateDevServer(process),
      evaluateUnregisteredId(process),
      evaluateInvalidScratchpad(process),
    ];
    return (
      verdicts.find((candidate) => candidate?.reap) ??
      verdicts.find((candidate) => candidate?.needs) ??
      verdicts.find(Boolean)
    );
  }

  return { evaluateOrigin, getLiveSessionVerdict, evaluateExemption };
}
