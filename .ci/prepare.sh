#!/usr/bin/env bash
# Installs missing Debian packages, installs missing tools into the directory $1, and builds.
set -euo pipefail

node -e 'process.exit(+(parseInt(process.versions.node) < 26))' || { echo "Node 26 or later is required" >&2 && exit 1; }

tools=$1
packages=(clang clang-format libclang-rt-dev llvm musl qemu-user-static
  g++ git lsof make procps prometheus python3 sqlite3 systemd tmux util-linux)

if ! dpkg-query --status "${packages[@]}" &>/dev/null; then
  apt-get -qq update
  # RUNLEVEL=1 keeps a package from starting its service.
  RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${packages[@]}" >/dev/null
fi

[[ -d $tools/conda/bin ]] ||
  micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge zig=0.15.2 actionlint shellcheck
for major in 11 12; do
  [[ -d $tools/npm-$major/node_modules/npm ]] ||
    npm install --prefix "$tools/npm-$major" --no-audit --no-fund --loglevel error "npm@$major"
done
.ci/arm64-node.sh .cache/arm64
scripts/install-pi.sh
.ci/real-programs.sh "$tools"

node scripts/build.mjs
node test/support/xnu/build.mjs
