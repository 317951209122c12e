import type { AgentAdapter } from './adapter.ts';
import { claudeAdapter } from './claude.ts';
import { codexAdapter } from './codex.ts';
import { piAdapter } from './pi.ts';

/** Append new adapters: this order is the order of the session ids in `Environment.markers`, which is stored. */
const ADAPTERS = [claudeAdapter, codexAdapter, piAdapter] as const;

export type AgentName = (typeof ADAPTERS)[number]['name'];
export type SupportedAgent = AgentAdapter<AgentName>;

/** The values of each adapter's `environmentKeys` in one process, such as `claudeSession` and `claudePid`. */
export type AgentEnvironment = { [Name in AgentName as `${Name}Session`]?: string } & {
  [Name in AgentName as `${Name}Pid`]?: number;
};

export const AGENT_ADAPTERS: readonly SupportedAgent[] = ADAPTERS;
export const AGENT_NAMES: readonly AgentName[] = ADAPTERS.map(({ name }) => name);

export const findAdapter = (name: string | undefined): SupportedAgent | undefined =>
  AGENT_ADAPTERS.find((adapter) => adapter.name === name);

/** The pid that an agent exported into `environment`, if any. */
export const getAgentPid = (environment: AgentEnvironment | undefined): number | undefined =>
  AGENT_NAMES.map((name) => environment?.[`${name}Pid`]).find(Boolean);
