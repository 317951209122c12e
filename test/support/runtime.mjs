import { parseConfig } from '../../src/service/config-schema.ts';
import { createInstancePaths } from '../../src/service/paths.ts';
import { Runtime } from '../../src/service/runtime.ts';

/** Runs the service in the test's thread, so that mocks of the clock or the load apply to it. */
export function startInThisThread(environment, config) {
  const runtime = new Runtime({
    paths: createInstancePaths(environment.home),
    config: parseConfig(config, 'config'),
    listens: true,
  });
  environment.onClose(() => runtime.stop());
  return runtime.start();
}
