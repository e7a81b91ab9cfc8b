"""Compares `orch simulate` with EASY backfilling on a trace in the Standard Workload Format.

The scheduler here shares nothing with orch, not even the reader. It prints both mean waits,
and exits with 1 if orch's is the longer.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Job:
    submit: float
    run: float
    cores: int
    estimate: float


@dataclass(frozen=True)
class Running:
    end: float
    expected_end: float
    cores: int


def job_of(line: str) -> Job | None:
    """None for a comment, a part of a job, or a job that did not run."""
    fields = [float(field) for field in line.partition(";")[0].split()]
    if not fields or fields[10] in (2, 3, 4):
        return None
    run, cores = fields[3], int(fields[4] if fields[4] > 0 else fields[7])
    if run < 0 or cores <= 0:
        return None
    return Job(fields[1], run, cores, max(run, fields[8]))


def shadow_of(head: Job, free: int, running: list[Running]) -> tuple[float, int]:
    """By when the head can start, and how many cores it then leaves over."""
    shadow = 0.0
    for other in sorted(running, key=lambda it: it.expected_end):
        if free >= head.cores and other.expected_end > shadow:
            break
        free, shadow = free + other.cores, other.expected_end
    return shadow, free - head.cores


def easy_mean_wait(jobs: list[Job], cores: int) -> float:
    """Jobs start in order. A later one goes first only if that cannot delay the head."""
    coming = sorted(jobs, key=lambda job: job.submit)[::-1]
    waiting: list[Job] = []
    running: list[Running] = []
    waited = 0.0
    while coming or waiting:
        next_end = min((it.end for it in running), default=math.inf)
        now = min(next_end, coming[-1].submit if coming else math.inf)
        running = [it for it in running if it.end > now]
        while coming and coming[-1].submit <= now:
            waiting.append(coming.pop())
        free = cores - sum(it.cores for it in running)
        left: list[Job] = []
        shadow, extra = math.inf, 0
        for job in waiting:
            is_in_time = now + job.estimate <= shadow
            if job.cores <= free and (is_in_time or job.cores <= extra):
                running.append(Running(now + job.run, now + job.estimate, job.cores))
                free -= job.cores
                extra -= 0 if is_in_time else job.cores
                waited += now - job.submit
            else:
                if not left:
                    shadow, extra = shadow_of(job, free, running)
                left.append(job)
        waiting = left
    return waited / len(jobs)


def orch_mean_wait(orch: str, lines: list[str], hosts: int, cores: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trace, sizes = Path(folder, "trace.swf"), Path(folder, "hosts.csv")
        trace.write_text("\n".join(lines))
        sizes.write_text(f"count,cpu\n{hosts},{cores}\n")
        command = [orch, "simulate", f"--trace={trace}", f"--hosts={sizes}", "--json"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    simulated = json.loads(printed)["simulated"]
    if simulated["tasks"] != len(lines):
        sys.exit(f"orch started {simulated['tasks']} of {len(lines)} jobs")
    return float(simulated["wait_mean_s"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--hosts", type=int, required=True)
    parser.add_argument("--cores", type=int, default=1, help="of each host")
    parser.add_argument("--jobs", type=int, help="take only the first so many")
    parser.add_argument("--orch", default="orch", help="the program to run")
    options = parser.parse_args()
    cores = options.hosts * options.cores
    lines = options.trace.read_text(encoding="latin-1").splitlines()
    fitting = [(it, job) for it in lines if (job := job_of(it)) and job.cores <= cores]
    fitting = fitting[: options.jobs]
    easy = easy_mean_wait([job for _, job in fitting], cores)
    lines = [line for line, _ in fitting]
    orch = orch_mean_wait(options.orch, lines, options.hosts, options.cores)
    print(json.dumps({"jobs": len(lines), "easy_wait_s": easy, "orch_wait_s": orch}))
    return int(orch > easy + 0.001)


if __name__ == "__main__":
    sys.exit(main())
