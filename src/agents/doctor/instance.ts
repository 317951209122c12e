// Checks of the user's config, daemon and owner records.
import { existsSync } from 'node:fs';
import { formatCount } from '../../common/text.ts';
import { Registry } from '../../owners/registry.ts';
import { loadOwners } from '../../owners/store-reader.ts';
import { getOwnerId } from '../../policy/tree.ts';
import { mayBeRunning } from '../../process/table.ts';
import { isOutdated } from '../../service/client/connect.ts';
import { readConfig } from '../../service/config.ts';
import { resolveInstancePaths } from '../../service/paths.ts';
import type { About } from '../../service/protocol.ts';
import { readAgentSettings, sendDaemonRequest } from '../daemon-client.ts';
import { type Checks, createSuccess, createUnknown, createWarning, type Outcome } from './finding.ts';

const DAEMON_TIMEOUT_MS = 5000;

async function checkConfig(): Promise<Outcome> {
  const paths = resolveInstancePaths();
  if ((await readConfig(paths)).mode === 'observe') {
    return createWarning(
      'the mode is "observe": plans are logged, and nothing is stopped',
      `Set "mode" in ${paths.configFile}`,
    );
  }
  return createSuccess(existsSync(paths.configFile) ? paths.configFile : 'none, so the defaults apply');
}

async function checkDaemon(): Promise<Outcome> {
  const versionInfo = await sendDaemonRequest<About>({ cmd: 'version' }, DAEMON_TIMEOUT_MS);
  if (!versionInfo) {
    const autostartNote = readAgentSettings().autostart
      ? 'the next agent that is set up starts it'
      : 'autostart is off';
    return createWarning(`not running; ${autostartNote}`, 'gleaner daemon start');
  }
  const detail = `${versionInfo.version} runs as pid ${versionInfo.pid}, with ${formatCount(versionInfo.owners, 'live owner')}`;
  return isOutdated(versionInfo)
    ? createWarning(`${detail}; it is older than this package`, 'gleaner daemon restart')
    : createSuccess(detail);
}

async function checkRecords(): Promise<Outcome> {
  const registry = new Registry();
  const corruptionError = await loadOwners(resolveInstancePaths().stateDir, registry);
  if (corruptionError)
    return createUnknown(corruptionError, 'The daemon sets that file aside when it starts: gleaner daemon restart');
  const ownersWithLeftovers = registry.owners.filter(
    (owner) => !mayBeRunning(owner) && [...owner.members].some(mayBeRunning),
  );
  if (ownersWithLeftovers.length === 0) return createSuccess('no ended agent on record has left anything running');
  return createWarning(
    `still running: what was left by ${ownersWithLeftovers.map(getOwnerId).join(', ')}`,
    'gleaner status',
  );
}

export const INSTANCE_CHECKS: Checks = { config: checkConfig, daemon: checkDaemon, records: checkRecords };
