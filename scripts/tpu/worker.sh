#!/usr/bin/env bash
# Runs on each TPU worker, from ~/lamda. The command holds `lock` while it lives, which no reboot or kill can fake.
set -euo pipefail
cd "$(dirname "$0")"

SECONDS_TO_SAVE=600

is_running() { ! flock --nonblock --shared lock true; }

# Until this shell and its children end.
take_lock() {
  exec 9>lock
  flock --wait 2 9 || { echo "A command is running on $HOSTNAME. Stop it first." >&2; exit 1; }
}

install() {
  take_lock
  rm -rf source command status
  tar -xzf ../lamda.tar.gz
  mkdir -p work
  # A TPU VM's own Python is too old, so uv fetches one.
  [ -x tools/bin/uv ] || python3 -m pip install --quiet --target tools --constraint source/constraints.txt uv
  [ -x venv/bin/python ] || tools/bin/uv venv --quiet --python 3.12 venv
  tools/bin/uv pip install --quiet --python venv/bin/python --constraints source/constraints.txt \
    --reinstall-package lamda-jax './source[tpu]'
}

# start ATTEMPT DIGEST WORDS... A second call with the same ATTEMPT does nothing.
start() {
  if [ -f attempt ] && [ "$(<attempt)" = "$1" ]; then return; fi
  take_lock
  rm -f status pid
  if [ -f log ]; then mv log log.previous; fi
  : >log
  echo "$1" >attempt
  echo "$2" >command
  setsid bash worker.sh attend "${@:3}" >log 2>&1 </dev/null &
}

attend() {
  local code=0
  (cd work && exec ../venv/bin/lamda "$@") &
  echo $! >pid
  wait $! || code=$?
  echo $code >status
  # A child that outlived the command would hold the lock. `start` made this shell the leader of their group.
  kill -KILL -- -$$
}

status() {
  local state=lost
  if [ ! -f command ]; then echo "lamda-status none none 0"; return; fi
  if is_running; then state=running; elif [ -s status ]; then state=$(<status); fi
  echo "lamda-status $state $(<command) $(wc -c <log)"
}

# SIGTERM makes a run save.
stop() {
  if [ ! -f command ] || ! is_running; then return; fi
  while [ ! -s pid ] && is_running; do sleep 0.1; done
  kill -TERM "$(<pid)" 2>/dev/null || true
  flock --wait $SECONDS_TO_SAVE --shared lock true || kill -KILL "$(<pid)"
}

logs() {
  if [ -s log ]; then printf '== %s\n%s\n' "$HOSTNAME" "$(tail -n "$1" log)"; fi
}

"$@"
