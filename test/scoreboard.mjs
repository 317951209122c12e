// npm run scoreboard: runs every scenario with every strategy and prints a Markdown table. Exits with 1 if Gleaner fails one.

import { findMissingCapability, isApplicable, runScenario, SCENARIOS } from './scenarios/run-scenario.mjs';
import { STRATEGIES } from './scenarios/strategies.mjs';
import { buildFixtures } from './support/fixtures.mjs';

buildFixtures();
const names = Object.keys(SCENARIOS);

async function runAllScenarios(key, strategy) {
  const total = { count: 0, leaks: 0, missed: 0, survivors: 0, killed: 0, outputs: 0, lost: 0 };
  const unattributable = { count: 0, reaped: 0 };
  for (const name of names.filter((scenario) => isApplicable(scenario, key))) {
    const missing = findMissingCapability(name, key);
    if (missing) console.error(`${strategy.title}: skipped "${name}": needs ${missing}`);
    if (missing) continue;
    const { leaks, survivors, missed, killed, outputs, lost } = await runScenario(name, key);
    if (missed.length + killed.length + lost.length > 0) {
      console.error(
        `${strategy.title}: "${name}": ${missed.length} missed, ${killed.length} killed, ${lost.length} lost`,
      );
    }
    total.survivors += survivors;
    total.killed += killed.length;
    total.outputs += outputs;
    total.lost += lost.length;
    if (SCENARIOS[name].needsExact) {
      unattributable.count += leaks;
      unattributable.reaped += leaks - missed.length;
      continue;
    }
    total.count++;
    total.leaks += leaks;
    total.missed += missed.length;
  }
  return { ...total, unattributable };
}

const rows = [
  ['cleaner', 'scenarios', 'leaks missed', 'bystanders killed', 'lost output', 'no marker, worktree or parent'],
  ['---', '---', '---', '---', '---', '---'],
];
for (const [key, strategy] of Object.entries(STRATEGIES)) {
  console.error(`${strategy.title}…`);
  const { count, leaks, missed, survivors, killed, outputs, lost, unattributable } = await runAllScenarios(
    key,
    strategy,
  );
  const counts = [`${missed} of ${leaks}`, `${killed} of ${survivors}`, `${lost} of ${outputs}`];
  rows.push([strategy.title, count, ...counts, `${unattributable.reaped} of ${unattributable.count} caught`]);
  const hasEscapes = strategy.isExact && unattributable.reaped < unattributable.count;
  if (strategy.isGleaner && (missed + killed + lost > 0 || hasEscapes)) process.exitCode = 1;
}
console.log(rows.map((row) => `| ${row.join(' | ')} |`).join('\n'));
