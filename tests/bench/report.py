"""The benchmarks' results as JSON, as Markdown, and in docs/reference/performance.md."""

import os
import platform
import statistics
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import table
from .plan import Figures

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "reference" / "performance.md"
BEGIN = "<!-- Written by ops/bench --write-docs, from here -->\n"
END = "<!-- to here -->\n"


@dataclass
class Outcome:
    """The repeats of one run."""

    sizes: dict[str, int | str]
    began: str
    command: str
    commit: str
    repeats: list[Figures] = field(default_factory=list)
    failure: str = ""

    def medians(self) -> Figures:
        names = self.repeats[0] if self.repeats and not self.failure else {}
        return {it: statistics.median(run[it] for run in self.repeats) for it in names}


def printed_by(*command: str | Path) -> str:
    try:
        return subprocess.check_output(command, text=True, cwd=ROOT).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def describe_machine(folder: Path) -> str:
    processors = Path("/proc/cpuinfo").read_text().splitlines()
    models = (it.partition(": ")[2] for it in processors if it.startswith("model name"))
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = printed_by("findmnt", "--noheadings", "--output=FSTYPE", "--target", folder)
    cgroups = 2 if Path("/sys/fs/cgroup/cgroup.controllers").exists() else 1
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"{gib:.0f} GiB, {disk}, Linux {platform.release()}, cgroup v{cgroups}"
    )


def _lines(outcomes: dict[str, Outcome]) -> list[table.Line]:
    medians = {key: outcome.medians() for key, outcome in outcomes.items()}
    return table.lines({key: figures for key, figures in medians.items() if figures})


def as_json(machine: str, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    return {
        "machine": machine,
        "table": [asdict(line) for line in _lines(outcomes)],
        "runs": {key: asdict(outcome) for key, outcome in outcomes.items()},
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _listed(figures: Figures) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in figures.items())


def _grid(*rows: list[str]) -> str:
    lined = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    escaped = ([cell.replace("|", "\\|") for cell in row] for row in lined)
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def _commands(outcomes: dict[str, Outcome]) -> list[tuple[str, str, str]]:
    return sorted({(it.began, it.command, it.commit) for it in outcomes.values()})


def _summary(machine: str, outcomes: dict[str, Outcome]) -> str:
    verdicts = {True: "yes", False: "**no**", None: "not compared"}
    figures = _grid(
        ["Workload", "orch", "Beside it", "Ratio", "Target", "Met"],
        *(
            [
                line.workload,
                _number(line.orch),
                _listed(line.beside),
                "" if line.ratio is None else _number(line.ratio),
                line.target,
                verdicts[line.met] if line.target else "",
            ]
            for line in _lines(outcomes)
        ),
    )
    commands = "".join(
        f"{number}. `{command}`, with {commit}\n"
        for number, (_, command, commit) in enumerate(_commands(outcomes), 1)
    )
    failed = ", ".join(key for key, it in outcomes.items() if it.failure)
    failures = f"\nThese runs **failed**: {failed}.\n" if failed else ""
    return f"{figures}\nMeasured on {machine}, by:\n\n{commands}{failures}"


def as_markdown(machine: str, outcomes: dict[str, Outcome]) -> str:
    commands = _commands(outcomes)
    runs = _grid(
        ["Run", "Command", "Sizes", "Repeats", "Medians"],
        *(
            [
                key,
                str(commands.index((it.began, it.command, it.commit)) + 1),
                ", ".join(f"{name} {size}" for name, size in it.sizes.items()),
                str(len(it.repeats)),
                f"**failed**: {it.failure}" if it.failure else _listed(it.medians()),
            ]
            for key, it in outcomes.items()
        ),
    )
    return f"{_summary(machine, outcomes)}\n{runs}"


def write_page(machine: str, outcomes: dict[str, Outcome]) -> None:
    """Put the figures and their commands in the manual, without the table of runs."""
    before, _, rest = PAGE.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{PAGE} has lost the marks between which the table goes")
    PAGE.write_text(f"{before}{BEGIN}\n{_summary(machine, outcomes)}\n{END}{after}")
