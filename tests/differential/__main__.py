"""Records Nomad's answers to the table's cases, or compares orch's with them."""

import argparse
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import downloads, table
from .cluster import Cluster, Setup
from .lab import Lab
from .nomad import Nomad
from .orch import Orch
from .probes import FAILS, Probing
from .steps import Story
from .table import Answers, Case
from .vault import Vault

CASES_AT_ONCE = 6
MOST_SHOWN = 25
ABSENT = "(absent)"


def fill_stores(cluster: Cluster, vault: Vault | None) -> None:
    """What the probes of templates read."""
    cluster.set_variable(
        "nomad/jobs", {"user": "ann", "n": "5", "with space": 'a "b" <c>'}
    )
    keys = {
        "app/level": "debug",
        "app/port": "80",
        "app/db/host": "pg",
        "app/json": '{"a":[1,2.5]}',
    }
    for key, value in keys.items():
        cluster.set_key(key, value)
    if vault:
        vault.issue_certificates()
        vault.put("db", {"user": "ann", "password": 'p@ss w"ord'})


def differences(case: Case, found: Answers, reasons: Answers) -> list[str]:
    recorded, report = case.recorded(), []
    for key in dict.fromkeys([*recorded, *found, *case.differs]):
        nomads, own = recorded.get(key, ABSENT), found.get(key, ABSENT)
        if own != case.differs.get(key, nomads) or case.differs.get(key) == nomads:
            known = f"\n   known: {case.differs[key]!r}" if key in case.differs else ""
            why = f" because {reasons[key]:.600}" if reasons.get(key) else ""
            report.append(
                f"{case.name}: {key}\n   Nomad: {nomads!r}\n    orch: {own!r}{why}{known}"
            )
            if key == "outcome" and own in ("refused", "stuck"):
                return report[-1:]
    if len(report) > MOST_SHOWN:
        report[MOST_SHOWN:] = [f"{case.name}: and {len(report) - MOST_SHOWN} more"]
    return report


def main() -> int:
    parser = argparse.ArgumentParser(prog="ops/differential", description=__doc__)
    parser.add_argument("action", choices=["compare", "record"])
    parser.add_argument(
        "cases", nargs="*", help="their names in table.toml [default: all]"
    )
    arguments = parser.parse_args()
    records, cases = arguments.action == "record", table.read()
    if unknown := set(arguments.cases) - {it.name for it in cases}:
        parser.error(f"table.toml has no case {', '.join(sorted(unknown))}")
    cases = [it for it in cases if it.name in arguments.cases or not arguments.cases]
    # The calendar is asked in core/jobfile's tests, where the time can be chosen.
    cases = [it for it in cases if records or it.ask != "launch"]
    needs = {need for case in cases for need in case.needs}

    def take(case: Case) -> list[str]:
        trial = (
            Probing(case, cluster, lab, variables)
            if case.probes
            else Story(case, cluster, setup, variables)
        )
        found = trial.answers()
        if not records:
            return differences(case, found, trial.reasons)
        case.record(found)
        odd = [
            key
            for key, it in found.items()
            if it in (FAILS, "refused", "stuck", "failed")
        ]
        for key in (it for it in odd if not it.startswith("! ")):
            print(
                f"{case.name}: {key}: {found[key]}: {trial.reasons.get(key, ''):.900}"
            )
        return []

    with contextlib.closing(Lab(Path(os.environ["LAB"]))) as lab:
        vault = Vault(lab) if "vault" in needs else None
        names = {"scratch": "scratch", "each[0]": "first", "each[1]": "second"}
        volumes = {name: lab.shared_folder(it) for name, it in names.items()}
        for folder in volumes.values():
            lab.shared_folder(f"{folder.name}/in-{folder.name}")
        setup = Setup(lab, volumes, vault, "docker" in needs)
        with contextlib.closing(Nomad(setup) if records else Orch(setup)) as cluster:
            variables = {"image": os.environ["IMAGE"], "downloads": downloads.serve()}
            fill_stores(cluster, vault)
            lab.write("sample.txt", "é ${a}\n")
            with ThreadPoolExecutor(CASES_AT_ONCE) as pool:
                reports = list(
                    pool.map(take, (it for it in cases if not it.is_about_placement))
                )
            if placements := [it for it in cases if it.is_about_placement]:
                cluster.add_hosts()
                reports += map(take, placements)
    found = [it for report in reports for it in report]
    answers = sum(len(it.recorded()) for it in cases)
    print(
        *found,
        f"{len(cases)} cases, {answers} answers, {len(found)} differences",
        sep="\n",
    )
    return 1 if found else 0


sys.exit(main())
