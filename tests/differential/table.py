"""The table of cases, Nomad's answers to them, and the differences that are known."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from .lab import HERE

Answers = dict[str, str]


@dataclass(frozen=True)
class Case:
    """table.toml describes its fields."""

    name: str
    steps: list[str] = field(default_factory=lambda: ["run", "end"])
    needs: list[str] = field(default_factory=list)
    frame: str = ""
    probes: str = ""
    each: str = ""
    newline: str = ""
    pack: int = 1000
    ask: str = "output"
    ignore: str = "^$"
    differs: dict[str, str] = field(default_factory=dict)

    @property
    def is_about_placement(self) -> bool:
        return self.ask == "hosts"

    def read_probes(self) -> list[str]:
        lines = (HERE / "probes" / f"{self.probes}.txt").read_text().splitlines()
        return [line for line in lines if line and not line.startswith("# ")]

    def recorded(self) -> Answers:
        answers: Answers = json.loads(self._answers_file().read_text())
        return answers

    def record(self, answers: Answers) -> None:
        text = json.dumps(answers, indent=1, ensure_ascii=False)
        self._answers_file().write_text(text + "\n")

    def _answers_file(self) -> Path:
        return HERE / "answers" / f"{self.name}.json"


def read() -> list[Case]:
    table = tomllib.loads((HERE / "table.toml").read_text())
    return [Case(name, **fields) for name, fields in table.items()]
