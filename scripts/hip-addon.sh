#!/bin/bash
# get-hip's routes for a host without apt. They leave no runtime of their own, only an add-on to the
# one that get-runtime found: a folder with libggml-hip.so, and any libraries that the host lacks.
# shellcheck disable=SC2034,SC2154 # it shares get-hip's variables

ggml_releases=${GGML_RELEASES:-https://github.com/ggml-org/ggml/archive/refs/tags}

# Sets runtime_lib, in mk/runtime.mk's order, and ggml_version.
find_runtime() {
    for runtime_lib in "$(pkg-config --variable=libdir llama 2>/dev/null)" "$DEPS"/{runtime/usr/lib64,conda/lib}; do
        can_plan "$runtime_lib" || continue
        ggml_version=$(realpath -m "$runtime_lib/libggml-base.so" | sed -n 's/.*\.so\.//p')
        return
    done
    give_up "there is no libllama to build it for"
}

# Compressed code shows no label, and then the trial at start-up decides.
may_have_gfx1151_code() {
    has_gfx1151_code "$@" || grep -qsa CCOB "$@"
}

addon_loads() {
    local report
    report=$(LD_LIBRARY_PATH=$addon:$runtime_lib ldd -r "$addon/libggml-hip.so" 2>&1) &&
        ! grep -E 'not found|undefined symbol' <<<"$report" >&2
}

# pacman_unpack PACMAN_ARGUMENT...: pacman checks and caches the packages, and installs nothing.
pacman_unpack() {
    local url
    as_root pacman -Sw --noconfirm "$@" >&2 || return
    for url in $(pacman -Sp "$@"); do
        tar -xf "${url#file://}" -C "$home/build" --exclude-from <(echo "$debian_leave_out") || return
    done
}

# Installing ggml-hip would install ROCm with it. False if it is not on offer, or lacks the code.
unpack_distributions_backend() {
    local wanted megabytes
    have pacman && wanted=$(pacman -Sp --print-format '%n %s' ggml-hip 2>/dev/null) || return
    # One that brings another ggml does not fit the installed one.
    [[ $(grep -c ^ggml <<<"$wanted") == 1 && $runtime_lib != "$DEPS"/* ]] || return
    megabytes=$(sum_megabytes <<<"$wanted")
    say "Getting your distribution's HIP backend. This is done once, in $home, and resumes if it is interrupted."
    say "  Download: up to $megabytes MB (ggml-hip, and what it needs of ROCm), $(download_time "$megabytes")."
    say_how_to_skip
    mkdir -p "$home/build"
    pacman_unpack -dd ggml-hip || give_up "downloading ggml-hip failed"
    backend=$(find "$home/build" -name libggml-hip.so)
    if ! has_gfx1151_code "$backend" && { find_rocm || ! may_have_gfx1151_code "$backend"; }; then
        say "It shows no gfx1151 code."
        return 1
    fi
    pacman_unpack ggml-hip || give_up "downloading ROCm failed"
    find "$home"/build/{usr,opt/rocm}/lib -maxdepth 1 \( -name '*.so*' -o -name rocblas \) \
        -exec cp -alt "$addon" {} + 2>/dev/null
    cp -lLf "$backend" "$addon"
}

# llama.cpp's copy of ggml changes between releases, and a backend must agree with it on every operation.
download_source() {
    local archive=$home/build/ggml.tar.gz header
    mkdir -p "$home/build/ggml"
    curl -fsSL --retry 3 -o "$archive" "$ggml_releases/v$ggml_version.tar.gz" &&
        tar -xf "$archive" -C "$home/build/ggml" --strip-components=1 || return
    for header in ggml.h ggml-backend.h; do
        cmp -s "$runtime_lib/../include/$header" "$home/build/ggml/include/$header" ||
            fail "The runtime's $header is not that of ggml's release $ggml_version." || return
    done
    touch "$home/build/whole"
}

build_addon() {
    find_rocm || give_up "it needs ROCm $oldest_rocm or later with its compiler and hipBLAS's headers, or apt. Install ROCm, or set LLAMA_PREFIX to a HIP build"
    [[ -n $ggml_version ]] || give_up "the ggml in $runtime_lib states no version"
    route=installed backend=$addon/libggml-hip.so
    if [[ -e $home/build/whole ]]; then
        say "Resuming the HIP backend's compilation. All of it takes $(compile_time)."
    else
        say "Building a HIP backend for gfx1151 with ROCm $rocm_version in $rocm. This is done once, in $home, and resumes if it is interrupted."
        say "  Download: ggml $ggml_version's source, a few MB."
        say "  Compile: its HIP backend, $(compile_time)."
        say_how_to_skip
        scripts/get-packages model
        step "downloading ggml's source" download_source
    fi
    step compiling compile
    has_gfx1151_code "$backend" || give_up "what was compiled has no gfx1151 code"
}

get_addon() {
    local file
    scripts/get-runtime
    find_runtime
    if [[ $(cat "$home/runtime" 2>/dev/null) != "$runtime_lib $ggml_version" ]]; then
        [[ ! -e $home/complete ]] || say "The HIP backend was for another ggml."
        rm -rf "$home"
    elif [[ -e $home/complete ]]; then
        addon_loads 2>/dev/null && return
        start_again
    fi
    for file in "$runtime_lib"/{ggml/backends*,ggml,.,../bin}/libggml-hip.so; do
        if has_gfx1151_code "$file" || { may_have_gfx1151_code "$file" && ! find_rocm; }; then
            nothing_to_get "the runtime has a HIP backend"
        fi
    done
    [[ $(readelf -d "$runtime_lib/libggml.so" 2>/dev/null) != *libggml-hip* ]] ||
        nothing_to_get "the runtime's HIP backend is linked in, so it cannot be replaced"

    mkdir -p "$addon"
    echo "$runtime_lib $ggml_version" >"$home/runtime"
    if [[ -e $home/build/whole ]] || ! unpack_distributions_backend; then
        build_addon
    fi
    step "checking the backend" addon_loads
    finish
}
