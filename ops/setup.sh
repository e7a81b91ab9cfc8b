# shellcheck shell=bash
# Sourced by the other scripts. Installs what a build needs and is missing, exports the variables
# that select a cached RocksDB, and leaves the shell in the checkout's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The version that the librocksdb-sys crate bundles, whose headers the bindings are made from.
ROCKSDB_VERSION=11.8.1
ORCH_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/orch

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# apt_install PACKAGE...
apt_install() {
    local as_root=()
    have apt-get || die "install the equivalents of these Debian packages, then run this again: $*"
    if ((EUID != 0)); then
        have sudo || die "run this as root, then try again: apt-get install $*"
        as_root=(sudo)
    fi
    say "installing with apt-get: $*"
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; using the lists at hand"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >&2
}

# bindgen needs the library, and the compiler's own headers such as stdbool.h.
have_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] && return
    local llvm
    for llvm in /usr/lib/llvm-* /usr; do
        if compgen -G "$llvm/lib*/libclang[.-]*so*" >/dev/null &&
            compgen -G "$llvm/lib*/clang/*/include/stdbool.h" >/dev/null; then
            return
        fi
    done
    return 1
}

ensure_packages() {
    local missing=()
    { have cc && have c++; } || missing+=(build-essential)
    have_libclang || missing+=(libclang-dev)
    have python3 || missing+=(python3)
    have curl || missing+=(curl ca-certificates)
    have flock || missing+=(util-linux)
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# rust_is_at_least VERSION
rust_is_at_least() {
    local found
    have cargo && found=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
        printf '%s\n' "$1" "$found" | sort --version-sort --check=silent
}

ensure_rust() {
    local needed rustup_bin=${CARGO_HOME:-$HOME/.cargo}/bin
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    rust_is_at_least "$needed" && return
    PATH=$rustup_bin:$PATH
    rust_is_at_least "$needed" && return
    if ! have rustup; then
        say "installing rustup from https://sh.rustup.rs into $rustup_bin"
        curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs |
            sh -s -- -y --quiet --no-modify-path --default-toolchain none >&2 ||
            die "could not install rustup; install Rust $needed or later, then run this again"
    fi
    # Chosen for these scripts alone: the user's default toolchain stays.
    export RUSTUP_TOOLCHAIN=$needed
    if ! rustup toolchain list | grep "^${needed}[.-]" >/dev/null; then
        say "installing Rust $needed with rustup"
        rustup toolchain install "$needed" --profile minimal --no-self-update >&2 || true
    fi
    rust_is_at_least "$needed" || die "install Rust $needed or later, then run this again"
}

ensure_linters() {
    have shellcheck || apt_install shellcheck
    if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
        have rustup || die "install rustfmt and clippy for your Rust, then run this again"
        say "installing rustfmt and clippy with rustup"
        rustup component add rustfmt clippy >&2
    fi
}

# fill_cache FOLDER FUNCTION: has FUNCTION fill a folder that gets its name only once it is whole,
# so that an interrupted run leaves nothing that a later one would trust.
fill_cache() (
    mkdir -p "$ORCH_CACHE" && exec 9>"$ORCH_CACHE/lock" || exit
    flock --nonblock 9 || { say "waiting for another set-up to finish" && flock 9; } || exit
    [[ -d $1 ]] && exit
    rm -rf "$1.partial" && "$2" "$1.partial" && sync --file-system "$1.partial" && mv "$1.partial" "$1"
)

# The package's libraries find each other by relative paths, so its folder can be renamed.
download_rocksdb() {
    say "installing conda-forge's rocksdb $ROCKSDB_VERSION with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        "rocksdb=$ROCKSDB_VERSION" >&2 && [[ -e $1/lib/librocksdb.so ]]
}

# Has the crate compile its bundled source, with the features that orch uses, and keeps the archive.
compile_rocksdb() {
    say "compiling RocksDB $ROCKSDB_VERSION into $ORCH_CACHE, once: about 17 minutes on 2 cores"
    say "(with micromamba on the PATH, a prebuilt library is downloaded instead)"
    cargo build --locked --release --package orch-log --target-dir "$1/target" >&2 &&
        mkdir "$1/lib" &&
        find "$1/target" -path '*/librocksdb-sys*/out/librocksdb.a' -exec mv {} "$1/lib" \; &&
        [[ -e $1/lib/librocksdb.a ]] &&
        rm -rf "$1/target"
}

ensure_rocksdb() {
    local prebuilt=$ORCH_CACHE/rocksdb-$ROCKSDB_VERSION
    local compiled=$prebuilt-static
    # A library that the user chose is theirs to make loadable.
    [[ ${ROCKSDB_LIB_DIR:-$prebuilt/lib} == "$prebuilt/lib" ]] || return 0
    if [[ ! -d $prebuilt && ! -d $compiled ]] && have micromamba; then
        fill_cache "$prebuilt" download_rocksdb || say "micromamba could not install RocksDB"
    fi
    if [[ -d $prebuilt ]]; then
        [[ $prebuilt != *[[:space:],]* ]] ||
            die "the linker cannot take the path $prebuilt; set XDG_CACHE_HOME to one without spaces or commas"
        local rpath="-C link-arg=-Wl,-rpath,$prebuilt/lib"
        export ROCKSDB_LIB_DIR=$prebuilt/lib
        [[ ${RUSTFLAGS:-} == *"$rpath"* ]] || export RUSTFLAGS=${RUSTFLAGS:+$RUSTFLAGS }$rpath
        [[ ${RUSTDOCFLAGS:-} == *"$rpath"* ]] || export RUSTDOCFLAGS=${RUSTDOCFLAGS:+$RUSTDOCFLAGS }$rpath
    else
        unset ROCKSDB_LIB_DIR
        fill_cache "$compiled" compile_rocksdb || die "could not compile RocksDB"
        export ROCKSDB_LIB_DIR=$compiled/lib ROCKSDB_STATIC=1
    fi
}

# The folder that cargo builds in, whether a variable or a configuration file chose it.
target_dir() {
    cargo metadata --no-deps --format-version 1 |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

ensure_packages
ensure_rust
ensure_rocksdb
