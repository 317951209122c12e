// Routes each notice to the log, a tower, Herdr and `notify.command`. No destination blocks another.

import { withTimeout } from '../../common/async.ts';
import type { Notice } from '../../common/notice.ts';
import { formatDuration } from '../../common/units.ts';
import { findCoordinator, type Herdr, listCoordinators } from '../../features/watch/coordinators.ts';
import { NoticeQueue, type NoticeTransport } from '../../features/watch/notice-queue.ts';
import type { StateFile } from '../../features/watch/state-file.ts';
import { findServers, getServerPath, readSnapshot, showNotification } from '../../integrations/herdr/client.ts';
import type { Intercom, Session } from '../../integrations/intercom.ts';
import type { NoticeSink, ServiceContext } from '../context.ts';
import { createNotifyCommandQueue } from './notify-command.ts';

async function readHerdrServers(): Promise<Herdr[]> {
  const read = async (server: string): Promise<Herdr[]> => {
    const response = await readSnapshot(server);
    if (response.state !== 'answered') return [];
    return [{ server, snapshot: response.value, isDefault: server === getServerPath(process.env, 'default') }];
  };
  return (await Promise.all((await findServers(process.env)).map(read))).flat();
}

function createSinkTransport(context: ServiceContext, sink: NoticeSink): NoticeTransport {
  let herdrServers: Promise<Herdr[]> | undefined;
  const deliver = async (notice: Notice, workspace?: string) => {
    const { timeout } = context.config.notify;
    const delivered = (async () => sink({ ...notice, workspace }))().then(() => true);
    if (!(await withTimeout(timeout, delivered, { abort: context.stopping })))
      throw new Error(`the sink took over ${formatDuration(timeout)}`);
    context.log.info({ messageId: notice.messageId, workspace }, 'notice-delivered');
    return true;
  };
  return async (notice) => {
    herdrServers ??= readHerdrServers();
    const [first, ...fallbacks] = listCoordinators(await herdrServers, notice);
    return fallbacks.reduce(
      (attempt, { workspace }) =>
        attempt.catch((error) => (context.stopping.aborted ? Promise.reject(error) : deliver(notice, workspace))),
      deliver(notice, first?.workspace),
    );
  };
}

function createIntercomTransport({ log, stopping }: ServiceContext, intercom: Intercom): NoticeTransport {
  let herdrServers: Promise<Herdr[]> | undefined;
  let sessions: Promise<Session[] | undefined> | undefined;
  return async (notice) => {
    herdrServers ??= readHerdrServers();
    for (const address of listCoordinators(await herdrServers, notice)) {
      if (stopping.aborted) break;
      sessions ??= intercom.list();
      const tower = findCoordinator((await sessions) ?? [], address);
      if (!tower || tower.pid === notice.pid || !(await intercom.send(tower, notice.text))) continue;
      log.info({ messageId: notice.messageId, workspace: address.workspace }, 'notice-delivered');
      return true;
    }
    return false;
  };
}

/** A toast is short, so it shows only `title` and the last line of `text`, which holds the next step. */
async function showInHerdr({ log }: ServiceContext, { server, title, text, messageId }: Notice): Promise<void> {
  const showToast = async (target: string) => {
    const response = await showNotification(target, title, text.slice(text.lastIndexOf('\n') + 1));
    if (response.state === 'unanswered') log.error({ messageId, error: response.why }, 'stall-error');
  };
  await Promise.all((server ? [server] : await findServers(process.env)).map(showToast));
}

export function routeNotices(context: ServiceContext, file: StateFile, intercom: Intercom) {
  const { log, sink, events, stopping } = context;
  const createTransport = () =>
    sink ? createSinkTransport(context, sink) : createIntercomTransport(context, intercom);
  const towers = new NoticeQueue(file, createTransport, log, stopping);
  const runCommand = createNotifyCommandQueue(context);
  let toasts: Promise<unknown> = Promise.resolve();

  const routeNotice = (notice: Notice) => {
    const { notify, towerRuns } = context.config;
    const { messageId, pid, pane, occasion } = notice;
    log.warn(notice, occasion ? 'stall-told' : 'notice');
    if (towerRuns.enabled) towers.add(notice);
    else if (!occasion || occasion === 'opened') log.info({ messageId, pid, pane }, 'stall-no-tower');
    if (notify.herdr && !stopping.aborted) toasts = Promise.all([toasts, showInHerdr(context, notice)]).then(() => {});
    if (notify.command) runCommand(notice);
  };
  events.on('notice', routeNotice);

  return {
    towers,
    async stop(): Promise<void> {
      events.off('notice', routeNotice);
      await Promise.all([towers.settle(), toasts]);
    },
  };
}
