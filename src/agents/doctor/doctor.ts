import { type Finding, runChecks } from './finding.ts';
import { Fixtures } from './fixtures.ts';
import { createHookChecks } from './hooks.ts';
import { INSTANCE_CHECKS } from './instance.ts';
import { createKernelFactChecks } from './kernel-facts.ts';
import { createReapingChecks } from './reaping.ts';
import { checkAddon, SYSTEM_CHECKS } from './system.ts';

/** Yields each finding when its check completes. Modifies no user file and starts no daemon. */
export async function* runDoctor(): AsyncGenerator<Finding> {
  const addon = checkAddon();
  yield { check: 'addon', ...addon };
  if (addon.status !== 'ok') return;
  const fixtures = new Fixtures();
  try {
    yield* runChecks({
      ...createReapingChecks(fixtures),
      ...SYSTEM_CHECKS,
      ...(process.platform === 'darwin' && createKernelFactChecks(fixtures)),
      ...INSTANCE_CHECKS,
      ...createHookChecks(fixtures),
    });
  } finally {
    fixtures.close();
  }
}
