import { existsSync, mkdirSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { GleanerError } from '../../common/errors.ts';
import { toPrintable } from '../../common/text.ts';
import { getXdgDirectory } from '../../service/paths.ts';
import { type Change, findProgram, isLink, planCommand, planDeletion, planFileWrite } from './change.ts';
import { RUNNER_CACHE } from './launcher.ts';
import { getLauncherPath } from './paths.ts';
import type { Target } from './target.ts';

const UNIT = 'gleaner.service';
const LABEL = 'proc-gleaner.daemon';
const START_FAILURE_HINT = 'The service will start at your next login.';
const STOP_FAILURE_HINT = 'If the daemon still runs: gleaner daemon stop';

/** A service gets a minimal environment. These variables select the instance and locate the agents' files. */
const DIRECTORY_VARIABLES = [
  'GLEANER_HOME',
  'XDG_CONFIG_HOME',
  'XDG_STATE_HOME',
  'PI_CODING_AGENT_DIR',
  'CLAUDE_CONFIG_DIR',
];

function getServiceEnvironment(): [string, string][] {
  const isPersistent = (directory: string) =>
    isAbsolute(directory) && !RUNNER_CACHE.test(directory) && !directory.includes('/node_modules/');
  const path = [...new Set(process.env.PATH?.split(delimiter))].filter(isPersistent).join(delimiter);
  const variables: [string, string][] = [['PATH', path]];
  for (const name of DIRECTORY_VARIABLES) if (process.env[name]) variables.push([name, resolve(process.env[name])]);
  const invalidVariable = variables.find(([, value]) => toPrintable(value) !== value);
  if (invalidVariable)
    throw new GleanerError(
      'usage',
      `$${invalidVariable[0]} holds a control character, which a service cannot be given`,
    );
  return variables;
}

function formatSystemdUnit(): string {
  const quoteValue = (text: string) => `"${text.replace(/["\\]/g, '\\$&').replaceAll('%', '%%')}"`;
  // Run through sh, since systemd rejects an executable path that contains a quote or a backslash.
  const launcher = `/bin/sh ${quoteValue(getLauncherPath()).replaceAll('$', '$$$$')}`;
  return `[Unit]
Description=Gleaner, which ends what coding agents leave behind

[Service]
# An agent may have started a daemon already. Its owners are on disk, and this one takes them over.
ExecStartPre=-${launcher} daemon stop
ExecStart=${launcher} daemon
Restart=on-failure
RestartSec=5
RestartPreventExitStatus=2
KillMode=process
${getServiceEnvironment()
  .map(([name, value]) => `Environment=${quoteValue(`${name}=${value}`)}`)
  .join('\n')}

[Install]
WantedBy=default.target
`;
}

function formatLaunchdPlist(): string {
  const formatString = (text: string) =>
    `<string>${text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)}</string>`;
  return `<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key>${formatString(LABEL)}
  <key>ProgramArguments</key><array>${formatString(getLauncherPath())}${formatString('daemon')}</array>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>AbandonProcessGroup</key><true/>
  <key>EnvironmentVariables</key>
  <dict>
${getServiceEnvironment()
  .map(([name, value]) => `    <key>${name}</key>${formatString(value)}`)
  .join('\n')}
  </dict>
</dict>
</plist>
`;
}

const planWriteWithPreview = (file: string, text: string) =>
  planFileWrite(file, text, { details: text.trimEnd().split('\n') });

const createServiceBase = (path: string, manager: string) => ({
  path,
  nextStep: 'To see whether the daemon runs: gleaner daemon status',
  isPresent: () => findProgram(manager) !== undefined,
  isSetUp: async () => existsSync(path),
});

export function createSystemdTarget(): Target {
  const directory = join(getXdgDirectory('XDG_CONFIG_HOME', '.config'), 'systemd/user');
  const [unit, wantsLink] = [join(directory, UNIT), join(directory, 'default.target.wants', UNIT)];
  const systemctl = (args: string[], failureHint: string) => planCommand('systemctl', ['--user', ...args], failureHint);
  // Equivalent to `systemctl enable`, which needs a user manager that a plain ssh or su session lacks.
  const enable: Change = {
    summary: `link ${wantsLink}`,
    apply() {
      mkdirSync(dirname(wantsLink), { recursive: true });
      return void symlinkSync(unit, wantsLink);
    },
  };
  return {
    ...createServiceBase(unit, 'systemctl'),
    async install() {
      const files = [...planWriteWithPreview(unit, formatSystemdUnit()), ...(isLink(wantsLink) ? [] : [enable])];
      const start = [
        systemctl(['daemon-reload'], START_FAILURE_HINT),
        systemctl(['restart', UNIT], START_FAILURE_HINT),
      ];
      return { changes: files.length > 0 ? [...files, ...start] : [] };
    },
    async uninstall() {
      const files = [...planDeletion(wantsLink), ...planDeletion(unit)];
      return files.length > 0
        ? [systemctl(['stop', UNIT], STOP_FAILURE_HINT), ...files, systemctl(['daemon-reload'], STOP_FAILURE_HINT)]
        : [];
    },
  };
}

export function createLaunchdTarget(): Target {
  const plist = join(homedir(), 'Library/LaunchAgents', `${LABEL}.plist`);
  const domain = `gui/${process.getuid?.()}`;
  const unload = () =>
    existsSync(plist) ? [planCommand('launchctl', ['bootout', `${domain}/${LABEL}`], STOP_FAILURE_HINT)] : [];
  return {
    ...createServiceBase(plist, 'launchctl'),
    async install() {
      const files = planWriteWithPreview(plist, formatLaunchdPlist());
      const start = [
        planCommand(getLauncherPath(), ['daemon', 'stop'], STOP_FAILURE_HINT),
        planCommand('launchctl', ['bootstrap', domain, plist], START_FAILURE_HINT),
      ];
      return { changes: files.length > 0 ? [...unload(), ...files, ...start] : [] };
    },
    uninstall: async () => [...unload(), ...planDeletion(plist)],
  };
}
