# shellcheck shell=bash
# What ops/overlay-test checks. Later cases use the jobs of earlier ones.

# expect WANTED COMMAND...
expect() {
    local got
    got=$("${@:2}") || return
    [[ $got == "$1" ]] || { echo "wanted $1, got $got" && false; }
}

# container HOST NAMESPACE JOB GROUP: the one that runs the task.
container() {
    on "$1" docker ps --quiet --filter "label=orch.namespace=$2" --filter "label=orch.job=$3" \
        --filter "label=orch.group=$4" --filter ancestor=busybox:test | grep .
}

# inside HOST NAMESPACE JOB GROUP COMMAND...
inside() { on "$1" docker exec "$(container "${@:1:4}")" "${@:5}"; }
left() { inside a default mesh left "$@"; }
right() { inside b default mesh right "$@"; }
GET=(timeout 3 wget -q -O -)

# guest HOST NAMESPACE JOB NETWORK: starts a job of one container, in a group of the same name.
guest() {
    cat >"$WORK/guest.yaml" <<END
name: $3
constraints: [host.name = $1]
network: $4
image: busybox:test
command: [sh, -c, 'hostname > /tmp/who; trap exit TERM; httpd -f -p 5123 -h /tmp & wait']
END
    submit "$2" "$3" "$WORK/guest.yaml"
    eventually inside "$1" "$2" "$3" "$3" "${GET[@]}" 127.0.0.1:5123/who
}

case_mpi() {
    submit default reduce tests/overlay/mpi.yaml
    orch wait reduce --timeout 10m >/dev/null || fail "$(orch status reduce; orch logs reduce --all)"
    orch logs reduce --group master | grep 'sum 3000000 on a b' || fail "$(orch logs reduce --all)"
}

case_any_port() {
    submit default mesh tests/overlay/mesh.yaml
    eventually expect mesh-right-0 left "${GET[@]}" mesh-right-0.mesh:5123/who
    eventually expect mesh-left-0 right "${GET[@]}" mesh-left-0:5123/who
    left ping -c 1 -s 8000 mesh-right-0 >/dev/null
    local own
    own=$(left hostname -i)
    orch tail events --json --kind job_scheduled --no-follow | grep "\"$own\"" >/dev/null ||
        fail "$own is not in the log"
    expect "$own/15" left sh -c "ip -o -4 address | awk '\$2 != \"lo\" { print \$4 }'"
    # Out to the switch, and in at a published port.
    left ping -c 1 "$SWITCH" >/dev/null
    expect mesh-right-0 curl --silent --noproxy '*' "${ADDRESS[b]}:8080/who"
}

case_isolation() {
    guest a default near bridge
    guest a default one '{overlay: namespace}'
    guest b default two '{overlay: namespace}'
    guest a other one '{overlay: namespace}'
    eventually expect two-two-0 inside a default one one "${GET[@]}" two:5123/who
    expect one-one-0 inside a default near near "${GET[@]}" one:5123/who
    local bridge target from
    bridge=$(left sh -c "ip route show table local | awk '/^local.*out0/ { print \$2 }'")
    [[ $bridge ]] || fail "no address on the bridge"
    for target in "$bridge" "$(left hostname -i)" "$(right hostname -i)"; do
        for from in "inside a other one one" "inside a default one one" "inside a default near near"; do
            if $from "${GET[@]}" "$target:5123/who" 2>/dev/null; then fail "$from reaches $target"; fi
        done
    done
    if on a curl --silent --noproxy '*' --max-time 3 "$bridge:5123/who"; then fail "the host reaches it"; fi
    target=$(inside b default two two hostname -i)
    if inside a other one one "${GET[@]}" "$target:5123/who" 2>/dev/null; then fail "another namespace reaches it"; fi
}

# Only the frame with the right MAC address may arrive, and it is sent last.
case_forged_frames() {
    local id mac pid
    pid=$(on a docker inspect --format '{{.State.Pid}}' "$(container a default mesh left)")
    id=$(nsenter --target "$pid" --net ip -details link show eth0 | grep -oP 'vxlan id \K\d+')
    mac=$(left cat /sys/class/net/eth0/address)
    expect "$mac" python3 tests/overlay/frames.py "/proc/$pid/ns/net" "${ADDRESS[a]}" "$id" \
        "$(left hostname -i)" ff:ff:ff:ff:ff:ff 01:00:5e:00:00:01 02:00:00:00:00:01 "$mac"
}

case_agent_restart() {
    local before
    before=$(container a default mesh left)
    kill -9 "${AGENT[@]}"
    wait "${AGENT[@]}" 2>/dev/null || true
    expect mesh-right-0 left "${GET[@]}" mesh-right-0:5123/who
    start_agent a
    start_agent b
    eventually orch exec mesh --group left -- "${GET[@]}" mesh-right-0:5123/who
    expect "$before" container a default mesh left
}

# `right` moves to the other host, and the restarted agent there has `left` follow it.
case_replacement() {
    local before
    before=$(container a default mesh left)
    sed 's/host.name = b/host.name = a/' tests/overlay/mesh.yaml >"$WORK/moved.yaml"
    orch run --detach "$WORK/moved.yaml" >/dev/null
    eventually inside a default mesh right true
    eventually expect "$(inside a default mesh right hostname -i)" \
        left sh -c "ip neigh show dev eth0 nud permanent | cut -d ' ' -f 1"
    eventually expect mesh-right-0 left "${GET[@]}" mesh-right-0.mesh:5123/who
    expect "$before" container a default mesh left
}

# Without an overlay, `peers` leads to the published port alone.
case_stand_ins() {
    sed 's/overlay: job/peers: true/; s/host: 8080, //' tests/overlay/mesh.yaml >"$WORK/peers.yaml"
    submit peers mesh "$WORK/peers.yaml"
    eventually expect mesh-right-0 inside a peers mesh left "${GET[@]}" mesh-right-0:80/who
    if inside a peers mesh left "${GET[@]}" mesh-right-0:5123/who 2>/dev/null; then fail "5123 is open"; fi
}

case_rank_table() {
    submit default ranks tests/overlay/ranks.yaml
    orch wait ranks --timeout 5m >/dev/null || fail "$(orch status ranks)"
    orch logs ranks --index 1 | grep --only-matching '{.*' | python3 -c '
import json, sys
table = json.load(sys.stdin)
servers = table["server_list"]
assert (table["server_count"], sorted(it["server_id"] for it in servers)) == ("2", sys.argv[1:]), table
assert [(it["device_id"], it["device_ip"], it["rank_id"]) for one in servers for it in one["device"]] == [
    (str(rank % 2), f"192.0.2.1{rank % 2}", str(rank)) for rank in range(4)
], table' "${ADDRESS[a]}" "${ADDRESS[b]}"
}

case_leftovers() {
    local host
    stop_jobs
    for host in a b; do
        eventually expect '' on "$host" docker ps --all --quiet
        eventually expect 'lo uplink docker0' on "$host" sh -c "ip -brief link | grep -o '^[^@ ]*' | xargs"
        eventually expect '' on "$host" ss --no-header --udp --listening sport 7400
    done
}
