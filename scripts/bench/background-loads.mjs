// Background loads, keyed by `--strains` name. Each function starts a load and returns a function that stops it.
import { HELPER } from './paths.mjs';

const STORM_PER_SECOND = 2000;
const STORM_SECONDS = 300;

export const BACKGROUND_LOADS = {
  idle: () => () => {},

  async load(workload) {
    await workload.addLoad(30);
    return () => workload.stopLoad();
  },

  /** Half of the forks occur under an owner, and half under an unowned shell. */
  async storm(workload) {
    const unownedShell = workload.startShell({ env: { HELPER } });
    const rate = STORM_PER_SECOND / 2;
    const commandLine = `"$HELPER" storm ${rate * STORM_SECONDS} ${rate} <&3 >/dev/null & storm=$!`;
    const ownerShell = workload.owners[0].shell;
    await Promise.all([unownedShell.run(commandLine), ownerShell.run(commandLine)]);
    return () => Promise.all([unownedShell.close(), ownerShell.run('kill $storm; wait $storm')]);
  },
};
