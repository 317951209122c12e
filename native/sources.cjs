// The one list of C++ sources: binding.gyp, the cross builds and the fuzzers all read it.
const { readdirSync } = require('node:fs');
const { join } = require('node:path');

/** Paths relative to the package root, for `linux` or `darwin`. */
function listSources(platform) {
  return ['addon', 'core', 'parse', platform].flatMap((directory) =>
    readdirSync(join(__dirname, directory))
      .filter((name) => name.endsWith('.cc'))
      .sort()
      .map((name) => `native/${directory}/${name}`),
  );
}

module.exports = { listSources };
if (require.main === module) console.log(listSources(process.platform).join(' '));
