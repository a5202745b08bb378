#!/bin/sh
# take-down.sh DIR [SECONDS [OWNER_PID]]: ends the processes in a test network's namespaces, and removes it.
# With SECONDS it first waits that long, or until the owner has gone.
dir=$1
if [ -n "$2" ]; then
  deadline=$(($(date +%s) + $2))
  while [ -d "$dir" ] && [ "$(date +%s)" -lt "$deadline" ] && [ -d "/proc/${3:-self}" ]; do sleep 1; done
fi
[ -f "$dir/namespaces" ] || exit 0
for namespace in $(cat "$dir/namespaces"); do
  [ -e "/run/netns/$namespace" ] || continue
  # A supervisor may start a new child between the listing and the kill.
  for _ in $(seq 100); do
    pids=$(ip netns pids "$namespace" 2>/dev/null)
    [ -n "$pids" ] || break
    kill -KILL $pids 2>/dev/null
    sleep 0.02
  done
  ip netns delete "$namespace"
done
rm -rf "$dir"
