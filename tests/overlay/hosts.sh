# shellcheck shell=bash
# Two hosts, a and b, and a server on the switch between them. Sourced by ops/overlay-test, in
# network, mount and PID namespaces of its own.

PATH=$PATH:/usr/sbin
SWITCH=10.77.0.1
declare -A ADDRESS=([a]=10.77.0.2 [b]=10.77.0.3) AGENT=()
ENGINES=()
WORK=$(mktemp --directory /tmp/orch-overlay-XXXXXX)
unset ORCH_SERVER ORCH_TOKEN DOCKER_HOST

orch() { HOME=$WORK ORCH_DATA_DIR=$WORK/server "$WORK/orch" "$@"; }

# on HOST COMMAND...
on() { DOCKER_HOST=unix://$WORK/$1.sock nsenter "--net=/run/netns/$1" "${@:2}"; }

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 300))
    until "$@" >"$WORK/last" 2>&1; do
        ((SECONDS < deadline)) || fail "$*: $(<"$WORK/last")"
        sleep 0.5
    done
}

start_agent() {
    HOME=$WORK ORCH_DATA_DIR=$WORK/$1 ORCH_SERVER=https://$SWITCH:7400 ORCH_TOKEN=$TOKEN \
        nsenter "--net=/run/netns/$1" "$WORK/orch" agent --name "$1" --address "${ADDRESS[$1]}" \
        --docker-socket "$WORK/$1.sock" --cpu 16 --memory 16GiB --device huawei.com/Ascend910=2 \
        >>"$WORK/agent-$1.log" 2>&1 &
    AGENT[$1]=$!
}

# Both engines hand out the same addresses on their bridges, as real hosts do.
start_host() {
    ip netns add "$1"
    ip link add "to-$1" type veth peer name uplink netns "$1"
    ip link set "to-$1" master switch up
    ip -n "$1" -batch - <<END
link set lo up
link set uplink up
address add ${ADDRESS[$1]}/24 dev uplink
route add default via $SWITCH
END
    on "$1" tee /proc/sys/net/ipv4/conf/all/rp_filter <<<1 >/dev/null
    echo '{}' >"$WORK/daemon.json"
    nsenter "--net=/run/netns/$1" dockerd --config-file "$WORK/daemon.json" --host "unix://$WORK/$1.sock" \
        --data-root "$WORK/engines/$1" --exec-root "/run/engine-$1" --pidfile "/run/engine-$1.pid" \
        --cgroup-parent "${WORK##*/}" --exec-opt native.cgroupdriver=cgroupfs >"$WORK/engine-$1.log" 2>&1 &
    ENGINES+=($!)
    eventually on "$1" docker info
    DOCKER_HOST=unix://$WORK/$1.sock make_busybox_image busybox:test
    on "$1" docker import --change 'ENV PATH=/usr/sbin:/usr/bin' "$ORCH_CACHE/mpi/root.tar" mpi:test >/dev/null
}

is_ready() { [[ $(orch status --json | grep --only-matching '"state": *"ready"' | wc --lines) == 2 ]]; }

start_hosts() {
    trap stop_hosts EXIT
    cp "$ORCH_BINARY" "$WORK/orch"
    mkdir "$WORK/engines" "$WORK/etc"
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs "$WORK/engines"
    # The engines write there, and the agents read the addresses of their made-up NPUs.
    cp --archive /etc/. "$WORK/etc"
    mount --bind "$WORK/etc" /etc
    ip -batch - <<END
link set lo up
link add switch up type bridge
address add $SWITCH/24 dev switch
END
    start_host a
    start_host b
    orch server --listen "$SWITCH:7400" >"$WORK/server.log" 2>&1 &
    eventually orch status
    TOKEN=$(orch token create --role agent --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["token"])')
    printf 'address_0=192.0.2.10\naddress_1=192.0.2.11\n' >/etc/hccn.conf
    start_agent a
    start_agent b
    eventually is_ready
}

stop_hosts() {
    local status=$?
    set +e
    if ((status != 0)); then tail --lines 15 "$WORK"/{agent,server}*.log >&2; fi
    stop_jobs
    kill "${AGENT[@]}" "${ENGINES[@]}"
    wait "${AGENT[@]}" "${ENGINES[@]}"
    rmdir /sys/fs/cgroup/{.,*}/"${WORK##*/}" 2>/dev/null
    findmnt --raw --noheadings --output TARGET | grep "^$WORK/" | tac | xargs --no-run-if-empty umount --lazy
    rm -rf --one-file-system "$WORK"
}

JOBS=()

# submit NAMESPACE JOB FILE [FLAG...]
submit() {
    orch run --detach --namespace "$1" "$3" "${@:4}" >/dev/null
    JOBS+=("$1 $2")
}

stop_jobs() {
    local job
    for job in "${JOBS[@]}"; do orch stop --namespace "${job% *}" "${job#* }" >/dev/null; done
    JOBS=()
}
