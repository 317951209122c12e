#!/usr/bin/env bash
# Installs the package by each method in docs/install.md, with no compiler on PATH, and verifies that it reaps.
# Each argument is the directory of an npm version to test with.
set -euo pipefail

checkout=$PWD
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
export GLEANER_HOME=$work/state SB_TEST_ROOT=$work

mkdir "$work/bin" "$work/source" "$work/cwd"
for tool in node git basename sed uname sh env setsid sleep; do ln -s "$(command -v "$tool")" "$work/bin"; done
without_compiler() { PATH=$work/bin "$@"; }
npm_install() { without_compiler npm install --no-audit --no-fund --prefer-offline --no-update-notifier "$@"; }

# Copy tracked and untracked files, excluding ignored build outputs.
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$work/source"
git -C "$work/source" init --quiet
git -C "$work/source" add --all
git -C "$work/source" -c user.name=ci -c user.email=ci@example.invalid commit --quiet --message source
repository=git+file://$work/source

fail() { echo "$*" >&2 && exit 1; }

assert_reaps() (
  cd "$work/cwd"
  status=0
  # shellcheck disable=SC2016
  without_compiler "$2" run -- sh -c 'setsid sleep 999 & echo $! > leak; exit 7' || status=$?
  leak=$(<leak)
  if ps -o stat= -p "$leak" | grep -qv Z; then
    kill -KILL "$leak"
    fail "$1: leaked process $leak is still running"
  fi
  [[ $status == 7 ]] || fail "$1: exit status is $status, expected 7"
  echo "$1: works"
)

test_local_install() {
  mkdir "$prefix/$1"
  echo '{"type": "module"}' >"$prefix/$1/package.json"
  npm_install --prefix "$prefix/$1" "${@:2}" >"$prefix/$1.log" 2>&1 || fail "$(<"$prefix/$1.log")"
  assert_reaps "npm $version, $1" "$prefix/$1/node_modules/.bin/gleaner"
}

test_global_install() {
  npm_install --global --prefix "$prefix/$1" "${@:2}" >"$prefix/$1.log" 2>&1 || fail "$(<"$prefix/$1.log")"
  assert_reaps "npm $version, $1" "$prefix/$1/bin/gleaner"
}

[[ $# -gt 0 ]] || fail "usage: installs.sh NPM_DIRECTORY..."
for npm_directory; do
  ln -sf "$(realpath "$npm_directory")/bin/npm-cli.js" "$work/bin/npm"
  version=$(without_compiler npm --version)
  prefix=$work/npm-$version
  mkdir "$prefix"
  tarball=$prefix/$(cd "$work/source" && without_compiler npm pack --silent --pack-destination "$prefix")
  git -C "$work/source" diff --exit-code || fail "npm pack changed the source"

  test_local_install tarball --strict-allow-scripts "$tarball"
  test_global_install tarball-global "$tarball"
  test_global_install tarball-global-without-scripts --ignore-scripts "$tarball"
  ! grep -i warn "$prefix"/tarball*.log || fail "npm $version: the tarball installs with a warning"
  test_local_install git --allow-git=all "$repository"
  test_global_install git-global --allow-git=all --install-links "$repository"
done

# The example is checked against the published types, and must exit by itself.
cd "$prefix/tarball"
cp node_modules/proc-gleaner/examples/embed.ts .
"$checkout/node_modules/.bin/tsc" --strict --module nodenext --target esnext \
  --typeRoots "$checkout/node_modules/@types" --types node embed.ts
TMPDIR=$work timeout 60 env PATH="$work/bin" node embed.js
echo "examples/embed.ts: works"
