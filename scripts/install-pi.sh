#!/usr/bin/env bash
# Installs pi for the tests that run it, unless `pi_version` is already installed.
# Installs into $GLEANER_TEST_PI (default: .cache/pi in this repository), readable by every user.
set -euo pipefail
umask 022

pi_version=1.12.0
directory=${GLEANER_TEST_PI:-$(cd "$(dirname "$0")/.." && pwd)/.cache/pi}
[[ $(cat "$directory/installed" 2>/dev/null) != "$pi_version" ]] || exit 0

mkdir -p "$directory"
npm install --prefix "$directory" --global=false --ignore-scripts --no-audit --no-fund \
  --loglevel error "@earendil-works/pi-coding-agent@$pi_version"
echo "$pi_version" >"$directory/installed"
