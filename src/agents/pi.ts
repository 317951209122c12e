// The pi extension. pi calls the factory again at each reload and session switch, so the owner is stored globally.
import { getErrorMessage } from '../common/errors.ts';
import { getCliPath, getNodePath } from '../common/package.ts';
import { formatUnsupportedMessage, isSupported } from '../process/system.ts';
import { invokeHook } from './invoke-hook.ts';
import { PiOwner } from './pi-owner.ts';
import { formatUncheckedRefusal, parseRemovalCall } from './tool-call.ts';

/** Property reads throw after the session has been replaced. */
interface Context {
  cwd: string;
  sessionManager: { getSessionFile(): string | undefined; getSessionId?(): string };
  ui: { notify(text: string, level: 'warning'): void };
  isIdle?(): boolean;
}

interface PiEvent {
  reason?: string;
  toolName?: string;
  input?: unknown;
}

/** The part of pi's extension API that we use. */
interface Pi {
  on(event: string, handler: (event: PiEvent, context: Context) => unknown): void;
  getCommands?(): { source: string; sourceInfo?: { path: string } }[];
}

const STATE_KEY = Symbol.for('proc-gleaner.pi');
const globalScope: typeof globalThis & { [STATE_KEY]?: { owner?: PiOwner; hasSaidInactive?: boolean } } = globalThis;

/** If Straw Boss loads after this extension, it sets an identical marker, so detect it by its registered commands. */
const hasStrawBoss = (pi: Pi): boolean =>
  (pi.getCommands?.() ?? []).some(
    ({ source, sourceInfo }) => source === 'extension' && sourceInfo?.path.includes('/pi-straw-boss/'),
  );

function createWarningHandler({ ui }: Context): (text: string) => void {
  return (text) => {
    try {
      ui.notify(text, 'warning');
    } catch {
      // `ui` throws after its session has been replaced.
    }
  };
}

/** Runs the guard in a child process, which can be killed on timeout and cannot block or crash pi. */
async function guardToolCall(
  { toolName, input }: PiEvent,
  cwd: string,
): Promise<{ block: true; reason: string } | undefined> {
  if (!parseRemovalCall(toolName, input)) return undefined;
  const call = { cwd, tool_name: toolName, tool_input: input };
  const reason = await invokeHook(getNodePath(), [getCliPath(), 'hook', 'pi'], call).catch((error) =>
    formatUncheckedRefusal(getErrorMessage(error)),
  );
  return reason ? { block: true, reason } : undefined;
}

export default function gleaner(pi: Pi): void {
  globalScope[STATE_KEY] ??= {};
  const state = globalScope[STATE_KEY];
  if (!isSupported()) {
    pi.on('session_start', (_, context) => {
      if (!state.hasSaidInactive) createWarningHandler(context)(`Gleaner is inactive. ${formatUnsupportedMessage()}`);
      state.hasSaidInactive = true;
    });
    return;
  }
  state.owner ??= new PiOwner();
  const { owner } = state;

  pi.on('session_start', (_, context) => {
    if (owner.isMarkedByAnother() || hasStrawBoss(pi)) return owner.stopReporting();
    const { cwd, sessionManager } = context;
    const [id, file] = [sessionManager.getSessionId?.(), sessionManager.getSessionFile()];
    owner.startSession({ cwd, id, file, warn: createWarningHandler(context) });
  });
  pi.on('session_shutdown', ({ reason }) => (reason === 'quit' ? owner.shutDown() : undefined));
  pi.on('agent_start', () => owner.setActivity('working'));
  pi.on('agent_end', () => owner.setActivity('idle'));
  pi.on('ui_prompt_start', () => owner.setActivity('idle'));
  pi.on('ui_prompt_end', (_, context) => owner.setActivity(context.isIdle?.() ? 'idle' : 'working'));
  pi.on('tool_call', async (event, { cwd }) => {
    // Register before the first tool call: it may leak a process, and pi may exit immediately afterwards.
    await owner.firstRegistration;
    return guardToolCall(event, cwd);
  });
}
