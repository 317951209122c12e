import { expect, test } from 'vitest';
import { requireCapability } from '../support/test.mjs';
import { findMissingCapability, isApplicable, runScenario, SCENARIOS } from './run-scenario.mjs';
import { STRATEGIES } from './strategies.mjs';

/** Defines a test for each scenario that applies to `strategy`. */
export function testScenarios(strategy) {
  for (const [name, { needsExact }] of Object.entries(SCENARIOS)) {
    if (needsExact && !STRATEGIES[strategy].isExact) continue;
    if (!isApplicable(name, strategy)) continue;
    test(name, async (context) => {
      const missing = findMissingCapability(name, strategy);
      requireCapability(context, !missing, missing);
      const { leaks, missed, killed, lost } = await runScenario(name, strategy);
      expect({ missed, killed, lost }).toEqual({ missed: [], killed: [], lost: [] });
      expect(leaks).toBeGreaterThan(0);
    });
  }
}
