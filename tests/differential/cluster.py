"""What the cases ask of Nomad and of orch alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .lab import Lab
from .vault import Vault


@dataclass(frozen=True)
class Host:
    name: str
    datacenter: str
    node_class: str
    pool: str
    meta: dict[str, str]


# Every task runs on the first. The others join for the cases about placement.
HOSTS = [
    Host(
        "a",
        "dc1",
        "",
        "",
        {"rack": "r1", "size": "10", "version": "1.2.3", "tags": "x,y"},
    ),
    Host("b", "dc2", "big", "", {"rack": "r2", "size": "9", "version": "1.10.0-beta1"}),
    Host("c", "dc1", "big", "gpu", {"size": "100", "version": "2.0", "tags": "y, z"}),
    Host("d", "eu-1", "", "", {"rack": "r1", "size": "9.5", "version": "v1.9"}),
]


@dataclass(frozen=True)
class Task:
    """Of an instance's latest attempt."""

    attempt: str
    group: str
    index: int
    name: str
    # None while it runs, and if it never did.
    exit_code: int | None
    restarts: int

    def __str__(self) -> str:
        return f"{self.group}[{self.index}].{self.name}"


@dataclass(frozen=True)
class Setup:
    lab: Lab
    # Host volumes by name.
    volumes: Mapping[str, Path]
    vault: Vault | None
    has_containers: bool


class Cluster(ABC):
    """A server and the first host. A file that it does not accept raises `Refused`."""

    @abstractmethod
    def add_hosts(self) -> None:
        """The others join. No task can be run afterwards."""

    @abstractmethod
    def run(self, file: Path, variables: Mapping[str, str]) -> None: ...

    @abstractmethod
    def place(self, file: Path, job: str) -> dict[str, list[str]]:
        """The hosts that each group gets."""

    @abstractmethod
    def dispatch(self, job: str, meta: Mapping[str, str], payload: str) -> str:
        """Return the run's name."""

    @abstractmethod
    def force(self, job: str) -> str:
        """Start a run of a periodic job now, and return its name."""

    @abstractmethod
    def stop(self, job: str) -> None: ...

    @abstractmethod
    def outcome(self, job: str) -> str | None:
        """`succeeded` or `failed`, once nothing of it runs or is going to."""

    @abstractmethod
    def why(self, job: str) -> str:
        """In its own words, for people."""

    @abstractmethod
    def tasks(self, job: str) -> list[Task]: ...

    @abstractmethod
    def outputs(self, job: str) -> dict[Task, str]:
        """What each task has written to standard output."""

    @abstractmethod
    def set_variable(self, path: str, items: Mapping[str, str]) -> None: ...

    @abstractmethod
    def set_key(self, key: str, value: str) -> None:
        """Of Consul's store."""

    @abstractmethod
    def close(self) -> None:
        """End its tasks."""
