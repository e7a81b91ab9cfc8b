# shellcheck shell=bash
# Sourced after setup.sh by the scripts that make container images. Nothing is pulled.

# Prints the path of the orch to put in an image: ORCH_BINARY, or else a fresh build.
orch_binary() {
    if [[ -z ${ORCH_BINARY:-} ]]; then cargo build --locked --workspace --bin orch >&2 || return; fi
    echo "${ORCH_BINARY:-$(target_dir)/debug/orch}"
}

# add_program ROOT FILE: installs a program under ROOT, with the libraries that ROOT lacks.
add_program() {
    local library
    install -D "$2" "$1/usr/local/bin/$(basename "$2")"
    while read -r library; do
        [[ -e $1$library ]] || install -D "$library" "$1$library"
    done < <(ldd "$2" 2>/dev/null | grep --only-matching '/.* (' | sed 's/ ($//')
}

# add_orch ROOT BINARY: with nats-server and its configuration.
add_orch() {
    add_program "$1" "$2"
    add_program "$1" "$ORCH_CACHE/nats/nats-server"
    install -D --mode 644 ops/nats/nats.conf "$1/etc/orch/nats.conf"
}

# import_image ROOT NAME
import_image() {
    tar --create --owner 0 --group 0 --directory "$1" . | docker import \
        --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' --change 'ENV HOME=/root' - "$2" >/dev/null
}

# add_busybox ROOT
add_busybox() {
    local tool
    install -D "$ORCH_CACHE/busybox/busybox" "$1/bin/busybox"
    for tool in $("$1/bin/busybox" --list); do
        [[ -e $1/bin/$tool ]] || ln "$1/bin/busybox" "$1/bin/$tool"
    done
    install --directory --mode 1777 "$1/tmp"
    install --directory "$1/etc"
    printf '%s\n' root:x:0:0::/root:/bin/sh guest:x:1234:1234::/tmp:/bin/sh >"$1/etc/passwd"
}

# make_busybox_image NAME
make_busybox_image() (
    root=$(mktemp --directory)
    trap 'rm -rf "$root"' EXIT
    chmod 755 "$root"
    add_busybox "$root"
    import_image "$root" "$1"
)

# make_small_image NAME BINARY: orch, NATS and busybox.
make_small_image() (
    root=$(mktemp --directory)
    trap 'rm -rf "$root"' EXIT
    chmod 755 "$root"
    add_orch "$root" "$2"
    add_busybox "$root"
    import_image "$root" "$1"
)

# make_systemd_image NAME BINARY: a minimal system with orch, NATS and the units of ops/systemd.
make_systemd_image() (
    root=$(mktemp --directory)
    trap 'rm -rf "$root"' EXIT
    tar --extract --file "$ORCH_CACHE/systemd/root.tar" --directory "$root"
    add_orch "$root" "$2"
    add_program "$root" ops/nats/configure
    add_program "$root" "$(command -v openssl)"
    cp ops/systemd/*.service "$root/etc/systemd/system"
    import_image "$root" "$1"
)
