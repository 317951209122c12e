import { release } from 'node:os';
import { expect } from 'vitest';
import { PID_NAMESPACE_LAUNCHER } from '../scenarios/run-scenario.mjs';
import { getFixturePath } from '../support/fixtures.mjs';
import { commandSucceeds, requireCapability, test } from '../support/test.mjs';

// Before Linux 6.14, pid_max is global, so writing it would affect the whole system.
const hasOwnPidMax = process.platform === 'linux' && release().localeCompare('6.14', 'en', { numeric: true }) >= 0;

test.skipIf(!hasOwnPidMax)(
  'the incremental table matches a full scan across forks, exits and pid wraps',
  async ({ environment, skip }) => {
    const [command, ...args] = PID_NAMESPACE_LAUNCHER;
    requireCapability({ skip }, commandSucceeds(command, ...args, 'true'), 'a pid namespace');
    const { status, stdout, stderr } = await environment.run(command, [
      ...args,
      process.execPath,
      getFixturePath('table-cursor-history.mjs'),
    ]);
    expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
    expect(JSON.parse(stdout).wraps).toBeGreaterThan(10);
  },
);
