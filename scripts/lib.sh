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

# Says why, and returns false.
fail() {
    say "$@"
    return 1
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

# progress LABEL: shows the percentages that it reads: in place on a terminal, else each tenth.
progress() {
    local percent shown=-10
    while read -r percent; do
        if [[ -t 2 ]]; then
            printf '\r%s: %d%%' "$1" "$percent" >&2
        elif ((percent / 10 > shown / 10)); then
            say "$1: $percent%"
        fi
        shown=$percent
    done
    [[ ! -t 2 ]] || ((shown < 0)) || say
}

# Reads lines of a name and a number of bytes.
sum_megabytes() {
    awk '{ sum += $2 } END { print int(sum / 1e6) + 1 }'
}

# download_time MEGABYTES
download_time() {
    echo "about $(($1 / 750 + 1)) min at 100 Mbit/s"
}

# Picks the percentages out of what `cmake --build` prints.
percentages() {
    sed -un 's/^\[ *\([0-9]*\)%\].*/\1/p'
}

# Whether the libllama in the folder $1 exports what roomd sizes each load with.
can_plan() {
    [[ $(nm -D --defined-only "$1/libllama.so" 2>/dev/null) == *llama_get_memory_breakdown* ]]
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
