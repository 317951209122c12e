import { setFlagsFromString } from 'node:v8';

/**
 * For a command that scans the table once: V8's optimiser would finish too late to help, and competes with the
 * reader threads. Call it after the imports, because changing a flag invalidates Node's built-in code cache.
 */
export const skipOptimiser = (): void => setFlagsFromString('--no-opt');
