// The kernel files that expose Linux's resource limits. They need no disk I/O, so they are read synchronously.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Empty if the file cannot be read. */
export function readKernelFile(...path: string[]): string {
  try {
    return readFileSync(join(...path), 'latin1');
  } catch {
    return '';
  }
}

/** The directories of our cgroup and its ancestors: in cgroup v2, and for `controller` in cgroup v1. */
export function listOwnControlGroups(controller = '', root = '/'): string[] {
  const directories: string[] = [];
  const lines = readKernelFile(root, 'proc/self/cgroup').matchAll(/^\d+:([^:]*):(\/.*)$/gm);
  for (const [, controllers = '', path = '/'] of lines) {
    if (controllers !== '' && !controllers.split(',').includes(controller)) continue;
    for (let group = path; ; group = dirname(group)) {
      directories.push(join(root, 'sys/fs/cgroup', controllers, group));
      if (group === '/') break;
    }
  }
  return directories;
}
