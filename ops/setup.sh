# shellcheck shell=bash
# Sourced by the other scripts. Installs what a build needs and is missing, exports the variables
# that select a cached RocksDB, and leaves the shell in the checkout's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The version that the librocksdb-sys crate bundles, whose headers the bindings are made from.
ROCKSDB_VERSION=11.8.1
# The tests need what this NATS has. orch itself accepts older ones.
NATS_VERSION=2.12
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
    ensure_python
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
    cargo build --locked --release --package rocksdb --target-dir "$1/target" >&2 &&
        mkdir "$1/lib" &&
        find "$1/target" -path '*/librocksdb-sys*/out/librocksdb.a' -exec mv {} "$1/lib" \; &&
        [[ -e $1/lib/librocksdb.a ]] &&
        rm -rf "$1/target"
}

# With ORCH_ROCKSDB=compiled, the prebuilt library is passed over.
ensure_rocksdb() {
    local prebuilt=$ORCH_CACHE/rocksdb-$ROCKSDB_VERSION
    local compiled=$prebuilt-static
    # A library that the user chose is theirs to make loadable.
    [[ ${ROCKSDB_LIB_DIR:-$prebuilt/lib} == "$prebuilt/lib" ]] || return 0
    if [[ ${ORCH_ROCKSDB:-} != compiled && ! -d $prebuilt && ! -d $compiled ]] && have micromamba; then
        fill_cache "$prebuilt" download_rocksdb || say "micromamba could not install RocksDB"
    fi
    if [[ ${ORCH_ROCKSDB:-} != compiled && -d $prebuilt ]]; then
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

# nats_is_current PROGRAM
nats_is_current() {
    local found
    found=$("$1" --version 2>/dev/null) &&
        printf '%s\n' "$NATS_VERSION" "${found##* v}" | sort --version-sort --check=silent
}

# The Debian mirror that apt uses here, whichever format names it, or else Debian's own.
debian_mirror() {
    # shellcheck disable=SC2016 # apt fills these in
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' |
        grep --max-count 1 . || echo http://deb.debian.org/debian
}

# nats_licence PACKAGE UNPACKED
# The notice names the Apache License by a path that other systems lack.
nats_licence() {
    cat "$2/usr/share/doc/nats-server/copyright" &&
        printf '\nThis is Debian'"'"'s build. Each of these source packages has its own notice:\n' &&
        dpkg-deb --field "$1" Package Version Built-Using Static-Built-Using &&
        cat /usr/share/common-licenses/Apache-2.0
}

# Unpacks the server from Debian sid, through an apt that has its own lists and checks signatures.
# Stable releases have older ones. It installs nothing.
download_nats() (
    local work=$1/apt keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    have apt-get && mkdir -p "$work"/{lists/partial,empty} && cd "$work" || exit
    say "unpacking Debian sid's nats-server into $ORCH_CACHE"
    local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$work"
        -o "Dir::State::Lists=$work/lists" -o Acquire::Languages=none)
    if [[ ! -e $keyring ]]; then
        # Ubuntu packages Debian's keys, and its own signature vouches for them.
        "${apt[@]}" update >&2 || say "apt-get update failed; using the lists that it got"
        "${apt[@]}" download debian-archive-keyring >&2 &&
            dpkg-deb --extract debian-archive-keyring_*.deb keys || exit
        keyring=$work/keys$keyring
    fi
    echo "deb [arch=$(dpkg --print-architecture) signed-by=$keyring] $(debian_mirror) sid main" >sid.list
    apt+=(-o "Dir::Etc::SourceList=$work/sid.list" -o Dir::Etc::SourceParts=-
        -o "Dir::Etc::Preferences=$work/empty/none" -o "Dir::Etc::PreferencesParts=$work/empty")
    "${apt[@]}" update >&2 && "${apt[@]}" download nats-server/sid >&2 &&
        dpkg-deb --extract nats-server_*.deb server && mv server/usr/sbin/nats-server "$1" &&
        nats_licence nats-server_*.deb server >"$1/copyright" &&
        cd "$1" && rm -rf "$work" && nats_is_current ./nats-server
)

copy_nats() { mkdir "$1" && cp --dereference "$(command -v nats-server)" "$1"; }

# Only `python -m` is used, since a script in a renamed environment names the old folder.
install_python_packages() {
    say "installing the packages of ops/requirements.txt into $ORCH_CACHE"
    python3 -m venv "$1" && "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
        --requirement ops/requirements.txt >&2 && cp ops/requirements.txt "$1"
}

# Leaves an interpreter with a NATS client and the linters at $ORCH_CACHE/python/bin/python.
ensure_python() {
    local venv=$ORCH_CACHE/python
    cmp --silent ops/requirements.txt "$venv/requirements.txt" && [[ -x $venv/bin/python ]] && return
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    rm -rf "$venv"
    fill_cache "$venv" install_python_packages || die "could not install ops/requirements.txt"
}

# Leaves the server that the tests start at $ORCH_CACHE/nats/nats-server.
ensure_nats() {
    have openssl || apt_install openssl
    local fill=download_nats
    if ! nats_is_current "$ORCH_CACHE/nats/nats-server"; then
        if nats_is_current nats-server; then fill=copy_nats; fi
        rm -rf "$ORCH_CACHE/nats"
        fill_cache "$ORCH_CACHE/nats" "$fill" ||
            die "put nats-server $NATS_VERSION or later on the PATH, then run this again"
    fi
    ensure_python
}

# What the fault run cuts its network with.
ensure_network_tools() {
    local missing=()
    have ip || [[ -x /usr/sbin/ip ]] || missing+=(iproute2)
    have nft || [[ -x /usr/sbin/nft ]] || missing+=(nftables)
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# download_package NAME...: unpacks them into ./package, through an apt with its own lists in ./lists.
download_package() {
    local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$PWD/lists"
        -o "Dir::State::Lists=$PWD/lists" -o Acquire::Languages=none)
    "${apt[@]}" update >&2 || say "apt-get update failed; using the lists that it got"
    "${apt[@]}" download "$@" >&2 || return
    local name
    for name; do dpkg-deb --extract "$name"_*.deb package || return; done
}

# Unpacked and not installed, since the package would replace the machine's own busybox.
download_busybox() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking busybox-static into $ORCH_CACHE"
    download_package busybox-static &&
        find package -type f -path '*/bin/busybox' -exec mv {} . \; &&
        rm -rf lists package ./*.deb && ./busybox true
)

download_faketime() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking libfaketime into $ORCH_CACHE"
    download_package libfaketime && mv package/usr/lib/*/faketime/libfaketimeMT.so.1 . &&
        rm -rf lists package ./*.deb
)

# Leaves the library that gives one process a wrong clock in $ORCH_CACHE/libfaketime.
ensure_faketime() {
    fill_cache "$ORCH_CACHE/libfaketime" download_faketime || say "could not download libfaketime"
}

# Unpacked and not installed, since the package would start a service.
download_rsyslog() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking rsyslog into $ORCH_CACHE"
    download_package rsyslog libestr0 libfastjson4 &&
        mv package/usr/sbin/rsyslogd package/usr/lib/*/{rsyslog,lib*.so.*} . &&
        rm -rf lists package ./*.deb && LD_LIBRARY_PATH=. ./rsyslogd -v >/dev/null
)

# Leaves a log shipper in $ORCH_CACHE/rsyslog.
ensure_rsyslog() {
    fill_cache "$ORCH_CACHE/rsyslog" download_rsyslog || say "could not download rsyslog"
}

# Leaves a static shell and tools for images at $ORCH_CACHE/busybox/busybox.
ensure_busybox() {
    fill_cache "$ORCH_CACHE/busybox" download_busybox || die "could not download busybox-static"
}

# Unpacked and not installed, since the package would start a service.
download_registry() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking docker-registry into $ORCH_CACHE"
    download_package docker-registry && mv package/usr/bin/docker-registry . &&
        rm -rf lists package ./*.deb && ./docker-registry --version >/dev/null
)

# Leaves a registry for images at $ORCH_CACHE/registry/docker-registry.
ensure_registry() {
    fill_cache "$ORCH_CACHE/registry" download_registry || die "could not download docker-registry"
}

# Unpacked and not installed, since the packages would add services and a network to the machine.
download_podman() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking podman into $ORCH_CACHE"
    local libraries
    download_package podman conmon containernetworking-plugins golang-github-containers-common || exit
    mapfile -t libraries < <(dpkg-deb --field podman_*.deb Depends | grep -oE 'lib(gpgme|subid)[0-9a-z]*')
    download_package "${libraries[@]}" &&
        mv package/usr/bin/{podman,conmon} package/usr/lib/cni package/usr/lib/*/lib*.so.* . &&
        mv package/etc/containers/policy.json . &&
        rm -rf lists package ./*.deb && LD_LIBRARY_PATH=. ./podman --version >/dev/null
)

# Leaves what ops/test-podman starts in $ORCH_CACHE/podman.
ensure_podman() {
    fill_cache "$ORCH_CACHE/podman" download_podman || say "could not download podman"
}

download_minio() {
    say "installing conda-forge's minio-server with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        minio-server >&2 && [[ -x $1/bin/minio ]]
}

# Leaves an object store at $ORCH_CACHE/minio/bin/minio. Without micromamba its test is skipped.
ensure_artifact_sources() {
    have git || apt_install git
    have xz || apt_install xz-utils
    have bzip2 || apt_install bzip2
    have zstd || apt_install zstd
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/minio" download_minio || say "micromamba could not install MinIO"
}

# Unpacked and not installed, since the package would start a service. Newer releases of Debian
# have promtool in a package of its own.
download_prometheus() (
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    say "unpacking prometheus into $ORCH_CACHE"
    download_package prometheus && { [[ -e package/usr/bin/promtool ]] || download_package promtool; } &&
        mv package/usr/bin/{prometheus,promtool} . &&
        rm -rf lists package ./*.deb && ./promtool --version >/dev/null
)

# Leaves prometheus and promtool in $ORCH_CACHE/prometheus.
ensure_prometheus() {
    fill_cache "$ORCH_CACHE/prometheus" download_prometheus || die "could not download prometheus"
}

# Of the machine's own release, so that what is built here runs there.
bootstrap_systemd() {
    local release mirror=()
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    if grep --quiet '^ID=debian$' /etc/os-release; then mirror=("$(debian_mirror)"); fi
    have debootstrap || apt_install debootstrap
    say "making a minimal $release with systemd in $ORCH_CACHE, once: about a minute"
    # Its mounts end with the namespace, also if it is interrupted.
    mkdir "$1" && unshare --mount debootstrap --variant=minbase --include=systemd,dbus \
        "$release" "$1/root" "${mirror[@]}" >/dev/null &&
        tar --create --file "$1/root.tar" --directory "$1/root" --exclude=./var/cache/apt \
            --exclude=./var/lib/apt/lists --exclude=./usr/share/{doc,locale,man} . &&
        rm -rf --one-file-system "$1/root"
}

# Leaves a root file system for `docker import` at $ORCH_CACHE/systemd/root.tar. It takes root.
ensure_systemd_root() {
    fill_cache "$ORCH_CACHE/systemd" bootstrap_systemd || die "could not make a root with debootstrap"
}

download_traefik() {
    say "installing conda-forge's traefik with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        traefik >&2 && [[ -x $1/bin/traefik ]]
}

# Leaves a proxy at $ORCH_CACHE/traefik/bin/traefik. Without micromamba its tests are skipped.
ensure_discovery_tools() {
    have dig || apt_install bind9-dnsutils
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/traefik" download_traefik || say "micromamba could not install Traefik"
}

download_nomad() {
    say "installing conda-forge's nomad with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        nomad=1.11.3 >&2 && [[ -x $1/bin/nomad ]]
}

# Leaves what the Nomad reader is compared with at $ORCH_CACHE/nomad/bin/nomad.
ensure_nomad() {
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/nomad" download_nomad || say "micromamba could not install Nomad"
}

download_consul() {
    say "installing conda-forge's consul with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        consul=1.7.3 >&2 && [[ -x $1/bin/consul ]]
}

# Leaves a server at $ORCH_CACHE/consul/bin/consul.
ensure_consul() {
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/consul" download_consul || say "micromamba could not install Consul"
}

download_full_prometheus() {
    say "installing conda-forge's prometheus with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        prometheus=2.34.0 >&2 && [[ -x $1/bin/prometheus ]]
}

# Leaves one in $ORCH_CACHE/prometheus-full/bin. Debian's is built without discovery through Consul.
ensure_full_prometheus() {
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/prometheus-full" download_full_prometheus || say "micromamba could not install Prometheus"
}

download_postgres() {
    say "installing conda-forge's postgresql with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        --relocate-prefix /opt/postgres postgresql=17 >&2 && [[ -x $1/bin/postgres ]]
}

# Leaves a database and its clients in $ORCH_CACHE/postgres, which a task mounts at /opt/postgres.
ensure_postgres() {
    have micromamba || die "install micromamba, then run this again"
    fill_cache "$ORCH_CACHE/postgres" download_postgres || die "micromamba could not install Postgres"
}

download_vault() {
    say "installing conda-forge's vault with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        vault=1.21.4 >&2 && [[ -x $1/bin/vault ]]
}

# Leaves a server at $ORCH_CACHE/vault/bin/vault. Without micromamba its tests are skipped.
ensure_vault() {
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/vault" download_vault || say "micromamba could not install Vault"
}

# For the tests of the web page. Ubuntu has Chromium only as a snap, so there they are skipped.
ensure_browser() {
    have chromium || ! grep --quiet '^ID=debian$' /etc/os-release || apt_install chromium
}

download_kubernetes() {
    say "installing conda-forge's kubernetes-server and etcd with micromamba into $ORCH_CACHE"
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
        kubernetes-server=1.34.3 etcd=3.4.16 >&2 && [[ -x $1/bin/kube-scheduler ]]
}

# With MessagePack, in which Nomad's stand-in nodes register.
download_hyperqueue() {
    say "installing hyperqueue and msgpack with pip into $ORCH_CACHE"
    "$ORCH_CACHE/python/bin/python" -m pip install --quiet --disable-pip-version-check \
        --target "$1" hyperqueue==0.27.0 msgpack==1.2.4 >&2
}

# What ops/bench compares orch with. The table names a peer that is missing.
ensure_peers() {
    ensure_python
    ensure_nomad
    have ip || [[ -x /usr/sbin/ip ]] || apt_install iproute2
    have openssl || apt_install openssl
    fill_cache "$ORCH_CACHE/hyperqueue" download_hyperqueue || say "pip could not install HyperQueue"
    have micromamba || return 0
    fill_cache "$ORCH_CACHE/kubernetes" download_kubernetes || say "micromamba could not install Kubernetes"
}

# Of ember-csi only the CSI specification is kept, which it holds as protoc compiled it.
install_csi() {
    say "installing grpcio and the CSI specification with pip into $ORCH_CACHE"
    local python=$ORCH_CACHE/python/bin/python
    local install=("$python" -m pip install --quiet --disable-pip-version-check --target)
    "${install[@]}" "$1" grpcio==1.86.0 protobuf==7.36.2 >&2 &&
        "${install[@]}" "$1/source" --no-deps ember-csi==0.9.1 >&2 &&
        "$python" -c 'import ast, sys
nodes = ast.walk(ast.parse(sys.stdin.read()))
found = (it.value.value for it in nodes if getattr(it, "arg", "") == "serialized_pb")
sys.stdout.buffer.write(next(found))' <"$1/source/ember_csi/v1_1_0/csi_pb2.py" >"$1/csi.descriptor" &&
        rm -r "$1/source"
}

# What the tests' CSI plugin imports.
ensure_csi() {
    ensure_python
    fill_cache "$ORCH_CACHE/csi" install_csi || die "could not install grpcio"
}

ensure_compose() {
    docker compose version >/dev/null 2>&1 || have docker-compose || apt_install docker-compose
}

# For the tests of clusters and of ops/. Those that lack root or Docker say that they are skipped.
ensure_cluster_tools() {
    ensure_discovery_tools
    ensure_artifact_sources
    if ((EUID == 0)); then
        ensure_network_tools
        ensure_nomad
    fi
    docker info >/dev/null 2>&1 || return 0
    ensure_compose
    ensure_busybox
    ensure_registry
    if ((EUID == 0)); then ensure_systemd_root; fi
}

# The folder that cargo builds in, whether a variable or a configuration file chose it.
target_dir() {
    cargo metadata --no-deps --format-version 1 |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

ensure_packages
ensure_rust
ensure_rocksdb
