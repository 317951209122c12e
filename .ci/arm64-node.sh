#!/usr/bin/env bash
# Unpacks Debian's arm64 Node into the directory $1, for qemu, without modifying the system's package lists.
set -euo pipefail

root=$1
[[ ! -e $root/usr/bin/node ]] || exit 0

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/lists/partial" "$state/archives/partial" "$state/root" "$(dirname "$root")"
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
  -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends nodejs
for package in "$state"/archives/*.deb; do dpkg -x "$package" "$state/root"; done
mv -T "$state/root" "$root"
