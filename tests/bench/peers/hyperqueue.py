"""HyperQueue: the server and worker of its Python wheel, which keep no journal."""

import importlib
import os
import time

from ..plan import Figures
from .tools import launch_latency


class _Unfinished(Exception):
    """Gets out of the client's own wait, which looks only once a second."""


class _Cluster:
    def __init__(self, slots: int) -> None:
        local = importlib.import_module("hyperqueue.cluster")
        self._new_job = importlib.import_module("hyperqueue").Job
        self._threads = local.LocalCluster(os.getcwd(), local.WorkerConfig(cores=slots))
        self._client = self._threads.client()

    def complete(self, command: list[str], tasks: int = 1) -> float:
        """Return the time of the submit. Each task has files for its output."""
        job = self._new_job()
        for _ in range(tasks):
            job.program(command)
        submitted = time.time()
        number = self._client.submit(job).id

        def look(progress: dict[int, dict[str, int]]) -> None:
            if not progress[number]["completed"]:
                raise _Unfinished

        while True:
            try:
                if self._client.connection.wait_for_jobs([number], look):
                    raise RuntimeError("a task failed")
                return submitted
            except _Unfinished:
                time.sleep(0.005)


def w1(samples: int) -> Figures:
    cluster = _Cluster(slots=2)
    return launch_latency(samples, lambda _, command: cluster.complete(command))


def w2(tasks: int, slots: int) -> Figures:
    cluster = _Cluster(slots)
    cluster.complete(["/bin/true"])
    time.sleep(1)
    submitted = cluster.complete(["/bin/true"], tasks)
    return {"per_s": tasks / (time.time() - submitted)}
