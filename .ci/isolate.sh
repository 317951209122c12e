#!/usr/bin/env bash
# Runs a command in a private pid namespace, if available, so that it can only see and signal its own descendants.
set -u

namespace=(unshare --pid --fork --mount-proc --kill-child)
if ! "${namespace[@]}" true 2>/dev/null; then
  echo "Cannot create a pid namespace: running without isolation." >&2
  namespace=()
fi
# The shell remains pid 1, to reap orphaned processes.
# shellcheck disable=SC2016
exec timeout --kill-after 10 1080 "${namespace[@]}" bash -c '"$@"; exit $?' init "$@"
