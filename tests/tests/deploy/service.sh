#!/bin/sh
# What an administrator and a user do on the machine of boot.sh.
set -eu
stty -F /dev/ttyS1 -opost
cd /tmp
echo booted

await() { until "$@" >/dev/null 2>&1; do sleep 0.5; done; }
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p"; }
host() { fairing hosts --json | field "$1"; }
state() { fairing jobs --json "$1" | field state; }
is_up() { [ "$(host state)" = up ]; }
limits() { cat "$cgroup/memory.max" "$cgroup/cpu.max" | xargs; }
has_no_keeper() { [ -z "$(find /sys/fs/cgroup -name 'fairing-keeper-*' -o -name '*job-*')" ]; }

systemctl start fairing
await is_up
echo "limits: $(host memory_limits) $(host cpu_limits)"

mkfifo go
fairing submit --mem 64M -- sh -c 'cut -d: -f3 /proc/self/cgroup >cgroup; read -r nothing <go' >/dev/null
await test -s cgroup
cgroup=/sys/fs/cgroup$(cat cgroup)
echo "job 1: $(limits)"

systemctl restart fairing
await is_up
systemctl stop fairing
systemctl daemon-reload
systemctl start fairing
await is_up
echo "after restarts: $(state 1) $(limits)"

fairing submit --wait --mem 16M -- dd if=/dev/zero of=/dev/null bs=64M count=1 >/dev/null || true
echo "job 2: $(state 2)"
echo >go
fairing wait 1
echo "job 1: $(state 1)"

# shellcheck disable=SC2016
fairing submit --wait -- sh -c 'kill -KILL $PPID; sleep 600' >/dev/null || true
fairing submit --wait -- true >/dev/null
echo "after the keeper's death: $(state 3), $(host memory_limits) $(host cpu_limits)"

systemctl stop fairing
await has_no_keeper
echo "nothing is left"
