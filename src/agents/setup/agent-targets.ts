import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { quoteForShell } from '../../common/text.ts';
import type { AgentAdapter } from '../adapters/adapter.ts';
import { findProgram } from './change.ts';
import type { Path } from './json-text.ts';
import { installPiLoader } from './launcher.ts';
import { getLauncherPath, getPiLoaderPath, resolveConfigDirectory } from './paths.ts';
import { Settings } from './settings.ts';
import type { Target } from './target.ts';

/** An item that setup adds to the array at `listPath` in an agent's settings. */
interface SettingsEntry {
  listPath: string[];
  item: unknown;
  /** The command or path that refers to Gleaner. `referencePattern` matches it for any data directory. */
  reference: string;
  referencePattern: RegExp;
  /** The references in `item`, each with the path, relative to `item`, of the value to delete on removal. */
  listReferences(item: unknown): [unknown, Path][];
}

/** Well above the timeouts in hook.ts, because an agent allows the tool call when its hook times out. */
const HOOK_TIMEOUT_SECONDS = 30;

const getField = (value: unknown, key: string): unknown => Reflect.get(Object(value), key);

function findInstalledEntries(settings: Settings, entry: SettingsEntry): { reference: string; path: Path }[] {
  return settings
    .getArray(entry.listPath)
    .flatMap((item, index) =>
      entry
        .listReferences(item)
        .flatMap(([reference, relativePath]) =>
          typeof reference === 'string' && entry.referencePattern.test(reference)
            ? [{ reference, path: [...entry.listPath, index, ...relativePath] }]
            : [],
        ),
    );
}

/** Searches again after each removal, since a removal shifts the remaining indexes. */
function removeInstalledEntries(settings: Settings, entry: SettingsEntry, keep: readonly string[]): void {
  const [first] = findInstalledEntries(settings, entry);
  if (!first) return;
  settings.removeItem(first.path, keep);
  removeInstalledEntries(settings, entry, keep);
}

const getSettingsPath = ({ integration: { configDirectory, settingsFile } }: AgentAdapter): string =>
  join(resolveConfigDirectory(configDirectory.variable, configDirectory.defaultPath), settingsFile);

function createSettingsTarget(adapter: AgentAdapter, entries: SettingsEntry[]): Target {
  const file = getSettingsPath(adapter);
  const hasEntry = (settings: Settings, entry: SettingsEntry) =>
    findInstalledEntries(settings, entry).some(({ reference }) => reference === entry.reference);
  return {
    path: file,
    nextStep: adapter.integration.nextStep,
    isPresent: () => existsSync(dirname(file)) || findProgram(adapter.name) !== undefined,
    async isSetUp() {
      const settings = await Settings.open(file);
      return entries.every((entry) => hasEntry(settings, entry));
    },
    async install() {
      const settings = await Settings.open(file);
      const keep = entries.flatMap(({ listPath: list }) => settings.listEmptyContainers(list));
      for (const entry of entries) {
        if (hasEntry(settings, entry)) continue;
        removeInstalledEntries(settings, entry, keep);
        settings.addItem(entry.listPath, entry.item);
      }
      return { changes: settings.save(keep), keep };
    },
    async uninstall(keep) {
      const settings = await Settings.open(file);
      for (const entry of entries) removeInstalledEntries(settings, entry, keep);
      return settings.save(keep);
    },
  };
}

export const getHookCommand = (agentName: string): string => `${quoteForShell(getLauncherPath())} hook ${agentName}`;

/** `matchers` maps each hooked event to its matcher. An empty matcher matches everything. */
function createHookEntries(agentName: string, matchers: Record<string, string>): SettingsEntry[] {
  const command = getHookCommand(agentName);
  return Object.entries(matchers).map(([event, matcher]) => ({
    listPath: ['hooks', event],
    item: { ...(matcher && { matcher }), hooks: [{ type: 'command', command, timeout: HOOK_TIMEOUT_SECONDS }] },
    reference: command,
    referencePattern: new RegExp(`^'.*/gleaner/bin/gleaner' hook ${agentName}$`),
    listReferences(group) {
      const hooks = getField(group, 'hooks');
      if (!Array.isArray(hooks)) return [];
      // If the user added other hooks to this group, remove only Gleaner's hook instead of the group.
      return hooks.map((hook, index) => [getField(hook, 'command'), hooks.length > 1 ? ['hooks', index] : []]);
    },
  }));
}

/** `pi config` turns an entry into an object. */
const getPackageSource = (item: unknown) => getField(item, 'source') ?? item;

/** The entry that `pi install` wrote for this package, if there is one. */
export async function findPiInstalledPackage(adapter: AgentAdapter): Promise<string | undefined> {
  const sources = (await Settings.open(getSettingsPath(adapter)))
    .getArray(['packages'])
    .map((item) => String(getPackageSource(item)));
  return sources.find((source) => /[:/]proc-gleaner(@[^/]*)?\/?$/.test(source));
}

function createPiTarget(adapter: AgentAdapter): Target {
  const entry: SettingsEntry = {
    listPath: ['packages'],
    item: getPiLoaderPath(),
    reference: getPiLoaderPath(),
    referencePattern: /^\/.*\/gleaner\/pi$/,
    listReferences: (item) => [[getPackageSource(item), []]],
  };
  const target = createSettingsTarget(adapter, [entry]);
  return {
    ...target,
    async install(root) {
      const { changes, keep } = await target.install(root);
      return { changes: [...installPiLoader(root), ...changes], keep };
    },
  };
}

export function createAgentTarget(adapter: AgentAdapter): Target {
  const { name, integration } = adapter;
  return integration.kind === 'hooks'
    ? createSettingsTarget(adapter, createHookEntries(name, integration.matchers))
    : createPiTarget(adapter);
}
