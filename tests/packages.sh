# shellcheck shell=bash
# Installing Debian's packages, for the scripts that source this file.

say() { echo "$0: $*" >&2; }

die() {
    say "$@"
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the packages that are missing. No service starts, now or at the next boot.
install_debian() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        say "this is not Debian, so the equivalents of these must be installed already: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing Debian's ${missing[*]}"
    ((EUID == 0)) || command -v sudo >/dev/null || die "that needs root, and there is no sudo"
    as_root bash -euc "$(declare -f install_without_services); install_without_services \"\$@\"" -- "${missing[@]}"
}

# Runs as root, in a shell of its own.
install_without_services() {
    policy=/usr/sbin/policy-rc.d
    [[ ! -e $policy ]] || mv "$policy" "$policy.before-fairing"
    trap 'rm -f "$policy"; [[ ! -e $policy.before-fairing ]] || mv "$policy.before-fairing" "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
    for package; do
        if [[ -e /lib/systemd/system/$package.service ]] && command -v systemctl >/dev/null; then
            systemctl disable --quiet "$package"
        elif [[ -e /etc/init.d/$package ]]; then
            update-rc.d "$package" disable 2>/dev/null
        fi
    done
}
