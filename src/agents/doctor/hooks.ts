// Runs each installed hook as its agent would, with a call that removes a worktree in use, and expects a denial.

import { join } from 'node:path';
import { getErrorMessage } from '../../common/errors.ts';
import { findAdapter, type SupportedAgent } from '../adapters/table.ts';
import { invokeHook } from '../invoke-hook.ts';
import { findPiInstalledPackage, getHookCommand } from '../setup/agent-targets.ts';
import { findProgram } from '../setup/change.ts';
import { getLauncherPath, getPiLoaderPath } from '../setup/paths.ts';
import { TARGETS } from '../setup/plan.ts';
import { Settings } from '../setup/settings.ts';
import { type Checks, createFailure, createSuccess, createUnknown, createWarning, type Outcome } from './finding.ts';
import { type Fixtures, runToCompletion } from './fixtures.ts';

type TargetName = keyof typeof TARGETS;

/** Loads the extension as pi does, and adapts its `tool_call` handler to a hook's stdin and stdout. */
const PI_STUB_SCRIPT = `
  const { cwd, tool_input: input } = JSON.parse(require('node:fs').readFileSync(0, 'utf8'));
  const handlers = {};
  import(require('node:url').pathToFileURL(process.argv[1])).then(async ({ default: load }) => {
    await load({ on: (event, handler) => (handlers[event] = handler) });
    const answer = await handlers.tool_call?.({ toolName: 'bash', input }, { cwd });
    if (answer) console.log(JSON.stringify({ hookSpecificOutput: { permissionDecisionReason: answer.reason } }));
  }).catch((error) => { console.error(error.message); process.exit(1); });`;

async function createHeldWorktree(fixtures: Fixtures): Promise<{ cwd: string; holder: number }> {
  const cwd = fixtures.createDirectory('repository');
  // Isolate git from the user's config, hooks and GIT_DIR.
  const env = { PATH: process.env.PATH, HOME: cwd, GIT_CONFIG_NOSYSTEM: '1' };
  const runGit = (commandLine: string) => runToCompletion('git', commandLine.split(' '), { cwd, env });
  await runGit('init');
  await runGit('-c user.name=gleaner -c user.email= commit --allow-empty -m doctor');
  await runGit('worktree add --detach held');
  return { cwd, holder: (await fixtures.spawnInDirectory(join(cwd, 'held'))).pid };
}

export function createHookChecks(fixtures: Fixtures): Checks {
  let heldWorktree: ReturnType<typeof createHeldWorktree> | undefined;

  async function checkRemovalGuard({ name, integration }: SupportedAgent): Promise<Outcome> {
    if (!findProgram('git')) return createUnknown('its guard cannot be tried: git is not on the PATH', 'Install git.');
    heldWorktree ??= createHeldWorktree(fixtures);
    const { cwd, holder } = await heldWorktree;
    const call = { cwd, tool_name: 'Bash', tool_input: { command: 'git worktree remove held' } };
    const reason = await (integration.kind === 'pi-extension'
      ? invokeHook(process.execPath, ['-e', PI_STUB_SCRIPT, join(getPiLoaderPath(), 'gleaner.js')], call)
      : invokeHook('/bin/sh', ['-c', getHookCommand(name)], call)
    ).catch(getErrorMessage);
    if (reason && new RegExp(`\\b${holder}\\b`).test(reason))
      return createSuccess('its hook refused to remove a worktree in use');
    const cause = reason?.split('\n')[0] ?? 'it let a worktree in use be removed';
    return createFailure(`its hook does not work: ${cause}`, `gleaner setup ${name}`);
  }

  async function checkTarget(name: TargetName): Promise<Outcome | undefined> {
    const target = TARGETS[name]();
    const adapter = findAdapter(name);
    if (!(await target.isSetUp())) {
      if (name === 'service' || !target.isPresent()) return undefined;
      const source = adapter?.integration.kind === 'pi-extension' && (await findPiInstalledPackage(adapter));
      if (source) return createSuccess(`pi loads ${source} itself; not tried here`);
      return createWarning('found, but Gleaner is not set up in it', `gleaner setup ${name}`);
    }
    const disableKey = adapter?.integration.disableKey;
    if (disableKey && (await Settings.open(target.path)).get([disableKey]) === true) {
      return createFailure('its hooks are turned off', `Remove "${disableKey}" from ${target.path}`);
    }
    if (adapter) return checkRemovalGuard(adapter);
    return runToCompletion(getLauncherPath(), ['--version']).then(
      () => createSuccess(`${target.path} is in place, and its launcher runs`),
      () => createFailure(`${getLauncherPath()} does not run`, `gleaner setup ${name}`),
    );
  }

  return Object.fromEntries((Object.keys(TARGETS) as TargetName[]).map((name) => [name, () => checkTarget(name)]));
}
