"""Runs the stack on Nomad or on orch, and uses it."""

import contextlib
import os
import sys
from pathlib import Path

from ..cluster import Cluster, Setup
from ..lab import CACHE, Lab, Refused, free_port, request, until
from ..nomad import Nomad
from ..orch import Orch
from ..vault import Vault

FILES = Path(__file__).parent
JOBS = ["db", "api", "proxy", "backup"]
PASSWORD = "pa$$ w\"or'd #1"


def use(cluster: Cluster, lab: Lab, backups: Path) -> None:
    port = free_port()
    variables = {"programs": str(CACHE), "port": str(port)}

    def run(job: str) -> None:
        cluster.run(FILES / f"{job}.nomad", variables)

    def notes() -> bytes:
        return request(port, "GET", "/notes")

    def passed(what: str) -> None:
        print(f"{sys.argv[1]}: {what}", flush=True)

    for job in JOBS:
        run(job)
    until("the API behind the proxy", lambda: notes() == b"")
    until("a new note", lambda: request(port, "POST", "/notes", b"first") == b"")
    until("the note", lambda: notes() == b"first\n")
    passed("a note goes through the proxy and the API into Postgres")

    lines = (lab.folder / "data/db/postmaster.pid").read_text().splitlines()
    psql = [CACHE / "postgres/bin/psql", "-h", lines[5], "-p", lines[3], "-Uapp", "-wl"]
    lab.run(psql, {"PGPASSWORD": PASSWORD})
    try:
        lab.run(psql, {"PGPASSWORD": "another"})
        sys.exit("Postgres takes any password")
    except Refused:
        passed("Postgres takes the password that is in Vault, and no other")

    def have_it() -> list[Path]:
        return [it for it in backups.glob("*.sql") if "\nfirst\n" in it.read_text()]

    until("two backups with the note", lambda: len(have_it()) >= 2)
    cluster.stop("backup")
    passed("the backup runs on its schedule, and holds the note")

    before = {it.attempt for it in cluster.tasks("db")}
    cluster.stop("db")
    until("the stop of Postgres", lambda: cluster.outcome("db"))
    run("db")
    until("a new Postgres", lambda: {it.attempt for it in cluster.tasks("db")} - before)
    until("the note again", lambda: notes() == b"first\n")
    passed("a new Postgres has the note, and the API has found it")


def main() -> None:
    with contextlib.closing(Lab(Path(os.environ["LAB"]))) as lab:
        vault = Vault(lab)
        volumes = {name: lab.shared_folder(name) for name in ["data", "backups"]}
        setup = Setup(lab, volumes | {"postgres": CACHE / "postgres"}, vault, False)
        engine = Nomad(setup) if sys.argv[1] == "nomad" else Orch(setup)
        with contextlib.closing(engine) as cluster:
            vault.put("db", {"password": PASSWORD})
            try:
                use(cluster, lab, volumes["backups"])
            except TimeoutError as error:
                sys.exit(
                    "\n".join(
                        [str(error), *(f"{it}: {cluster.why(it)}" for it in JOBS)]
                    )
                )


main()
