// Times one process table reader in a separate process: reader.mjs NAME SAMPLING [DIRECTORY]
import { setTimeout as sleep } from 'node:timers/promises';
import { findHoldersWithLsof, readTableWithPs } from '../../src/bench/baselines.ts';
import { measureTiming } from '../../src/bench/sample.ts';

const [name, sampling, directory] = process.argv.slice(2);

/** Each entry loads and returns a function that lists processes. */
const READERS = {
  ps: () => readTableWithPs,
  lsof: () => () => findHoldersWithLsof(directory),
  readTable: async () => (await import('proc-gleaner')).readTable,
  holders: async () => {
    const { holders } = await import('proc-gleaner');
    return async () => (await holders(directory)).holders;
  },
  '@stroncium/procfs': async () => {
    const { procfs } = (await import('@stroncium/procfs')).default;
    return () =>
      procfs.processes().flatMap((pid) => {
        try {
          return procfs.processStat(pid);
        } catch {
          // The process exited after the listing.
          return [];
        }
      });
  },
  pidtree: async () => {
    const { pidtree } = await import('pidtree');
    return () => pidtree(-1, { advanced: true });
  },
  'ps-list': async () => (await import('ps-list')).default,
  systeminformation: async () => {
    const { processes } = await import('systeminformation');
    return async () => (await processes()).list;
  },
};

const read = await READERS[name]();
let processCount;
// systeminformation caches its result for 500 ms.
const prepare = name === 'systeminformation' ? () => sleep(550) : undefined;
const timing = await measureTiming(async () => (processCount = (await read()).length), {
  ...JSON.parse(sampling),
  prepare,
});
console.log(JSON.stringify({ ...timing, processCount }));
