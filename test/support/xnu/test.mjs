import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createBackendTest } from '../backends.mjs';

export const OWNER = 'STRAW_BOSS_OWNER';

/** For tests of the macOS backend alone. README.md lists the settings. */
export const test = createBackendTest('darwin').extend({
  /** Takes `{name: value}`, preceded by a pid for the settings of one process. */
  setKernelState: ({ environment }, use) =>
    use((...args) => {
      for (const [name, value] of Object.entries(args.pop())) {
        writeFileSync(join(environment.createDirectory('xnu'), [...args, name].join('.')), String(value));
      }
    }),
  startSleeper: ({ environment, processApi }, use) =>
    use((options) => processApi.readProcess(environment.spawn('sleep', ['120'], options).pid)),
  readMarker: ({ processApi }, use) =>
    use(async ({ pid }) => {
      const match = await processApi.read(
        'environment',
        processApi.readProcess(pid),
        processApi.createMatcher({ ids: [OWNER] }),
      );
      return match?.fault ? `${match.fault} ${match.code}` : match?.ids[0];
    }),
});
