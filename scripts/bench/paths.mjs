import { fileURLToPath } from 'node:url';

export const resolveRepositoryPath = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const CLI = resolveRepositoryPath('dist/cli.mjs');
export const HELPER = resolveRepositoryPath('.cache/bench/helper');
/** A renamed copy of `/bin/sh`, because the service rejects a shell as an owner. */
export const AGENT = resolveRepositoryPath('.cache/bench/agent');
