// Runs `notify.command` for each notice, at most MAX_CONCURRENT_COMMANDS at a time.
import { getErrorCause, getErrorCode } from '../../common/errors.ts';
import type { Notice } from '../../common/notice.ts';
import { toPrintableJson } from '../../common/text.ts';
import { formatDuration } from '../../common/units.ts';
import { withoutMarker } from '../../owners/environment.ts';
import { killOwnGroup } from '../../reap/child-signals.ts';
import type { ServiceContext } from '../context.ts';

const MAX_CONCURRENT_COMMANDS = 4;
const MAX_QUEUED_NOTICES = 1000;

/** Resolves with a description of the failure, or with undefined. */
function runNotifyCommand({ config, stopping }: ServiceContext, notice: Notice): Promise<string | undefined> {
  const { command: [program, ...args] = [], timeout } = config.notify;
  return new Promise((resolve) => {
    if (program === undefined || stopping.aborted) return resolve(undefined);
    const env = withoutMarker(process.env, config.markerKey);
    const child = process
      .getBuiltinModule('node:child_process')
      .spawn(program, args, { env, stdio: ['pipe', 'ignore', 'ignore'], detached: true });
    const finish = (problem?: string) => {
      clearTimeout(timer);
      stopping.removeEventListener('abort', onStop);
      killOwnGroup(child);
      child.stdin?.destroy();
      child.unref();
      resolve(problem);
    };
    const onStop = () => finish('was killed, since the service stops');
    const timer = setTimeout(finish, timeout, `did not finish in ${formatDuration(timeout)}, and was killed`);
    stopping.addEventListener('abort', onStop);
    child.on('error', (error) => finish(`cannot be run (${getErrorCode(error)})`));
    child.on('exit', (status, signal) =>
      finish(status === 0 ? undefined : `ended with ${signal ?? `status ${status}`}`),
    );
    // Ignore EPIPE: the command need not read its stdin.
    child.stdin?.on('error', () => {}).end(`${toPrintableJson(JSON.stringify(notice))}\n`);
  });
}

/** Returns a function that enqueues a notice. */
export function createNotifyCommandQueue(context: ServiceContext): (notice: Notice) => void {
  const queue: Notice[] = [];
  let runningCount = 0;
  const logFailure = ({ messageId }: Notice, problem: string) =>
    context.log.error({ messageId, error: `notify.command ${problem}` }, 'stall-error');
  const drainQueue = async () => {
    runningCount++;
    for (let notice = queue.shift(); notice; notice = queue.shift()) {
      const problem = await runNotifyCommand(context, notice).catch(
        (error) => `cannot be run (${getErrorCause(error)})`,
      );
      if (problem) logFailure(notice, problem);
    }
    runningCount--;
  };
  return (notice) => {
    if (queue.length >= MAX_QUEUED_NOTICES)
      return logFailure(notice, `was not run: ${MAX_QUEUED_NOTICES} notices are waiting`);
    queue.push(notice);
    if (runningCount < MAX_CONCURRENT_COMMANDS) drainQueue();
  };
}
