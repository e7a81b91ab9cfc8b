"""orch, through its command. The binary is the one that ORCH names."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .cluster import HOSTS, Cluster, Host, Setup, Task
from .lab import LOOPBACK, Refused, free_port, until

OUTCOMES = {"completed": "succeeded", "stopped": "succeeded", "failed": "failed"}


class Orch(Cluster):
    def __init__(self, setup: Setup) -> None:
        self._setup, self._lab = setup, setup.lab
        self._program = Path(os.environ["ORCH"]).resolve()
        self._folder, self._address = (
            setup.lab.folder / "a",
            f"{LOOPBACK}:{free_port()}",
        )
        flags, keys_port = ["--listen", self._address], free_port()
        if setup.vault:
            flags += ["--vault", setup.vault.address]
            flags += ["--nomad-listen", f"{LOOPBACK}:{keys_port}"]
        self._lab.start("a", self._program, "up", *flags, *self._flags(HOSTS[0]))
        self._await_hosts(1)
        if setup.vault:
            setup.vault.trust(keys_port)

    def _flags(self, host: Host) -> list[str]:
        labels = {
            "datacenter": host.datacenter,
            "class": host.node_class,
            "pool": host.pool,
        }
        return [
            *("--name", host.name, "--data-dir", str(self._lab.folder / host.name)),
            *("--address", LOOPBACK, "--cpu", "100", "--memory", "100000MiB"),
            f"--network=own={LOOPBACK}/32",
            *(f"--label={key}={it}" for key, it in (labels | host.meta).items() if it),
            *(f"--volume={name}={path}" for name, path in self._setup.volumes.items()),
            *([] if self._setup.has_containers else ["--no-docker"]),
        ]

    def _await_hosts(self, count: int) -> None:
        def are_ready() -> bool:
            hosts = self._json("status")["hosts"]
            return sum(it["state"] == "ready" for it in hosts) == count

        until("orch's hosts", are_ready)

    def _ask(self, *arguments: object, stdin: str = "", **env: str) -> str:
        env["ORCH_DATA_DIR"] = str(self._folder)
        return self._lab.run([self._program, *arguments], env, stdin)

    def _json(self, *arguments: object, stdin: str = "") -> Any:
        return json.loads(self._ask(*arguments, "--json", stdin=stdin))

    def _job(self, job: str) -> Any:
        return self._json("status", job, "--no-usage")

    def add_hosts(self) -> None:
        token = self._ask("token", "create", "--role", "agent").strip()
        for host in HOSTS[1:]:
            joining = "agent", "--server", self._address, "--token", token
            self._lab.start(host.name, self._program, *joining, *self._flags(host))
        self._await_hosts(len(HOSTS))

    def run(self, file: Path, variables: Mapping[str, str]) -> None:
        env = {f"NOMAD_VAR_{name}": value for name, value in variables.items()}
        self._ask("run", "--detach", file, **env)

    def place(self, file: Path, job: str) -> dict[str, list[str]]:
        try:
            plan = self._json("plan", file)
        except Refused as error:
            # It exits with 1 if something would wait.
            if '"changes"' not in str(error):
                raise
            plan = json.loads(str(error)[str(error).index('{"') :])
        hosts: dict[str, list[str]] = {}
        for change in plan["changes"]:
            hosts.setdefault(change["group"], []).append(change["host"])
        return hosts

    def dispatch(self, job: str, meta: Mapping[str, str], payload: str) -> str:
        flags = [f"--meta={key}={value}" for key, value in meta.items()]
        flags += ["--payload", "-"] if payload else []
        return str(
            self._json("job", "dispatch", job, "-d", *flags, stdin=payload)["name"]
        )

    def force(self, job: str) -> str:
        return self.dispatch(job, {}, "")

    def stop(self, job: str) -> None:
        self._ask("stop", job)

    def outcome(self, job: str) -> str | None:
        return OUTCOMES.get(self._job(job)["phase"])

    def why(self, job: str) -> str:
        status = self._job(job)
        messages = [it.get("message") for it in [status, *status["instances"]]]
        with contextlib.suppress(Refused):
            lines = self._ask("logs", job, "--stream=stderr", "--tail=3", "--json")
            messages.append(lines[-600:])
        return "; ".join(dict.fromkeys(filter(None, messages)))

    def tasks(self, job: str) -> list[Task]:
        return [
            Task(
                instance["attempt"],
                instance["group"],
                instance["index"],
                task["name"],
                task.get("exit_code") if task.get("started_at") else None,
                task["restarts"],
            )
            for instance in self._job(job)["instances"]
            for task in instance["tasks"]
        ]

    def outputs(self, job: str) -> dict[Task, str]:
        tasks = self.tasks(job)
        printed = self._ask("logs", job, "--stream=stdout", "--json") if tasks else ""
        lines = [json.loads(it) for it in printed.split("\n") if it]
        return {
            task: "".join(
                f"{it['line']}\n"
                for it in lines
                if (it["attempt"], it["task"]) == (task.attempt, task.name)
            )
            for task in tasks
        }

    def set_variable(self, path: str, items: Mapping[str, str]) -> None:
        self.set_key(path, json.dumps(dict(items)))

    def set_key(self, key: str, value: str) -> None:
        self._ask("secret", "set", key, "--exact", stdin=value)

    def close(self) -> None:
        """Tasks outlive the agent."""
        jobs = self._json("status")["jobs"]
        for job in (it["name"] for it in jobs if it["phase"] not in OUTCOMES):
            with contextlib.suppress(Refused):
                self.stop(job)
