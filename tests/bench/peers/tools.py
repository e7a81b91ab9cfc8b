"""What the peers' workloads share. Their files go into the current folder."""

import json
import math
import os
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from ..plan import Figures

LOOPBACK = "127.0.0.1"
HOST_CORES, HOST_GIB, RACKS = 32, 64, 10


class Refused(Exception):
    """An answer that is not a success."""


@dataclass
class Api:
    """One connection, which is kept open."""

    connection: HTTPConnection
    headers: dict[str, str] = field(default_factory=dict)

    def send(self, path: str, body: str | None = None) -> bytes:
        try:
            method, content = ("POST", body.encode()) if body else ("GET", None)
            self.connection.request(method, path, content, self.headers)
            answer = self.connection.getresponse()
            text = answer.read()
        except (OSError, HTTPException):
            self.connection.close()
            raise
        if answer.status >= 300:
            raise Refused(f"{path}: {answer.status} {text[:200]!r}")
        return text

    def get(self, path: str) -> Any:
        return json.loads(self.send(path))


def start(name: str, program: str, *arguments: str) -> None:
    """Start a program of the cache. It ends with the namespace."""
    with open(f"{name}.log", "wb") as log:
        path = Path(os.environ["ORCH_CACHE"], program)
        subprocess.Popen([path, *arguments], stdout=log, stderr=log)


def await_server(is_ready: Callable[[], object], pause: float = 0.05) -> None:
    """Poll a server that may not listen yet."""
    deadline, seen = time.monotonic() + 120, "it is not ready"
    while time.monotonic() < deadline:
        try:
            if is_ready():
                return
        except (OSError, HTTPException, Refused) as error:
            seen = str(error)
        time.sleep(pause)
    raise TimeoutError(seen)


def post_all(
    connect: Callable[[], Api], path: str, bodies: Sequence[str], clients: int
) -> None:
    def post_share(first: int) -> None:
        api = connect()
        for body in bodies[first::clients]:
            api.send(path, body)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(post_share, range(clients)))


def launch_latency(
    samples: int, complete: Callable[[str, list[str]], float]
) -> Figures:
    """W1. `complete` runs a command to its end, and returns the time of its submit."""
    file, pauses, took = Path("started").resolve(), random.Random(1), []
    command = ["/bin/bash", "--norc", "-c", 'echo $EPOCHREALTIME > "$0"', str(file)]
    complete("warm-up", command)
    for number in range(samples):
        time.sleep(pauses.uniform(0.2, 0.4))
        file.unlink()
        submitted = complete(f"launch-{number}", command)
        took.append((float(file.read_text()) - submitted) * 1000)
    took.sort()
    return {f"p{p}_ms": took[math.ceil(samples * p / 100) - 1] for p in (50, 99)}


def pss_mib() -> float:
    """Of the namespace's processes, without this one and the tasks."""
    kib = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if process.name != "1" and (process / "comm").read_text() != "sleep\n":
                words = (process / "smaps_rollup").read_text().split()
                kib += int(words[words.index("Pss:") + 1])
        except (OSError, ValueError):
            continue  # It has ended.
    return kib / 1024
