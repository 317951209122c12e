// The actions of the Herdr plugin. Herdr hides their output, so each result is also sent as a notification.

import type { Command } from 'commander';
import { GleanerError, getErrorMessage } from '../common/errors.ts';
import { quoteForShell, toPrintable } from '../common/text.ts';
import { describeHolders } from '../features/guard/format.ts';
import type { Holders } from '../features/guard/holders.ts';
import { DIRTY_REFUSAL } from '../integrations/git.ts';
import {
  type Answer,
  getServerPath,
  listWorkspaces,
  removeWorktree,
  showNotification,
} from '../integrations/herdr/client.ts';
import { findCheckout } from '../integrations/worktree.ts';
import { executeCommand } from '../service/commands/dispatcher.ts';
import { formatExamples } from './arguments.ts';
import { getHoldersExitStatus } from './holders.ts';
import { print, showReapProgress } from './output.ts';
import { formatRemoveReport } from './remove.ts';

/** git may have a large tree to delete. */
const REMOVE_TIMEOUT_MS = 300_000;

interface ActionResult {
  title: string;
  holders: Holders;
}

function readContext(): { workspaceId: string; cwd?: string } {
  let context: Record<string, string | null | undefined>;
  try {
    context = Object(JSON.parse(process.env.HERDR_PLUGIN_CONTEXT_JSON || '{}'));
  } catch {
    throw new GleanerError('usage', 'HERDR_PLUGIN_CONTEXT_JSON is not JSON');
  }
  const workspaceId = context.workspace_id ?? process.env.HERDR_WORKSPACE_ID;
  if (!workspaceId) throw new GleanerError('usage', 'this runs in a Herdr workspace: HERDR_WORKSPACE_ID is not set');
  return { workspaceId, cwd: context.workspace_cwd ?? context.focused_pane_cwd ?? undefined };
}

function unwrapResponse<T>(response: Answer<T>): T {
  if (response.state === 'answered') return response.value;
  if (response.state === 'absent') throw new GleanerError('unknown', `no Herdr runs at ${getServerPath(process.env)}`);
  throw new GleanerError(response.code ? 'refused' : 'unknown', response.why);
}

async function findWorkspace() {
  const { workspaceId, cwd } = readContext();
  const workspaces = unwrapResponse(await listWorkspaces(getServerPath(process.env)));
  const workspace = workspaces.find(({ workspace_id }) => workspace_id === workspaceId);
  if (!workspace) throw new GleanerError('refused', `Herdr has no workspace ${toPrintable(workspaceId)}`);
  return { ...workspace, cwd };
}

async function runHoldersAction(): Promise<ActionResult> {
  const { worktree, cwd } = await findWorkspace();
  const path = worktree?.checkout_path ?? (cwd && (await findCheckout(cwd))?.path);
  if (!path) throw new GleanerError('refused', 'this workspace is in no git checkout');
  const holders = await executeCommand('holders', { path });
  print(...describeHolders(holders));
  const title = holders.held ? 'The checkout is in use' : holders.unchecked ? 'Could not tell' : 'The checkout is free';
  return { title, holders };
}

async function runRemoveAction({ dryRun }: { dryRun?: boolean }): Promise<ActionResult> {
  const { workspace_id, worktree } = await findWorkspace();
  if (!worktree?.is_linked_worktree) {
    throw new GleanerError('refused', "this workspace is not one of Herdr's linked worktrees. See `gleaner remove`");
  }
  const createDirtyError = () => {
    const discardCommand = `gleaner remove --force ${quoteForShell(worktree.checkout_path)}`;
    return new GleanerError(
      'refused',
      `the checkout has changes that are not committed. To discard them: ${discardCommand}`,
    );
  };
  const removeBy = async () => {
    const response = await removeWorktree(getServerPath(process.env), workspace_id, REMOVE_TIMEOUT_MS);
    if (response.state === 'unanswered' && response.code === 'dirty_worktree_requires_force') throw createDirtyError();
    unwrapResponse(response);
  };
  const request = { target: worktree.checkout_path, cwd: worktree.repo_root, dryRun, removeBy };
  const report = await executeCommand('remove', request, { startProgress: showReapProgress });
  print(...formatRemoveReport(report));
  if (report.gitError?.endsWith(DIRTY_REFUSAL)) throw createDirtyError();
  if (report.gitError) throw new GleanerError('refused', report.gitError);
  return { title: report.removed ? 'Checkout removed' : 'Not removed', holders: report };
}

/** Herdr truncates a notification at 240 characters, so `steps` precede the list of holders. */
function formatNotificationBody({ path, holders, steps, unchecked }: Holders): string {
  const names = holders.filter(({ blocks }) => blocks).map(({ program, pid }) => `${program} (${pid})`);
  const parts = [unchecked, ...steps, names.length > 0 && `Held by ${names.join(', ')}`];
  return toPrintable(parts.filter(Boolean).join('. ') || path);
}

const withNotification =
  <Flags>(action: (flags: Flags) => Promise<ActionResult>) =>
  async (flags: Flags) => {
    const notify = (title: string, body: string) =>
      showNotification(getServerPath(process.env), `Gleaner: ${title}`, body);
    const outcome = await action(flags).catch(async (error) => {
      await notify('Failed', toPrintable(getErrorMessage(error)));
      throw error;
    });
    process.exitCode = getHoldersExitStatus(outcome.holders);
    await notify(outcome.title, formatNotificationBody(outcome.holders));
  };

export function registerCommand(program: Command): void {
  const herdr = program
    .command('herdr', { hidden: true })
    .description("The Herdr plugin's actions, on the checkout of the workspace that the environment names.")
    .addHelpText('after', formatExamples('gleaner herdr holders'));
  herdr
    .command('holders')
    .description('show who holds the checkout')
    .addHelpText('after', formatExamples('gleaner herdr holders'))
    .action(withNotification(runHoldersAction));
  herdr
    .command('remove')
    .description('reap the checkout, then have Herdr remove it unless a holder remains')
    .option('--dry-run', 'print what would happen, and change nothing')
    .addHelpText('after', formatExamples('gleaner herdr remove --dry-run'))
    .action(withNotification(runRemoveAction));
}
