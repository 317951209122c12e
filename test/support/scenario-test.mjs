import { ScenarioContext } from '../scenarios/scenario-context.mjs';
import { STRATEGIES } from '../scenarios/strategies.mjs';
import { test as base } from './test.mjs';

/** `test` with a `scenario` fixture. `await scenario.open(config)` starts the daemon. */
export const test = base.extend({
  scenario: async ({ environment }, use) => {
    const scenario = new ScenarioContext(environment, STRATEGIES.daemon);
    // Disable `stallWatch`: its first sample updates parentage like a tick, even if `tick` is long.
    const defaults = { grace: '500ms', stallWatch: { enabled: false } };
    scenario.open = (config, options = {}) => STRATEGIES.daemon.open(scenario, { ...defaults, ...config }, options);
    await use(scenario);
  },
});

/** The status of a command, and the JSON that it printed. */
export async function runJsonCommand(environment, args, options) {
  const { status, stdout, stderr } = await environment.runGleaner([...args, '--json'], options);
  return { status, stderr, ...(stdout && JSON.parse(stdout)) };
}

export const findRule = ({ decisions }, { pid }) => decisions.find((decision) => decision.pid === pid)?.rule;
