#!/usr/bin/env bash
# Turns fresh namespaces into the machine nNUMBER at 10.0.0.NUMBER, and holds them open.
#
# Its system folders are overlays in memory, so apt really installs and this machine is left as it was.
# It has no package lists, so Prometheus must be installed already. `scp` and `systemctl` are stand-ins.
set -euo pipefail
number=$1
hostname "n$number"
ip address flush dev eth0
ip address add "10.0.0.$number/24" dev eth0
mkdir "10.0.0.$number" "layers$number"
mount -t tmpfs none "layers$number"
for folder in etc usr var; do
    layer=$PWD/layers$number/$folder
    mkdir -p "$layer"/{upper,work}
    mount -t overlay none -o "lowerdir=/$folder,upperdir=$layer/upper,workdir=$layer/work" "/$folder"
done
mount -t tmpfs none /run
mount -t tmpfs none /var/lib/apt/lists
mkdir -p /run/systemd/system /run/lock
# Indexing the man pages would take longer than all the rest.
rm -f /var/lib/man-db/auto-update

# Each machine's home is a folder that is named after its address.
cat >/usr/bin/scp <<END
#!/bin/bash
for source in "\${@:1:\$#-1}"; do cp $PWD/\${source/://} "\${!#}" || exit; done
END

# Runs a unit's ExecStart, and stops only that process, as KillMode=process does.
cat >/usr/bin/systemctl <<'END'
#!/bin/bash
set -e
start() {
    local command
    command=$(sed -n 's/^ExecStart=//p' "/lib/systemd/system/$1.service")
    (cd / && exec setsid $command) </dev/null &>>"/run/systemd/$1.log" &
    echo $! >"/run/systemd/$1.pid"
}
stop() {
    local pid=$(<"/run/systemd/$1.pid")
    kill "$pid"
    while [[ -e /proc/$pid/exe ]]; do sleep 0.05; done
    rm "/run/systemd/$1.pid"
}
for unit in "${@:2}"; do
    unit=${unit%.service}
    [[ $unit == fairing* ]] || continue
    [[ -e /run/systemd/$unit.pid ]] && state=running || state=stopped
    case "$1 $2 $state" in
    "enable --now stopped") start "$unit" ;;
    "disable --now running") stop "$unit" ;;
    try-restart*running) stop "$unit" && start "$unit" ;;
    esac
done
END
chmod +x /usr/bin/{scp,systemctl}
echo ready
exec sleep infinity
