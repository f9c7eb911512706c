#!/bin/bash
# Unpacks Debian's packages into a folder. apt runs with its own sources, lists and empty status, so
# it checks signatures and follows the host's proxy settings, but needs no root and installs nothing.

# shellcheck disable=SC2034 # these two are for the scripts that include this one
debian_suite=forky runtime_packages=(libllama-dev llama.cpp-tools llama.cpp-tests)
debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# debian_open FOLDER SOURCE...: keeps apt's state in FOLDER, and fetches the lists of each SOURCE,
# which is a type and a suite, such as "deb forky". What FOLDER already holds is used again.
debian_open() {
    local mirror source
    apt_folder=$(realpath -m "$1")
    shift
    have apt-get || fail "this system has no apt to fetch Debian's packages with" || return
    mirror=$(debian_mirror)
    [[ -n $mirror ]] || fail "no Debian mirror is known: set DEBIAN_MIRROR" || return
    [[ -e $debian_keyring ]] || install_packages debian-archive-keyring ||
        fail "debian-archive-keyring could not be installed" || return
    mkdir -p "$apt_folder"/{empty/partial,lists/partial,cache/archives/partial} || return
    touch "$apt_folder"/{status,preferences}
    for source; do
        echo "${source% *} [arch=$(dpkg --print-architecture) signed-by=$debian_keyring]" \
            "$mirror ${source#* } main"
    done >"$apt_folder/sources.list"
    private apt-get update
}

# private apt-get|apt-cache ARGUMENT...
private() {
    "$1" -qq -o Dir::Etc::sourcelist="$apt_folder/sources.list" -o Dir::Etc::sourceparts="$apt_folder/empty" \
        -o Dir::Etc::preferences="$apt_folder/preferences" -o Dir::Etc::preferencesparts="$apt_folder/empty" \
        -o Dir::State::Lists="$apt_folder/lists" -o Dir::State::status="$apt_folder/status" \
        -o Dir::Cache="$apt_folder/cache" -o APT::Sandbox::User="$(id -un)" -o APT::Default-Release= \
        -o APT::Install-Recommends=false -o APT::Update::Error-Mode=any -o Acquire::Retries=3 \
        -o Debug::NoLocking=true "${@:2}"
}

# debian_field PACKAGE FIELD: that field of the version that apt would take, or nothing.
debian_field() {
    private apt-cache --no-all-versions show "$1" 2>/dev/null | sed -n "s/^$2: //Ip" || true
}

# debian_depends PACKAGE PATTERN: those of its dependencies whose whole name matches.
debian_depends() {
    debian_field "$1" Depends | tr , '\n' | awk '{ print $1 }' | grep -xE "$2" || true
}

# Its name, and its backends' names, change with ggml's major version.
ggml_package() {
    debian_depends libggml-dev 'libggml[0-9]+'
}

# debian_files PACKAGE...: the name and the bytes of each file that they and their dependencies take.
debian_files() {
    private apt-get -o Dir::Cache::archives="$apt_folder/empty" --print-uris install "$@" |
        cut -d' ' -f2,3
}

# debian_download PACKAGE...: resumes, and prints the percentage that is done as it goes.
debian_download() {
    private apt-get -o APT::Status-Fd=3 --download-only install "$@" 3>&1 >&2 |
        sed -un 's/^dlstatus:[0-9]*:\([0-9]*\).*/\1/p'
}

# debian_unpack ROOT PACKAGE...: ROOT appears only once it is whole. Each package's files are listed
# where dpkg would list them. tar leaves out the patterns in $debian_leave_out.
debian_unpack() {
    local root=$1 lists=$1.part/var/lib/dpkg/info files file
    shift
    files=$(debian_files "$@") || return
    rm -rf "$root.part"
    mkdir -p "$lists" || return
    while read -r file _; do
        dpkg-deb --fsys-tarfile "$apt_folder/cache/archives/$file" |
            tar -xv -C "$root.part" --no-same-owner --exclude-from <(echo "${debian_leave_out-}") |
            cut -c2- >"$lists/${file%%_*}.list" || return
    done <<<"$files"
    mv -T "$root.part" "$root"
}
