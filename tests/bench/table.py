"""The targets, and how the figures of the runs compare with them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from .plan import PEERS, Figures

NAMES = {
    "nomad": "Nomad",
    "hyperqueue": "HyperQueue",
    "kubernetes": "Kubernetes",
    "bare": "bare",
}
RELATIONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le}
# What "flat" allows for, since two runs of one size differ too.
FLAT = 1.25
# The bare loop's best: small events in records of 256, on 2 cores. It is not run here.
REFERENCE_EVENTS_PER_S = 3_400_000


@dataclass(frozen=True)
class Line:
    workload: str
    orch: float
    beside: dict[str, float]
    target: str = ""
    ratio: float | None = None
    met: bool | None = None


def _judged(
    workload: str,
    orch: float,
    beside: dict[str, float],
    base: str,
    relation: str,
    bound: float,
) -> Line:
    """The ratio is orch's figure over that of `base`, which may be missing."""
    target = f"{relation} {bound:.3g} × {base}"
    if beside.get(base, 0) <= 0:
        return Line(workload, orch, beside, target)
    ratio = orch / beside[base]
    return Line(
        workload, orch, beside, target, ratio, RELATIONS[relation](ratio, bound)
    )


def _capped(workload: str, orch: float, beside: dict[str, float], most: float) -> Line:
    return Line(workload, orch, beside, f"≤ {most:g}", None, orch <= most)


def lines(results: dict[str, Figures]) -> list[Line]:
    """Those for which orch has a figure."""
    parts = (_against_peers, _replay, _scale, _history, _views)
    return [line for part in parts for line in part(results)]


def _against_peers(results: dict[str, Figures]) -> Iterator[Line]:
    # The workload, its run and figure, the peer to beat, and the bound on each log.
    targets = (
        ("W1 submit to start, p50 ms", "w1", "p50_ms", "Nomad", "≤", 1 / 20, 1 / 3),
        ("W1 submit to start, p50 ms", "w1", "p50_ms", "HyperQueue", "≤", 1, None),
        ("W2 tasks/s, few slots", "w2-few", "per_s", "HyperQueue", ">", 1, None),
        ("W2 tasks/s, many slots", "w2-many", "per_s", "HyperQueue", ">", 1, None),
        ("W3 placements/s, binpack", "w3-binpack", "per_s", "", "≥", 50, 3),
        ("W3 placements/s, spread", "w3-spread", "per_s", "", "≥", 50, 3),
        ("W4 idle, MiB", "w4", "idle_mib", "Nomad", "≤", 1 / 3, None),
        ("W4 MiB a task", "w4", "task_mib", None, "≤", 1, None),
        ("W4 cold start, ms", "w4", "cold_start_ms", "Nomad", "≤", 1 / 5, None),
        ("W5 durable submits/s", "w5", "per_s", "Nomad", "≥", 5, 3),
    )
    for log in ("rocksdb", "jetstream"):
        for what, case, figure, base, relation, on_rocksdb, on_jetstream in targets:
            bound = on_rocksdb if log == "rocksdb" else on_jetstream
            if bound is None or f"{case} {log}" not in results:
                continue
            orch = results[f"{case} {log}"][figure]
            beside = {
                NAMES[peer]: results[f"{case} {peer}"][figure]
                for peer in (PEERS if log == "rocksdb" else ["nomad"])
                if f"{case} {peer}" in results
            }
            title = what if log == "rocksdb" else f"JetStream: {what}"
            if base is None:
                yield _capped(title, orch, beside, bound)
            else:
                best = max(beside, key=beside.__getitem__, default="the better peer")
                yield _judged(title, orch, beside, base or best, relation, bound)


def _replay(results: dict[str, Figures]) -> Iterator[Line]:
    if run := results.get("replay rocksdb"):
        bases = {"bare": run["bare_per_s"], "reference": REFERENCE_EVENTS_PER_S}
        for base, rate in bases.items():
            yield _judged(
                "Replay, events/s", run["per_s"], {base: rate}, base, "≥", 0.2
            )


def _scale(results: dict[str, Figures]) -> Iterator[Line]:
    if full := results.get("scale-full rocksdb"):
        tenth = results.get("scale-tenth rocksdb")
        time, memory = (
            {"a tenth": tenth[figure]} if tenth else {}
            for figure in ("each_us", "instance_kib")
        )
        yield _judged("Scale: µs a placement", full["each_us"], time, "a tenth", "≤", 3)
        yield _capped("Scale: server KiB an instance", full["instance_kib"], memory, 2)


def _history(results: dict[str, Figures]) -> Iterator[Line]:
    if not (run := results.get("history rocksdb")):
        return
    for what, figure, is_judged in (
        ("restart, ms", "restart_ms", True),
        ("server memory, MiB", "memory_mib", True),
        ("disk, all kept, MiB", "disk_mib", False),
        ("disk with `--retain-size`, MiB", "retained_disk_mib", False),
        ("archives with `--retain-size`, MiB", "retained_archives_mib", False),
    ):
        row = (
            f"Long log: {what}",
            run[f"long_{figure}"],
            {"a tenth": run[f"short_{figure}"]},
        )
        yield _judged(*row, "a tenth", "≤", FLAT) if is_judged else Line(*row)


def _views(results: dict[str, Figures]) -> Iterator[Line]:
    if not (run := results.get("views rocksdb")):
        return
    for what, figure in (
        ("`why` of a waiting job", "why"),
        ("`why` of a placed job", "why_placed"),
        ("`queue list`", "queue_list"),
        ("`/metrics`", "metrics"),
        ("the page's first view", "first_view"),
    ):
        median, slowest = run[f"{figure}_p50_ms"], run[f"{figure}_most_ms"]
        yield _capped(f"Many jobs: {what}, slowest ms", slowest, {"p50": median}, 100)
