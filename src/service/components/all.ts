import { pruneKeeps } from '../../owners/keep-records.ts';
import type { Component, ServiceContext } from '../context.ts';
import { startContainment } from './containment.ts';
import { startHerdr } from './herdr.ts';
import { startLoadWatch } from './load-watch.ts';
import { startRegistration } from './registration.ts';
import { startSlots } from './slots.ts';
import { startUsageSampler } from './usage-sampler.ts';
import { startWatch } from './watch.ts';

/** Started in this order, after the store is read and before any owner is reaped or any message is handled. */
export const COMPONENTS: ((context: ServiceContext) => Component | Promise<Component>)[] = [
  // First to start and last to stop, since it routes the notices of the others.
  startWatch,
  startRegistration,
  ({ paths }) => ({ started: () => void pruneKeeps(paths.stateDir) }),
  startUsageSampler,
  startContainment,
  startSlots,
  startHerdr,
  startLoadWatch,
];
