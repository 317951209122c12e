import { userInfo } from 'node:os';
import { resolve } from 'node:path';
import { isWithin } from '../../policy/tree.ts';

const SHARED_TEMP_DIRECTORIES = ['/tmp', '/private/tmp', '/var/tmp'];

/** The account's own home, whatever HOME says. A container's user may have none. */
function getAccountHome(): string | undefined {
  try {
    return userInfo().homedir;
  } catch {
    return undefined;
  }
}

/** With SB_TEST_ROOT set, a sweep must not read the shared temp directories or the account's home. */
export function isPathAllowed(path: string): boolean {
  const root = process.env.SB_TEST_ROOT;
  if (!root || isWithin(path, resolve(root))) return true;
  const home = getAccountHome();
  return !SHARED_TEMP_DIRECTORIES.includes(path) && !(home && home !== '/' && isWithin(path, home));
}
