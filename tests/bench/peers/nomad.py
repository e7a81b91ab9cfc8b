"""Nomad: one server with its Raft log on disk, and a raw_exec client where tasks run."""

import importlib
import json
import os
import socket
import subprocess
import time
import uuid
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from ..plan import Figures
from . import tools
from .tools import LOOPBACK, Api

HTTP_PORT, RPC_PORT, CLIENT_PORT = 4646, 4647, 5646
TASK = {"CPU": 100, "MemoryMB": 32}
CORE_MHZ = 1000
JOBS = "/v1/jobs"


def _connect() -> Api:
    return Api(HTTPConnection(LOOPBACK, HTTP_PORT))


def _agent(role: str, port: int, settings: dict[str, Any]) -> None:
    # Nomad calls Docker's socket, which no namespace hides, even with the driver left out.
    no_docker = os.environ["DOCKER_HOST"] = f"unix://{Path.cwd()}/no-docker"
    config = {
        "data_dir": str(Path.cwd() / role),
        "log_level": "WARN",
        "bind_addr": LOOPBACK,
        "advertise": dict.fromkeys(["http", "rpc", "serf"], LOOPBACK),
        "ports": {"http": port},
        "disable_update_check": True,
        "disable_anonymous_signature": True,
        "consul": dict.fromkeys(
            ["auto_advertise", "server_auto_join", "client_auto_join"], False
        ),
        "vault": {"enabled": False},
        role: {"enabled": True, **settings},
    }
    Path(f"{role}.json").write_text(json.dumps(config))
    Path("plugins.hcl").write_text(
        f'plugin "docker" {{ config {{ endpoint = "{no_docker}" }} }}\n'
        'plugin "raw_exec" { config { enabled = true } }\n'
    )
    files = f"-config={role}.json", "-config=plugins.hcl"
    tools.start(role, "nomad/bin/nomad", "agent", *files)


def _server() -> tuple[Api, float]:
    """Also return the seconds until it accepted a job."""
    api, first, start = _connect(), _job("first", ["/bin/true"], 0), time.monotonic()
    # Stand-in nodes send no heartbeats.
    _agent("server", HTTP_PORT, {"bootstrap_expect": 1, "min_heartbeat_ttl": "1h"})
    tools.await_server(lambda: api.send(JOBS, first), pause=0.005)
    took = time.monotonic() - start
    # No node can register before the server has a key to sign with.
    tools.await_server(lambda: api.get("/v1/operator/keyring/keys"))
    time.sleep(1)
    return api, took


def _client(api: Api, slots: int) -> None:
    probes = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    settings = {
        "servers": [f"{LOOPBACK}:{RPC_PORT}"],
        "network_interface": "lo",
        "cpu_total_compute": slots * TASK["CPU"],
        "options": {"fingerprint.denylist": probes, "driver.allowlist": "raw_exec"},
    }
    _agent("client", CLIENT_PORT, settings)
    tools.await_server(lambda: "ready" in [it["Status"] for it in api.get("/v1/nodes")])


def _job(
    name: str,
    command: list[str],
    count: int = 1,
    kind: str = "batch",
    resources: dict[str, int] = TASK,
    **more: object,
) -> str:
    task = {
        "Name": "task",
        "Driver": "raw_exec",
        "Config": {"command": command[0], "args": command[1:]},
        "Resources": resources,
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
    }
    group = {
        "Name": "group",
        "Count": count,
        "Tasks": [task],
        "EphemeralDisk": {"SizeMB": 10},
        "RestartPolicy": {"Mode": "fail", "Attempts": 0},
        "ReschedulePolicy": {"Unlimited": False, "Attempts": 0},
        **more,
    }
    return json.dumps({"Job": {"ID": name, "Type": kind, "TaskGroups": [group]}})


def _run(
    api: Api, name: str, command: list[str], count: int = 1, until: str = "Complete"
) -> float:
    """Return the time of the submit."""
    job, index = _job(name, command, count), 0
    submitted = time.time()
    api.send(JOBS, job)
    while True:
        summary = api.get(f"/v1/job/{name}/summary?wait=5s&index={index}")
        counts, index = summary["Summary"]["group"], summary["ModifyIndex"]
        if counts["Failed"] + counts["Lost"]:
            raise RuntimeError(f"job {name} has {counts}")
        if counts[until] >= count:
            return submitted


def _node(number: int) -> dict[str, Any]:
    cores = [
        {"ID": it, "BaseSpeed": CORE_MHZ, "Grade": True}
        for it in range(tools.HOST_CORES)
    ]
    return {
        "Name": f"host-{number}",
        **{name: str(uuid.uuid4()) for name in ("ID", "SecretID")},
        "Status": "ready",
        "Datacenter": "dc1",
        "Meta": {"rack": f"rack-{number % tools.RACKS}"},
        "Attributes": {
            "kernel.name": "linux",
            "driver.raw_exec": "1",
            "nomad.version": "1.11.3",
        },
        "Drivers": {"raw_exec": {"Healthy": True, "Detected": True}},
        "ReservedResources": {},
        "NodeResources": {
            # One NUMA node, at the distance 10 from itself.
            "Processors": {
                "Topology": {"Cores": cores, "Nodes": b"\x00", "Distances": [b"\x0a"]}
            },
            "Memory": {"MemoryMB": tools.HOST_GIB << 10},
            "Disk": {"DiskMB": 1 << 20},
            "Networks": [
                {"Mode": "host", "IP": LOOPBACK, "Device": "lo", "MBits": 1000}
            ],
        },
    }


def _register(hosts: int) -> None:
    """By the call that a real client makes, since HTTP has none."""
    msgpack = importlib.import_module("msgpack")
    with socket.create_connection((LOOPBACK, RPC_PORT)) as server:
        server.sendall(b"\x01")  # Selects the plain protocol.
        answers = msgpack.Unpacker(server.makefile("rb", 0), raw=True)
        for number in range(hosts):
            call = (
                {"Seq": number, "ServiceMethod": "Node.Register"},
                {"Node": _node(number), "Region": "global"},
            )
            server.sendall(
                b"".join(msgpack.packb(it, use_bin_type=False) for it in call)
            )
            if problem := next(answers)[b"Error"]:
                raise RuntimeError(f"a node was refused: {problem!r}")
            next(answers)


def w1(samples: int) -> Figures:
    api, _ = _server()
    _client(api, slots=200)
    return tools.launch_latency(samples, lambda name, command: _run(api, name, command))


def w2(tasks: int, slots: int) -> Figures:
    api, _ = _server()
    _client(api, slots)
    _run(api, "warm-up", ["/bin/true"])
    submitted = _run(api, "throughput", ["/bin/true"], tasks)
    return {"per_s": tasks / (time.time() - submitted)}


def w3(hosts: int, jobs: int, count: int, clients: int, placement: str) -> Figures:
    size = {"CPU": CORE_MHZ, "MemoryMB": 1024}
    spreads = [{"Attribute": "${meta.rack}", "Weight": 100}] * (placement == "spread")
    bodies = [
        _job(f"job-{number}", ["/bin/true"], count, "service", size, Spreads=spreads)
        for number in range(jobs)
    ]
    api, _ = _server()
    _register(hosts)
    time.sleep(1)

    def placed() -> int:
        listed = api.get(f"{JOBS}?prefix=job-")
        return sum(it["JobSummary"]["Summary"]["group"]["Starting"] for it in listed)

    start = time.monotonic()
    tools.post_all(_connect, JOBS, bodies, clients)
    while placed() < jobs * count:
        time.sleep(0.1)
    took = time.monotonic() - start
    nodes = [it["NodeID"] for it in api.get("/v1/allocations?task_states=false")]
    if len(nodes) != jobs * count:
        raise RuntimeError(
            f"there are {len(nodes)} allocations for {jobs * count} instances"
        )
    return {"per_s": len(nodes) / took, "hosts_used": len(set(nodes))}


def w4(tasks: int, settle: int) -> Figures:
    api, cold_start = _server()
    _client(api, tasks)
    time.sleep(settle)
    idle = tools.pss_mib()
    _run(api, "footprint", ["/bin/sleep", "900"], tasks, until="Running")
    time.sleep(settle)
    each = (tools.pss_mib() - idle) / tasks
    return {"cold_start_ms": cold_start * 1000, "idle_mib": idle, "task_mib": each}


def w5(submits: int, clients: int) -> Figures:
    bodies = (_job(f"job-{number}", ["/bin/true"]) for number in range(submits))
    Path("bodies").write_text("\n".join(bodies))
    api, _ = _server()
    load = [f"{os.environ['ORCH_BENCH_BUILD']}/bench", "load", "--bodies=bodies"]
    flags = [f"--port={HTTP_PORT}", f"--clients={clients}"]
    figures: Figures = json.loads(subprocess.check_output([*load, *flags]))
    if (kept := len(api.get(f"{JOBS}?prefix=job-"))) != submits:
        raise RuntimeError(f"{submits} jobs were acknowledged, and Nomad holds {kept}")
    return figures
