"""Records what Nomad's clients get from a real Nomad, or compares what they get from orch."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from differential.lab import Lab

from . import calls, commands, servers

SCRIPTS = {"commands": commands.facts, "calls": calls.facts}


def main() -> int:
    parser = argparse.ArgumentParser(prog="ops/nomad-api", description=__doc__)
    parser.add_argument("action", choices=["compare", "quick", "record"])
    parser.add_argument("script", choices=list(SCRIPTS))
    arguments = parser.parse_args()
    records = arguments.action == "record"
    answers = commands.HERE / "answers" / f"{arguments.script}.json"
    with (
        contextlib.closing(Lab(Path(os.environ["LAB"]))) as lab,
        (servers.nomad if records else servers.orch)(lab) as cluster,
    ):
        found = SCRIPTS[arguments.script](lab, cluster, arguments.action == "quick")
    if records:
        lines = (f"{json.dumps(key)}:\n  {json.dumps(it)}" for key, it in found.items())
        answers.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    recorded = json.loads(answers.read_text())
    differing = [key for key, it in found.items() if recorded.get(key) != it]
    for key in differing:
        print(f"{key}\n  Nomad: {recorded.get(key)}\n   orch: {found[key]}")
    print(f"{len(found)} {arguments.script}, {len(differing)} differences")
    return 1 if differing or not found else 0


sys.exit(main())
