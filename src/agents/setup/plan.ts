import * as v from 'valibot';
import { DamagedFileError, readJsonFile } from '../../common/json-file.ts';
import { AGENT_ADAPTERS, type AgentName } from '../adapters/table.ts';
import { createAgentTarget } from './agent-targets.ts';
import { type Change, planDeletion, planFileWrite } from './change.ts';
import { createHerdrTarget } from './herdr-target.ts';
import { installLauncher } from './launcher.ts';
import { getDataPath, getLauncherPath, getPackageCopyPath, getPiLoaderPath } from './paths.ts';
import { createLaunchdTarget, createSystemdTarget } from './service-target.ts';
import type { Target } from './target.ts';

/** The order in which setup and doctor list the agents: extensions first, then hooks. */
export const SETUP_AGENTS = AGENT_ADAPTERS.toSorted(
  (left, right) => Number(left.integration.kind === 'hooks') - Number(right.integration.kind === 'hooks'),
);

const AGENT_TARGETS = Object.fromEntries(
  SETUP_AGENTS.map((adapter) => [adapter.name, () => createAgentTarget(adapter)]),
) as Record<AgentName, () => Target>;

export const TARGETS = {
  ...AGENT_TARGETS,
  herdr: createHerdrTarget,
  service: () => (process.platform === 'darwin' ? createLaunchdTarget() : createSystemdTarget()),
} satisfies Record<string, () => Target>;

/** Maps the `Target.path` of each installed target to its `Installation.keep`. */
const UsersSchema = v.record(v.string(), v.array(v.string()));
type Users = v.InferOutput<typeof UsersSchema>;
const getUsersPath = () => getDataPath('users.json');

async function readUsers(): Promise<Users> {
  const users = (await readJsonFile(getUsersPath(), 2 ** 20)) ?? {};
  if (v.is(UsersSchema, users)) return users;
  throw new DamagedFileError(getUsersPath(), 'is not what setup wrote; delete it, and set up each host again');
}

const planUsersWrite = (users: Users) => planFileWrite(getUsersPath(), `${JSON.stringify(users, null, 2)}\n`);

/** Returns no changes if `targets` are already set up. `root` is this package's directory. */
export async function planInstall(targets: readonly Target[], root: string): Promise<Change[]> {
  const users = await readUsers();
  const changes: Change[] = [];
  for (const target of targets) {
    const { changes: targetChanges, keep = [] } = await target.install(root);
    changes.push(...targetChanges);
    users[target.path] = [...new Set([...(users[target.path] ?? []), ...keep])];
  }
  return [...installLauncher(root), ...planUsersWrite(users), ...changes];
}

/**
 * Deletes Gleaner's files with the last target. They are listed individually: the data directory may hold user files.
 */
export async function planRemoval(targets: readonly Target[]): Promise<Change[]> {
  const users = await readUsers();
  const changes: Change[] = [];
  for (const target of targets) {
    changes.push(...(await target.uninstall(users[target.path] ?? [])));
    delete users[target.path];
  }
  if (Object.keys(users).length > 0) return [...changes, ...planUsersWrite(users)];
  return [
    ...changes,
    ...[getLauncherPath(), getPiLoaderPath(), getPackageCopyPath(), getUsersPath()].flatMap(planDeletion),
  ];
}
