"""A cluster of one machine, of either kind. Each gives the variables that lead a client to it."""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator

from differential.lab import CACHE, LOOPBACK, Lab, free_port, request, until

NOMAD = CACHE / "nomad/bin/nomad"
# These would ask the metadata services of clouds, or a Consul or a Vault.
NO_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
PLUGINS = """
plugin "raw_exec" { config { enabled = true } }
plugin "docker" { config { endpoint = "unix://%s/no-docker" } }
"""


def _await_node(port: int, token: str) -> dict[str, str]:
    def is_ready() -> bool:
        nodes = json.loads(request(port, "GET", "/v1/nodes", X_Nomad_Token=token))
        return any(it["Status"] == "ready" for it in nodes)

    until("a node", is_ready)
    return {"NOMAD_ADDR": f"http://{LOOPBACK}:{port}", "NOMAD_TOKEN": token}


@contextlib.contextmanager
def nomad(lab: Lab) -> Iterator[dict[str, str]]:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Nomad runs only in namespaces of its own; use ops/nomad-api")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    port = free_port()
    config = {
        "name": "a",
        "data_dir": str(lab.folder / "nomad"),
        "bind_addr": LOOPBACK,
        "advertise": dict.fromkeys(["http", "rpc", "serf"], LOOPBACK),
        "ports": {"http": port, "rpc": free_port(), "serf": free_port()},
        "disable_update_check": True,
        "consul": dict.fromkeys(
            ["auto_advertise", "server_auto_join", "client_auto_join"], False
        ),
        "server": {"enabled": True, "bootstrap_expect": 1, "min_heartbeat_ttl": "1h"},
        "client": {
            "enabled": True,
            "meta": {"rack": "r1"},
            "network_interface": "lo",
            "cpu_total_compute": 20_000,
            "memory_total_mb": 16_384,
            "gc_disk_usage_threshold": 100,
            "gc_inode_usage_threshold": 100,
            "options": {
                "fingerprint.denylist": NO_FINGERPRINTS,
                "driver.allowlist": "raw_exec",
            },
        },
    }
    files = [
        lab.write("nomad.json", json.dumps(config)),
        lab.write("plugins.hcl", PLUGINS % lab.folder),
    ]
    lab.start("server", NOMAD, "agent", *(f"-config={it}" for it in files))
    yield _await_node(port, "")


@contextlib.contextmanager
def orch(lab: Lab) -> Iterator[dict[str, str]]:
    """The binary is the one that ORCH names."""
    program, port = os.environ["ORCH"], free_port()
    own = {"ORCH_DATA_DIR": str(lab.folder / "orch")}
    flags = f"--name a --address {LOOPBACK} --cpu 10 --memory 16GiB --label rack=r1"
    flags += f" --no-docker --nomad-listen {LOOPBACK}:{port}"
    lab.start("server", program, "up", "--data-dir", *own.values(), *flags.split())
    create = [program, "token", "create", "--role", "admin"]
    token = until("orch", lambda: lab.run(create, own)).strip()
    try:
        yield _await_node(port, token)
    finally:
        # Tasks outlive the agent.
        for job in json.loads(lab.run([program, "status", "--json"], own))["jobs"]:
            if job["phase"] in ("pending", "running"):
                lab.run([program, "stop", job["name"], "-n", job["namespace"]], own)
