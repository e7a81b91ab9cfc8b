"""Starts one run in a process of its own, and leaves no process of it behind."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .plan import Figures, Run

CGROUPS = Path("/sys/fs/cgroup")
CLEAN_UP_SECONDS = 40
# Their files stay until all runs are over. For a minute after thousands are deleted, ext4
# without a journal is slow to make new ones, which would count against the next run.
MAKES_MANY_FILES = ("w2",)


class Failure(Exception):
    """A run gave no figures."""


@dataclass(frozen=True)
class Runner:
    build: Path
    cache: Path
    # The caller removes it with all that is left in it.
    folder: Path
    timeout: float

    def measure(self, run: Run) -> Figures:
        if run.subject not in ("rocksdb", "jetstream", "bare"):
            return self._confined(run)
        command = [str(self.build / "bench"), run.workload, f"--on={run.subject}"]
        flags = [f"--{k.replace('_', '-')}={v}" for k, v in run.sizes.items()]
        if run.workload in MAKES_MANY_FILES:
            flags.append("--keep")
        return self._figures([*command, f"--folder={self.folder}", *flags], None)

    def _confined(self, run: Run) -> Figures:
        """A peer sees loopback alone, none of the user's variables, and its own PIDs."""
        if os.geteuid() != 0:
            raise Failure("confining a peer takes root")
        if not (self.cache / run.subject).is_dir():
            raise Failure(f"{run.subject} is not installed")
        with contextlib.ExitStack() as stack:
            work = tempfile.mkdtemp(prefix="peer-", dir=self.folder)
            if run.workload not in MAKES_MANY_FILES:
                stack.callback(shutil.rmtree, work)
            if run.subject == "nomad" and run.workload in ("w1", "w2", "w4"):
                stack.enter_context(_nomad_client_cgroups())
            modules = [Path(__file__).parents[1], self.cache / "hyperqueue"]
            variables = {
                "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
                "HOME": work,
                "LC_ALL": "C",
                "PYTHONPATH": ":".join(map(str, modules)),
                "ORCH_CACHE": str(self.cache),
                "ORCH_BENCH_BUILD": str(self.build),
            }
            unshare = [
                "unshare",
                "--net",
                "--uts",
                "--pid",
                "--mount-proc",
                "--kill-child",
            ]
            peer = [sys.executable, "-B", "-m", "bench.peers", run.subject]
            arguments = [run.workload, json.dumps(run.sizes)]
            return self._figures([*unshare, *peer, *arguments], variables)

    def _figures(self, command: list[str], variables: dict[str, str] | None) -> Figures:
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
            child = subprocess.Popen(
                command, env=variables, stdin=subprocess.DEVNULL, stdout=out, stderr=log
            )
            try:
                child.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise Failure(f"unfinished after {self.timeout:g} s") from None
            finally:
                # `bench` cleans up on SIGTERM. A namespace ends with its `unshare`.
                if variables is None:
                    child.terminate()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(CLEAN_UP_SECONDS)
                child.kill()
                child.wait()
            out.seek(0)
            log.seek(0)
            if child.returncode != 0:
                said = log.read().decode(errors="replace").strip()
                print(said[-6000:], file=sys.stderr)
                last_line = said.rpartition("\n")[2].strip()
                raise Failure(f"exit code {child.returncode}: {last_line:.200}")
            figures: Figures = json.load(out)
            return figures


@contextlib.contextmanager
def _nomad_client_cgroups() -> Iterator[None]:
    """Their names are fixed, and a client removes what it finds in them."""

    def tops() -> list[Path]:
        return [*CGROUPS.glob("*/nomad"), *CGROUPS.glob("nomad.slice")]

    if taken := tops():
        raise Failure(f"{taken[0]} exists, so another Nomad client may be running")
    try:
        yield
    finally:
        deadline = time.monotonic() + CLEAN_UP_SECONDS
        while tops() and time.monotonic() < deadline:
            for top in tops():
                for cgroup, _, _ in os.walk(top, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(cgroup)
            time.sleep(0.05)
