"""A real Nomad. It must run in network and PID namespaces of its own, as ops/differential has it."""

import base64
import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .cluster import HOSTS, Cluster, Host, Setup, Task
from .lab import CACHE, LOOPBACK, docker, free_port, request, until

PROGRAM = CACHE / "nomad/bin/nomad"
# These would ask the metadata services of clouds.
NO_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean"
PLUGINS = """
plugin "raw_exec" { config { enabled = true } }
plugin "docker" {
  config {
    endpoint         = "unix://%s"
    allow_privileged = true
    allow_caps = [
      "audit_write", "chown", "dac_override", "fowner", "fsetid", "kill", "mknod", "net_admin",
      "net_bind_service", "setfcap", "setgid", "setpcap", "setuid", "sys_chroot",
    ]
    volumes { enabled = true }
    gc {
      image     = false
      container = false
      dangling_containers { enabled = false }
    }
  }
}
"""
LIBRARIES = "ld-linux* libc.so* libm.so* libdl.so* libpthread.so* librt.so* libresolv.so* libutil.so*"


class Nomad(Cluster):
    def __init__(self, setup: Setup) -> None:
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        if routes or os.getpid() > 9:
            raise SystemExit(
                "Nomad runs only in namespaces of its own; use ops/differential"
            )
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # With two addresses, a client would have each port twice.
        Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("1")
        self._setup, self._lab = setup, setup.lab
        self._port, self._rpc, self._consul = free_port(), free_port(), free_port()
        self._start_consul()
        server = {"enabled": True, "bootstrap_expect": 1, "min_heartbeat_ttl": "1h"}
        self._agent("server", {"http": self._port, "rpc": self._rpc}, server=server)
        until("Nomad's keys", lambda: self._get("operator/keyring/keys"))
        settings = self._get("operator/scheduler/configuration")["SchedulerConfig"]
        settings["MemoryOversubscriptionEnabled"] = True
        self._send("PUT", "operator/scheduler/configuration", settings)
        if setup.vault:
            setup.vault.trust(self._port)
        self._clients = [self._client(HOSTS[0])]
        self._await_clients()

    def _start_consul(self) -> None:
        program = CACHE / "consul/bin/consul"
        flags = (
            f"-dev -node=a -bind={LOOPBACK} -http-port={self._consul} -log-level=warn"
        )
        self._lab.start("consul", program, "agent", *flags.split())
        until("Consul", lambda: request(self._consul, "PUT", "/v1/kv/~", b""))
        request(self._consul, "DELETE", "/v1/kv/~")

    def _agent(
        self, name: str, ports: dict[str, int], **more: object
    ) -> subprocess.Popen[bytes]:
        vault = self._setup.vault
        identity = {"aud": ["vault.io"], "ttl": "1h"}
        config = {
            "name": name,
            "data_dir": str(self._lab.folder / name),
            "bind_addr": LOOPBACK,
            "advertise": dict.fromkeys(["http", "rpc", "serf"], LOOPBACK),
            "ports": {"serf": free_port(), **ports},
            "disable_update_check": True,
            "disable_anonymous_signature": True,
            "consul": {
                "address": f"{LOOPBACK}:{self._consul}",
                "auto_advertise": False,
                "server_auto_join": False,
                "client_auto_join": False,
            },
            "vault": (
                {
                    "enabled": True,
                    "address": vault.address,
                    "default_identity": identity,
                }
                if vault
                else {"enabled": False}
            ),
            **more,
        }
        engine = "/var/run/docker.sock" if self._setup.has_containers else "/none"
        files = [
            self._lab.write(f"{name}.json", json.dumps(config)),
            self._lab.write("plugins.hcl", PLUGINS % engine),
        ]
        return self._lab.start(
            name, PROGRAM, "agent", *(f"-config={it}" for it in files)
        )

    def _client(self, host: Host) -> subprocess.Popen[bytes]:
        client = {
            "enabled": True,
            # Outside its data folder, which is closed to other users.
            "alloc_dir": str(self._lab.folder / f"{host.name}-tasks"),
            "servers": [f"{LOOPBACK}:{self._rpc}"],
            "node_class": host.node_class,
            "node_pool": host.pool or "default",
            "meta": host.meta,
            "network_interface": "lo",
            "host_network": [{"own": [{"cidr": f"{LOOPBACK}/32"}]}],
            "cpu_total_compute": 200_000,
            "memory_total_mb": 100_000,
            "disk_total_mb": 100_000,
            "disk_free_mb": 100_000,
            "gc_max_allocs": 10_000,
            "gc_disk_usage_threshold": 100,
            "gc_inode_usage_threshold": 100,
            "chroot_env": self._chroot(),
            "host_volume": [
                {name: [{"path": str(path)}]}
                for name, path in self._setup.volumes.items()
            ],
            "options": {
                "fingerprint.denylist": NO_FINGERPRINTS,
                "driver.allowlist": "raw_exec,exec,docker",
            },
        }
        ports = {"http": free_port(), "rpc": free_port()}
        return self._agent(host.name, ports, client=client, datacenter=host.datacenter)

    def _chroot(self) -> dict[str, str]:
        """By default it copies all of /usr for each exec task."""
        root, busybox = self._lab.folder / "root", CACHE / "busybox/busybox"
        if not root.exists():
            (root / "bin").mkdir(parents=True)
            shutil.copy(busybox, root / "bin")
            names = subprocess.check_output([busybox, "--list"], text=True).split()
            for name in set(names) - {"busybox"}:
                (root / "bin" / name).symlink_to("busybox")
            patterns = [
                f"lib*/{way}{it}" for it in LIBRARIES.split() for way in ("", "*/")
            ]
            files = [it for pattern in patterns for it in Path("/").glob(pattern)]
            copy = ["cp", "--dereference", "--parents", "/etc/passwd", "/etc/group"]
            subprocess.run([*copy, *files, root], check=True)
        return {str(it): f"/{it.name}" for it in root.iterdir()}

    def _await_clients(self) -> None:
        def are_ready() -> bool:
            ready = [it for it in self._get("nodes") if it["Status"] == "ready"]
            return len(ready) == len(self._clients)

        until("Nomad's clients", are_ready)

    def _send(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(request(self._port, method, f"/v1/{path}", body) or "null")

    def _get(self, path: str) -> Any:
        return self._send("GET", path)

    def _of_job(self, job: str, what: str) -> Any:
        return self._get(f"job/{quote(job, safe='')}/{what}".rstrip("/"))

    def _parse(self, file: Path, variables: Mapping[str, str]) -> Any:
        env = {f"NOMAD_VAR_{name}": value for name, value in variables.items()}
        # Its `file()` starts at the working folder.
        command = [
            "env",
            f"--chdir={file.parent}",
            PROGRAM,
            "job",
            "run",
            "-output",
            file,
        ]
        return json.loads(self._lab.run(command, env))

    def add_hosts(self) -> None:
        self._clients += map(self._client, HOSTS[1:])
        self._await_clients()
        # They stay ready for an hour, and what is placed on them is never started.
        for client in self._clients:
            client.kill()

    def run(self, file: Path, variables: Mapping[str, str]) -> None:
        if evaluation := self._send("POST", "jobs", self._parse(file, variables))[
            "EvalID"
        ]:
            self._await_evaluation(evaluation)

    def _await_evaluation(self, name: str) -> None:
        until("a plan", lambda: self._get(f"evaluation/{name}")["Status"] != "pending")

    def place(self, file: Path, job: str) -> dict[str, list[str]]:
        self.run(file, {})
        hosts: dict[str, list[str]] = {}
        for placed in self._of_job(job, "allocations"):
            hosts.setdefault(placed["TaskGroup"], []).append(placed["NodeName"])
        self.stop(job)
        return hosts

    def next_launch(self, file: Path, job: str) -> str:
        """The time of asking, and the launch that follows it."""
        parsed = self._parse(file, {})
        while True:
            before = datetime.now(UTC).replace(microsecond=0)
            launch = self._send("POST", f"job/{job}/plan", parsed)["NextPeriodicLaunch"]
            if datetime.now(UTC).replace(microsecond=0) == before:
                times = before, datetime.fromisoformat(launch or "0001-01-01T00:00:00Z")
                texts = (it.astimezone(UTC).isoformat() for it in times)
                return " ".join(texts).replace("+00:00", "Z")

    def dispatch(self, job: str, meta: Mapping[str, str], payload: str) -> str:
        body = {
            "Meta": dict(meta),
            "Payload": base64.b64encode(payload.encode()).decode(),
        }
        return str(self._send("POST", f"job/{job}/dispatch", body)["DispatchedJobID"])

    def force(self, job: str) -> str:
        evaluation = self._send("POST", f"job/{job}/periodic/force")["EvalID"]
        return str(self._get(f"evaluation/{evaluation}")["JobID"])

    def stop(self, job: str) -> None:
        if evaluation := self._send("DELETE", f"job/{quote(job, safe='')}")["EvalID"]:
            self._await_evaluation(evaluation)

    def _latest(self, job: str) -> list[Any]:
        placed = sorted(
            self._of_job(job, "allocations"), key=lambda it: it["CreateIndex"]
        )
        return list({it["Name"]: it for it in placed}.values())

    def outcome(self, job: str) -> str | None:
        latest = self._latest(job)
        states = {it["ClientStatus"] for it in latest}
        is_dead = self._of_job(job, "").get("Status") == "dead"
        waits = any(
            it["Status"] == "pending" for it in self._of_job(job, "evaluations")
        )
        if not is_dead or waits or not states <= {"complete", "failed"}:
            return None
        tasks = [task for it in latest for task in (it["TaskStates"] or {}).values()]
        if any(task["State"] == "running" for task in tasks):
            return None
        return "failed" if "failed" in states else "succeeded"

    def why(self, job: str) -> str:
        tasks = [
            t for it in self._latest(job) for t in (it["TaskStates"] or {}).values()
        ]
        events = [it["DisplayMessage"] for task in tasks for it in task["Events"] or []]
        blocked = [it.get("FailedTGAllocs") for it in self._of_job(job, "evaluations")]
        for placed in self._latest(job):
            files = self._logs(placed["ID"]).glob("*.stderr.0")
            events += [it.read_text(errors="replace")[-400:] for it in files]
        return "; ".join(dict.fromkeys(events)) or str(blocked)

    def tasks(self, job: str) -> list[Task]:
        found = []
        for placed in self._latest(job):
            index = int(placed["Name"].rsplit("[")[-1].rstrip("]"))
            for name, task in (placed["TaskStates"] or {}).items():
                events = task["Events"] or []
                ends = [it["ExitCode"] for it in events if it["Type"] == "Terminated"]
                code = ends[-1] if ends and task["State"] == "dead" else None
                group, restarts = placed["TaskGroup"], task["Restarts"]
                found.append(Task(placed["ID"], group, index, name, code, restarts))
        return found

    def _logs(self, attempt: str) -> Path:
        return self._lab.folder / f"{HOSTS[0].name}-tasks" / attempt / "alloc/logs"

    def outputs(self, job: str) -> dict[Task, str]:
        return {task: self._output(task) for task in self.tasks(job)}

    def _output(self, task: Task) -> str:
        # Nomad misses the output of a container that ends at once.
        name = f"name={task.name}-{task.attempt}"
        if self._setup.has_containers and (
            found := docker("ps", "-aq", "--filter", name)
        ):
            return docker("logs", found.strip())
        files = sorted(self._logs(task.attempt).glob(f"{task.name}.stdout.*"))
        return b"".join(it.read_bytes() for it in files).decode(errors="replace")

    def set_variable(self, path: str, items: Mapping[str, str]) -> None:
        self._send("PUT", f"var/{path}", {"Items": dict(items)})

    def set_key(self, key: str, value: str) -> None:
        request(self._consul, "PUT", f"/v1/kv/{key}", value.encode())

    def close(self) -> None:
        """Processes end with the namespace, and containers do not."""
        for client in self._clients:
            client.kill()
        if not self._setup.has_containers:
            return
        own = {it["ID"] for it in self._get("allocations")}
        listed = '{{.ID}} {{.Label "com.hashicorp.nomad.alloc_id"}}'
        for line in docker("ps", "--all", "--format", listed).splitlines():
            container, _, attempt = line.partition(" ")
            if attempt in own:
                docker("rm", "--force", "--volumes", container)
