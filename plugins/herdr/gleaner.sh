#!/bin/sh
# Runs Gleaner. Herdr sets the working directory to the plugin directory, and its PATH may not include Node.

# `gleaner setup herdr` installs the plugin next to the launcher.
if [ -x ../bin/gleaner ]; then exec ../bin/gleaner "$@"; fi
if [ -f ../../dist/cli.mjs ] && command -v node >/dev/null; then exec node ../../dist/cli.mjs "$@"; fi
if command -v gleaner >/dev/null; then exec gleaner "$@"; fi
echo "gleaner: not found. Run: npm install -g proc-gleaner && gleaner setup herdr" >&2
exit 127
