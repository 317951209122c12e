#!/usr/bin/env bash
# Runs a command in a new child cgroup that is delegated to uid 65534, and removes the cgroup afterwards.
set -euo pipefail

parent_group=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)
group=$(mktemp -d "$parent_group/gleaner-ci-XXXXXX")
trap 'find "$group" -depth -type d -exec rmdir {} +' EXIT
chown 65534:65534 "$group" "$group"/cgroup.{procs,threads,subtree_control}
# shellcheck disable=SC2016
sh -c 'echo $$ > "$0/cgroup.procs" && exec "$@"' "$group" "$@"
