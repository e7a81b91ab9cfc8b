"""Runs the real `nomad` command as commands.txt says."""

import re
import shutil
import subprocess
from pathlib import Path

from differential.lab import Lab, until

from .servers import NOMAD

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 120
# What differs from one run to the next, and what stands for it.
VARYING = [
    (r"(?<=/)(dispatch|periodic)-[-\da-f]+", "RUN"),
    (r"\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b|\b[\da-f]{8}\b", "ID"),
    (r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)", "TIME"),
    (r"\b(\d+[hms])+ (ago|from now)", "AGE"),
    (r"(?<=127\.0\.0\.1:)\d+", "PORT"),
    (r"[ \t]+", " "),
]


def _lines(output: str, only: str | None) -> list[str]:
    for pattern, word in VARYING:
        output = re.sub(pattern, word, output)
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    if only is None:
        return sorted(lines)
    # A command that follows a deployment prints it any number of times.
    return sorted({it[0] for line in lines for it in re.finditer(only, line)})


def facts(lab: Lab, cluster: dict[str, str], is_quick: bool) -> dict[str, object]:
    folder = shutil.copytree(HERE / "jobs", lab.folder / "jobs")
    path = f"{NOMAD.parent}:{lab.env['PATH']}"
    env = lab.env | cluster | {"PATH": path, "NOMAD_CLI_SHOW_HINTS": "false"}

    def run(command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    def await_success(command: str) -> None:
        until(command, lambda: run(command).returncode == 0)

    found: dict[str, object] = {}
    for part in (HERE / "commands.txt").read_text().split("\n= ")[1:]:
        title, steps = part.split("\n", 1)
        if is_quick and not title.endswith(", quick"):
            continue
        for verb, rest, only in re.findall(r"(?m)^(\S+) (.*)(?:\n  only (.*))?", steps):
            if verb == "let":
                name, command = rest.split(" ", 1)
                env[name] = run(command).stdout.split()[0]
            elif verb == "until":
                await_success(rest)
            else:
                done, key = run(rest), f"{title}: {rest}"
                with open(lab.folder / "commands.log", "a") as log:
                    print(f"$ {rest}\n{done.stdout}", file=log)
                while key in found:
                    key += " (again)"
                lines = _lines(done.stdout, only or None)
                found[key] = [f"exit {done.returncode}", *lines]
    return found
