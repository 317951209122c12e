import { measureCommands, measureStartUp, measureSweep } from './commands.mjs';
import { measureIdleDaemon, measureReapLatency, measureWatch } from './daemon.mjs';
import { measureEmbedded } from './embedded.mjs';
import { measureHolders, measurePeers, measureReadTable } from './readers.mjs';
import { measureSlots } from './slot.mjs';
import { measureTick } from './tick.mjs';

/** Keyed by `--parts` name, in execution order. Each benchmark records its measurements and their baselines. */
export const BENCHMARKS = {
  tick: measureTick,
  table: measureReadTable,
  peers: measurePeers,
  holders: measureHolders,
  death: measureReapLatency,
  'start-up': measureStartUp,
  commands: measureCommands,
  sweep: measureSweep,
  slot: measureSlots,
  watch: measureWatch,
  embedded: measureEmbedded,
  idle: measureIdleDaemon,
};
