#!/bin/bash
# Shared by the set-up scripts, which run from the top of the tree.

DEPS=${DEPS:-deps}

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Makes this script wait for any other that is setting up the same thing.
lock() {
    mkdir -p "$DEPS"
    exec 9>"$DEPS/.$1.lock"
    flock 9
}

package_manager() {
    local manager
    for manager in apt-get dnf pacman; do
        if have $manager; then
            echo $manager
            return
        fi
    done
}

as_root() {
    if [[ $(id -u) == 0 ]]; then
        "$@"
    else
        have sudo && sudo "$@"
    fi
}

install_packages() {
    say "Installing $*"
    case $(package_manager) in
    apt-get)
        # One unreachable third-party source fails the update, and need not stop the install.
        as_root apt-get -qq update || true
        as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@"
        ;;
    dnf) as_root dnf -y install "$@" ;;
    pacman) as_root pacman -S --needed --noconfirm "$@" ;;
    *) false ;;
    esac >&2
}

# The host's own Debian mirror. On Ubuntu, the one that its software-sources templates name.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands these
    {
        echo "${DEBIAN_MIRROR-}"
        apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian'
        apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$'
        sed -n 's/^BaseURI: \(.*\/debian\/\)$/\1/p' /usr/share/python-apt/templates/Debian.info
    } 2>/dev/null | awk 'NF && !found++' || true
}
