import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { REPOSITORY_ROOT } from '../support/fixtures.mjs';
import { requireCapability, test } from '../support/test.mjs';

test.for([
  ['bench', '--sizes 100 --owners 2 --parts start-up --time 0', /^run -- true with a daemon.* (held|missed) /m],
  ['soak', '--forks 200 --owners 4', /^descriptors .* (held|missed)$/m],
])(
  'npm run %s prints a verdict and leaves no processes or files',
  async ([script, flags, verdict], { environment, skip }) => {
    requireCapability({ skip }, process.platform === 'linux', 'Linux');
    const args = [join(REPOSITORY_ROOT, `scripts/${script}.mjs`), ...flags.split(' ')];
    const { stdout, stderr } = await environment.run(process.execPath, args);
    expect(stdout, stderr).toMatch(verdict);
    expect([...environment.listPids(), ...readdirSync(environment.env.TMPDIR)]).toEqual([]);
  },
);
