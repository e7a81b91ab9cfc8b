"""Cases that are a job file, and the steps that it is taken through."""

import re
import shlex
from pathlib import Path

from .cluster import Cluster, Setup
from .lab import HERE, Refused, docker, inspect, until
from .table import Answers, Case

# What differs between any two runs, and what it is called in an answer.
CHANGING = {
    "id": r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    "port": r"\b(?:2\d{4}|3[01]\d{3}|32000)\b",
    "run": r"\b(?:dispatch|periodic)-\d+(?:-[0-9a-f]{8})?",
}


class Story:
    """Each public method but `answers` is a step."""

    def __init__(
        self, case: Case, cluster: Cluster, setup: Setup, variables: Answers
    ) -> None:
        self._case, self._cluster, self._setup = case, cluster, setup
        self._scratch = setup.lab.shared_folder(f"scratch/{case.name}")
        self._variables = variables | {"scratch": str(self._scratch)}
        self._job = case.name
        self._found: Answers = {}
        self.reasons: Answers = {}

    def answers(self) -> Answers:
        try:
            for name, *arguments in map(shlex.split, self._case.steps):
                getattr(self, name)(*arguments)
        except Refused as error:
            self.reasons["outcome"] = str(error)
            return {"outcome": "refused"}
        except TimeoutError as error:
            self.reasons["outcome"] = f"{error}; {self._cluster.why(self._job)}"
            self._found["outcome"] = "stuck"
        for task, output in self._cluster.outputs(self._job).items():
            self._found[f"{task} ends"] = (
                f"{task.exit_code} after {task.restarts} restarts"
            )
            self._add_lines(str(task), output)
        for file in filter(Path.is_file, self._scratch.iterdir()):
            self._found[f"file {file.name}"] = file.read_text()
        return self._without_chance()

    def run(self, *variables: str) -> None:
        """Submit the file, or a new version of it."""
        file = HERE / "jobs" / f"{self._case.name}.nomad"
        self._cluster.run(file, self._variables | _pairs(variables))

    def dispatch(self, payload: str, *meta: str) -> None:
        self._job = self._cluster.dispatch(self._case.name, _pairs(meta), payload)

    def force(self) -> None:
        self._job = self._cluster.force(self._case.name)

    def variable(self, path: str, *items: str) -> None:
        self._cluster.set_variable(path, _pairs(items))

    def await_file(self, name: str, lines: str = "1") -> None:
        """Until a file in the case's scratch folder has this many lines."""
        file = self._scratch / name

        def is_long_enough() -> bool:
            if (text := file.read_text()).count("\n") < int(lines):
                raise Refused(f"it has {text!r}")
            return True

        until(f"the file {name}", is_long_enough)

    def await_text(self, name: str, text: str) -> None:
        until(f"{text} in {name}", lambda: text in (self._scratch / name).read_text())

    def touch(self, name: str) -> None:
        (self._scratch / name).touch()

    def inspect(self, *paths: str) -> None:
        """Fields of the containers that have the label `case`, with their scratch folder."""
        label = f"label=case={self._scratch}"
        for container in map(inspect, docker("ps", "-q", "--filter", label).split()):
            name = container["Config"]["Labels"]["task"]
            mode = container["HostConfig"]["NetworkMode"]
            owner = inspect(mode[10:]) if mode.startswith("container:") else container
            bindings = owner["HostConfig"]["PortBindings"] or {}
            ports = (f"{it[0]['HostPort']}:{to}" for to, it in sorted(bindings.items()))
            self._found[f"{name} publishes"] = " ".join(ports)
            for path in paths:
                value = container
                for step in path.split("."):
                    value = (value or {}).get(step)
                self._found[f"{name} {path}"] = str(value or "")

    def stop(self) -> None:
        self._cluster.stop(self._job)
        until(f"the stop of {self._job}", lambda: self._cluster.outcome(self._job))

    def end(self) -> None:
        ended = until(
            f"the end of {self._job}", lambda: self._cluster.outcome(self._job)
        )
        self._found["outcome"] = ended
        self.reasons["outcome"] = self._cluster.why(self._job)

    def _add_lines(self, task: str, output: str) -> None:
        """Each `NAME=value` is an answer, and a name that comes again adds to it."""
        for line in output.splitlines():
            name, _, value = line.partition("=")
            key = f"{task} {name}"
            self._found[key] = (
                f"{self._found[key]} | {value}" if key in self._found else value
            )

    def _without_chance(self) -> Answers:
        """Values that were equal get the same number."""
        seen: dict[str, list[str]] = {kind: [] for kind in CHANGING}
        folder = re.escape(str(self._setup.lab.folder))

        def plain(text: str) -> str:
            text = text.replace(str(self._scratch), "<scratch>")
            text = re.sub(
                folder + r"[^\s:,\"]*?(/local\b|(?=[\s:,\"]|$))", r"<folder>\1", text
            )
            for name, value in self._variables.items():
                text = text.replace(value, f"<{name}>")
            for kind, pattern in CHANGING.items():
                for value in re.findall(pattern, text):
                    seen[kind] += [value] * (value not in seen[kind])
                    text = text.replace(value, f"<{kind} {seen[kind].index(value)}>")
            for number, whole in enumerate(seen["id"]):
                text = text.replace(whole[:8], f"<start of id {number}>")
            return text

        kept = (
            it for it in self._found.items() if not re.search(self._case.ignore, it[0])
        )
        return {key: plain(text) for key, text in sorted(kept)}


def _pairs(words: tuple[str, ...]) -> Answers:
    return {key: value for key, _, value in (it.partition("=") for it in words)}
