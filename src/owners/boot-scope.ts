import { GleanerError } from '../common/errors.ts';
import { getSystemInfo } from '../process/system.ts';
import { readProcess } from '../process/table.ts';
import { readStoredBootScope } from './state-directories.ts';

/** The scope in which process identities are valid. Includes init's start time, because namespace numbers are reused. */
export function getBootScope(): string {
  const init = readProcess(1);
  if (init.fault === 'failed') throw new GleanerError('unknown', `cannot read process 1: ${init.code}`);
  return [getSystemInfo().bootId, getSystemInfo().pidNamespace, init.fault ? '' : init.start].join(' ');
}

/** The suffix for `path` that avoids overwriting the records of another pid namespace of this boot. */
export function getNamespaceSuffix(path: string): string {
  const { bootId, pidNamespace } = getSystemInfo();
  const suffix = `.ns-${String(pidNamespace).replace(/\D/g, '')}`;
  if (readStoredBootScope(path + suffix) === getBootScope()) return suffix;
  const [storedBootId, storedNamespace] = readStoredBootScope(path)?.split(' ') ?? [];
  return process.platform === 'linux' && storedBootId === bootId && storedNamespace !== String(pidNamespace)
    ? suffix
    : '';
}
