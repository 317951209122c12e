#!/usr/bin/env bash
# Installs the real programs that the scenarios run, readable by every user, and starts none of them.
# An existing installation is kept until this script changes.
set -euo pipefail
umask 022

directory=${1:-${GLEANER_CI_TOOLS:-/var/cache/gleaner-ci}}/programs
fingerprint=$(cksum <"$0")
[[ $(cat "$directory/installed" 2>/dev/null) != "$fingerprint" ]] || exit 0

if ! command -v micromamba >/dev/null; then
  echo "real-programs: micromamba is not on PATH; it is required to install from conda-forge" >&2
  exit 1
fi
rm -rf "$directory"/{installed,conda,npm}
mkdir -p "$directory/npm"
# Copies, because links would point into a package cache that other users cannot read.
micromamba create --quiet --yes --always-copy --prefix "$directory/conda" --channel conda-forge \
  git make nginx postgresql redis-server xz
npm install --prefix "$directory/npm" --global=false --ignore-scripts --no-audit --no-fund --loglevel error \
  @openai/codex@latest pm2@latest vite@latest
chmod -R a+rX "$directory"
echo "$fingerprint" >"$directory/installed"
