"""Cases that are lists of probes, of which one job asks as many as it can."""

import itertools
import re

from .cluster import Cluster
from .lab import HERE, Lab, Refused, until
from .nomad import Nomad
from .table import Answers, Case

# Of a probe whose job is refused or whose task fails, whichever comes first.
FAILS = "(fails)"
_numbers = itertools.count()


class Probing:
    def __init__(
        self, case: Case, cluster: Cluster, lab: Lab, variables: Answers
    ) -> None:
        self._case, self._cluster, self._lab = case, cluster, lab
        self._variables = variables
        # Why each one failed.
        self.reasons: Answers = {}

    def answers(self) -> Answers:
        """A probe that is marked with `!` is expected to fail, and so is asked alone."""
        probes, size = self._case.read_probes(), self._case.pack
        known = [it for it, answer in self._case.differs.items() if answer == FAILS]
        alone = [it for it in probes if it.startswith("! ") or it in known]
        others = [it for it in probes if it not in alone]
        packs = [others[at : at + size] for at in range(0, len(others), size)]
        packs += [[it] for it in alone]
        found = {key: it for pack in packs for key, it in self._ask(pack).items()}
        return {probe: found[probe] for probe in probes}

    def _ask(self, probes: list[str]) -> Answers:
        try:
            return dict(zip(probes, self._run(probes), strict=True))
        except Refused as error:
            if len(probes) == 1:
                self.reasons[probes[0]] = str(error)
                return {probes[0]: FAILS}
            half = len(probes) // 2
            return self._ask(probes[:half]) | self._ask(probes[half:])

    def _run(self, probes: list[str]) -> list[str]:
        case, cluster = self._case, self._cluster
        job = f"{case.name}-{next(_numbers)}"
        texts = [it.removeprefix("! ") for it in probes]
        if case.newline:
            texts = [it.replace(case.newline, "\n") for it in texts]
        parts = [
            case.each.replace("@N@", f"{number:03}").replace("@PROBE@", text)
            for number, text in enumerate(texts)
        ]
        frame = (HERE / "jobs" / f"{case.frame}.frame").read_text()
        text = frame.replace("@JOB@", job).replace("@PROBES@", "\n".join(parts))
        file = self._lab.write(f"{job}.nomad", text)
        if case.ask == "launch":
            assert isinstance(cluster, Nomad)
            return [cluster.next_launch(file, job)]
        if case.ask == "hosts":
            hosts = cluster.place(file, job)
            own = (
                [h for g in hosts if g.endswith(f"{n:03}") for h in hosts[g]]
                for n in range(len(probes))
            )
            return [" ".join(sorted(it)) for it in own]
        cluster.run(file, self._variables)
        if until(f"the end of {job}", lambda: cluster.outcome(job)) == "failed":
            raise Refused(cluster.why(job))

        def whole_output() -> str | None:
            output = "".join(cluster.outputs(job).values())
            return output if output.endswith("@end\n") else None

        output = until(f"the output of {job}", whole_output)
        found = dict(re.findall(r"@(\d{3})<(.*?)>@", output, re.DOTALL))
        return [found.get(f"{number:03}", "(nothing)") for number in range(len(probes))]
