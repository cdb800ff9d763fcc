#!/usr/bin/env bash
# Boots this machine's systemd with Fairing's unit under emulation, without a network, and runs SCRIPT there.
# The script's output is this one's, and the console goes to stderr. tests/run puts the kernel beside TMP.
#
#   boot.sh SCRIPT TMP
set -euo pipefail
script=$1 kernel=$2/../kernel/vmlinuz
debian=$(dirname "$0")/../../../bin/debian
units=root/etc/systemd/system

mkdir -p root/{dev,proc,run,sys,tmp,var,etc/fairing,usr/{bin,lib,lib64}} "$units"
ln -s usr/{bin,lib,lib64} root
strip -o root/usr/bin/fairing "$(command -v fairing)"
programs=(/lib/systemd/systemd /usr/bin/{systemctl,systemd-run,busybox})
[[ ! -e /lib/systemd/systemd-executor ]] || programs+=(/lib/systemd/systemd-executor)
{ printf '%s\n' "${programs[@]}" && { ldd root/usr/bin/fairing "${programs[@]}" 2>&1 || true; } | grep -oP '\s\K/\S+'; } |
    sort -u | while read -r file; do install -D "$file" "root$file"; done
for applet in $(busybox --list); do
    [[ -e root/usr/bin/$applet ]] || ln -s busybox "root/usr/bin/$applet"
done
chmod 1777 root/tmp
cp /etc/os-release root/etc
echo root:x:0:0::/:/bin/sh >root/etc/passwd
echo root:x:0: >root/etc/group
touch root/etc/machine-id
cp "$debian/fairing.toml" root/etc/fairing
cp "$debian/fairing.service" "$units"
cp "$script" root/script
for target in sysinit basic; do echo '[Unit]' >"$units/$target.target"; done
cat >"$units/script.service" <<END
[Service]
ExecStart=/bin/sh -c 'sh /script 2>/dev/console | cat >/dev/ttyS1; poweroff -f'
END
(cd root && find . | busybox cpio -o -H newc -R 0:0) >initrd

exec qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1G -nodefaults -display none -no-reboot \
    -chardev file,id=console,path=/dev/stderr,append=on -serial chardev:console \
    -chardev file,id=output,path=/dev/stdout,append=on -serial chardev:output \
    -kernel "$kernel" -initrd initrd \
    -append 'console=ttyS0 quiet panic=-1 cryptomgr.notests rdinit=/lib/systemd/systemd systemd.unit=script.service'
