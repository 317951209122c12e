// Fuzzes every parser in native/parse with libFuzzer, under ASan and UBSan.
// npm run fuzz [-- --seconds 600] [-- procargs]
import { spawnSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parseArgs } from 'node:util';
import { listSources } from '../native/sources.cjs';
import { root } from './zig.mjs';

const { values, positionals } = parseArgs({
  options: { seconds: { type: 'string', default: '10' } },
  allowPositionals: true,
});
const parsers = listSources('linux').filter((file) => file.startsWith('native/parse/'));
const names = positionals.length > 0 ? positionals : parsers.map((file) => basename(file, '.cc'));

function runOrExit(command, args) {
  const { status, error, stderr } = spawnSync(command, args, { cwd: root, encoding: 'utf8', maxBuffer: Infinity });
  if (status === 0) return stderr;
  console.error(error ? `Cannot run ${command}. On Debian: apt-get install clang libclang-rt-dev` : stderr);
  process.exit(1);
}

for (const name of names) {
  const directory = join(root, '.cache/fuzz', name);
  mkdirSync(join(directory, 'corpus'), { recursive: true });
  runOrExit('clang++', [
    ...['-std=c++17', '-O1', '-g', '-Inative', '-D_GLIBCXX_ASSERTIONS'],
    ...['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all'],
    ...[`test/fuzz/${name}.cc`, ...parsers, '-o', join(directory, 'fuzzer')],
  ]);
  const log = runOrExit(join(directory, 'fuzzer'), [
    ...[
      `-max_total_time=${values.seconds}`,
      '-max_len=40000',
      '-timeout=10',
      '-verbosity=0',
      '-print_final_stats=1',
      '-dict=test/fuzz/words.dict',
    ],
    ...[`-artifact_prefix=${directory}/`, join(directory, 'corpus')],
  ]);
  console.log(`${name}: ${log.match(/number_of_executed_units: (\d+)/)[1]} inputs passed`);
}
