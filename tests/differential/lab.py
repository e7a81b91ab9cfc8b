"""A scratch folder, the processes that are started in it, and the ways to talk to them."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ["ORCH_CACHE"])
LOOPBACK = "127.0.0.1"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE_SECONDS = 60

T = TypeVar("T")


class Refused(Exception):
    """A command that failed, or an answer that is not a success."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def until(what: str, find: Callable[[], T | None]) -> T:
    """Poll until there is something true to return."""
    deadline, seen = time.monotonic() + PATIENCE_SECONDS, ""
    while time.monotonic() < deadline:
        try:
            if found := find():
                return found
        except (OSError, HTTPException, Refused) as error:
            seen = f": {error}"
        time.sleep(0.2)
    raise TimeoutError(f"waited in vain for {what}{seen}")


def request(
    port: int, method: str, path: str, body: object = None, **headers: str
) -> bytes:
    """Ask a server on the loopback address. A body that is not bytes is sent as JSON."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection = HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)
    try:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, content, named)
        answer = connection.getresponse()
        text = answer.read()
    finally:
        connection.close()
    if answer.status >= 300:
        raise Refused(f"{path}: {answer.status} {text[:300]!r}")
    return text


def docker(*arguments: str) -> str:
    return subprocess.check_output(
        ["docker", *arguments], text=True, stderr=subprocess.DEVNULL
    )


def inspect(container: str) -> Any:
    return json.loads(docker("inspect", container))[0]


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # So that no setting of the user's points a program at a real cluster.
        self.env = {"PATH": PATH, "HOME": str(folder), "CHECKPOINT_DISABLE": "1"}
        self._processes: list[subprocess.Popen[bytes]] = []

    def shared_folder(self, name: str) -> Path:
        """One that every user may write to."""
        folder = self.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
        return folder

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def start(self, name: str, *command: object) -> subprocess.Popen[bytes]:
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def run(
        self, command: Sequence[object], env: Mapping[str, str], stdin: str = ""
    ) -> str:
        done = subprocess.run(
            list(map(str, command)),
            env={**self.env, **env},
            cwd=self.folder,
            input=stdin.encode(),
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        if done.returncode != 0:
            raise Refused((done.stderr + done.stdout).decode(errors="replace").strip())
        return done.stdout.decode(errors="replace")

    def close(self) -> None:
        for process in reversed(self._processes):
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
