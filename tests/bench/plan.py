"""What is run: the sizes, and each workload on each subject."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

Figures = dict[str, float]

ROWS = (
    "w1",
    "w2",
    "w3",
    "w4",
    "w5",
    "replay",
    "jetstream",
    "scale",
    "history",
    "views",
)
EXTRA_ROWS = ("placement",)
PEERS = ("bare", "nomad", "hyperqueue", "kubernetes")

SIZES = {
    "samples": 30,
    "tasks": 1000,
    "few_slots": 2,
    "many_slots": 200,
    "nomad_tasks": 1000,
    "hosts": 1000,
    "jobs": 100,
    "peer_binpack_jobs": 100,
    "peer_spread_jobs": 100,
    "count": 100,
    "clients": 16,
    "sleepers": 100,
    "settle": 10,
    "submits": 2000,
    "replay_events": 1_000_000,
    "scale_hosts": 10_000,
    "history_events": 10_000_000,
    "retain_mib": 32,
    "viewed_jobs": 50_000,
}
# The same work in the same cluster, and less of it for the peers that take minutes.
QUICK = {"nomad_tasks": 200, "peer_binpack_jobs": 40, "peer_spread_jobs": 20}
# Only shows that everything runs.
TINY = {
    "samples": 2,
    "tasks": 10,
    "many_slots": 5,
    "nomad_tasks": 5,
    "hosts": 20,
    "jobs": 3,
    "peer_binpack_jobs": 3,
    "peer_spread_jobs": 3,
    "count": 10,
    "sleepers": 3,
    "settle": 1,
    "submits": 64,
    "replay_events": 5000,
    "scale_hosts": 50,
    "history_events": 20_000,
    "retain_mib": 1,
    "viewed_jobs": 50,
}


@dataclass(frozen=True)
class Run:
    """One workload on one subject: orch on a log, or a peer."""

    case: str
    subject: str
    workload: str
    sizes: dict[str, int | str]

    @property
    def key(self) -> str:
        return f"{self.case} {self.subject}"


def runs(rows: list[str], peers: list[str], size: dict[str, int]) -> list[Run]:
    """Each run that the rows need, once, with both sides of a ratio side by side."""
    chosen: dict[str, Run] = {}
    for row in rows:
        for run in _runs_of(row, size):
            if run.subject not in PEERS or run.subject in peers:
                chosen.setdefault(run.key, run)
    return sorted(chosen.values(), key=lambda run: (run.case[0] != "w", run.case))


def in_turns(
    runs: list[Run], repeats: int, peer_repeats: int | None
) -> Iterator[tuple[Run, int]]:
    """A case's subjects take turns, so that a slow spell of the machine hits them all."""
    slow_repeats = peer_repeats or repeats
    for _, group in groupby(runs, key=lambda run: run.case):
        subjects = list(group)
        for repeat in range(max(repeats, slow_repeats)):
            for run in subjects:
                is_slow = run.subject in ("nomad", "kubernetes")
                if repeat < (slow_repeats if is_slow else repeats):
                    yield run, repeat


def _runs_of(row: str, size: dict[str, int]) -> Iterator[Run]:
    def on(
        subjects: str, case: str, workload: str = "", **sizes: int | str
    ) -> Iterator[Run]:
        for subject in subjects.split():
            yield Run(case, subject, workload or case.split("-")[0], sizes)

    match row:
        case "w1":
            yield from on("rocksdb bare hyperqueue nomad", row, samples=size["samples"])
        case "w2":
            for case in ("few", "many"):
                tasks, slots = size["tasks"], size[f"{case}_slots"]
                subjects = "rocksdb bare hyperqueue"
                yield from on(subjects, f"w2-{case}", tasks=tasks, slots=slots)
            yield from on("nomad", "w2-many", tasks=size["nomad_tasks"], slots=slots)
        case "w3":
            for policy in ("binpack", "spread"):
                shape = {name: size[name] for name in ("hosts", "count", "clients")}
                for subjects, jobs in (
                    ("rocksdb", size["jobs"]),
                    ("nomad kubernetes", size[f"peer_{policy}_jobs"]),
                ):
                    case = f"w3-{policy}"
                    yield from on(
                        subjects, case, "", jobs=jobs, placement=policy, **shape
                    )
        case "w4":
            tasks, settle = size["sleepers"], size["settle"]
            yield from on("rocksdb nomad", row, tasks=tasks, settle=settle)
        case "w5":
            submits, clients = size["submits"], size["clients"]
            yield from on("rocksdb bare nomad", row, submits=submits, clients=clients)
        case "jetstream":
            for run in (run for it in ("w1", "w3", "w5") for run in _runs_of(it, size)):
                if run.subject == "rocksdb":
                    yield Run(run.case, "jetstream", run.workload, run.sizes)
                elif run.subject == "nomad":
                    yield run
        case "replay":
            yield from on("rocksdb", row, events=size["replay_events"])
        case "scale":
            # A job of 100 instances for each host, so both clusters are equally full.
            large = size["scale_hosts"]
            for case, hosts in (("tenth", max(1, large // 10)), ("full", large)):
                shape = {"hosts": hosts, "jobs": hosts, "count": 100, "per_core": 4}
                yield from on("rocksdb", f"scale-{case}", "w3", **shape)
        case "history":
            events, retain = size["history_events"], size["retain_mib"]
            yield from on("rocksdb", row, events=events, retain_mib=retain)
        case "views":
            yield from on("rocksdb", row, jobs=size["viewed_jobs"])
        case "placement":
            yield from on("rocksdb", row)
