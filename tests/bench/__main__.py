"""Measure orch beside its peers, and print the ratios and whether each target is met."""

import argparse
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import plan, report
from .report import Outcome
from .runner import Failure, Runner

EXAMPLES = """examples:
  ops/bench --repeats 3 --write-docs          Everything, into the performance page
  ops/bench --quick --save run.json           Shorter runs for the slow peers
  ops/bench --rows w3 --peers none --size hosts=5000
  ops/bench --rows w5 --earlier run.json      Measure W5 again, and keep the rest

sizes and their defaults:
"""


def _among(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if unknown := set(chosen) - set(choices):
            problem = f"there is no {min(unknown)!r}; there are {', '.join(choices)}"
            raise argparse.ArgumentTypeError(problem)
        return chosen

    return names


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    _among(list(plan.SIZES))(name)
    return name, _positive(value)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ops/bench",
        description=__doc__,
        epilog=EXAMPLES + "".join(f"  {k}={v}\n" for k, v in plan.SIZES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    rows = _among(plan.ROWS + plan.EXTRA_ROWS)
    shown = "default: %(default)s"
    add(
        "--rows",
        type=rows,
        default=",".join(plan.ROWS),
        help=f"also placement; {shown}",
    )
    add(
        "--peers",
        type=_among(plan.PEERS),
        default=",".join(plan.PEERS),
        help=f"or none; {shown}",
    )
    add("--quick", action="store_true", help="give the slow peers fewer tasks and jobs")
    add("--tiny", action="store_true", help="only see that it all runs")
    add(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="see below",
    )
    add(
        "--repeats",
        type=_positive,
        default=1,
        help=f"of each run, for a median; {shown}",
    )
    add(
        "--peer-repeats",
        type=_positive,
        help="of Nomad and Kubernetes, if it is to differ",
    )
    add("--timeout", type=_positive, default=400, help=f"seconds for one run; {shown}")
    add(
        "--folder",
        type=Path,
        default="/var/tmp",
        help=f"for data, on a real disk; {shown}",
    )
    add("--json", action="store_true", help="print JSON instead of Markdown")
    add("--save", type=Path, metavar="FILE", help="write the JSON here after each run")
    add(
        "--earlier",
        type=Path,
        metavar="FILE",
        help="take what is not run now from saved JSON",
    )
    add(
        "--write-docs",
        action="store_true",
        help="put the table in docs/reference/performance.md",
    )
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    if options.write_docs and options.tiny:
        parser.error(
            "the figures of --tiny mean nothing, so they do not go into the docs"
        )
    return options


def _saved(file: Path, machine: str) -> dict[str, Outcome]:
    try:
        saved = json.loads(file.read_text())
        if saved["machine"] != machine:
            raise SystemExit(f"{file} is from another machine: {saved['machine']}")
        return {key: Outcome(**outcome) for key, outcome in saved["runs"].items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"cannot read earlier results from {file}: {error}") from None


def _measure(runner: Runner, run: plan.Run, outcome: Outcome) -> None:
    # What the last run left to be written would slow this one's syncs.
    os.sync()
    start = time.monotonic()
    try:
        outcome.repeats.append(runner.measure(run))
    except Failure as failure:
        outcome.failure = str(failure)
    said = outcome.failure or {k: round(v, 2) for k, v in outcome.repeats[-1].items()}
    print(f"{run.key}, {time.monotonic() - start:.0f} s: {said}", file=sys.stderr)


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parent = options.folder.resolve()
    with tempfile.TemporaryDirectory(prefix="orch-bench-", dir=parent) as folder:
        return _run_all(options, Path(folder))


def _run_all(options: argparse.Namespace, folder: Path) -> int:
    build = Path(os.environ["ORCH_BENCH_BUILD"]).resolve()
    if not (build / "bench").is_file():
        raise SystemExit(f"{build} has no `bench` program")
    runner = Runner(build, Path(os.environ["ORCH_CACHE"]), folder, options.timeout)
    sizes = plan.SIZES | (plan.QUICK if options.quick else {})
    sizes |= (plan.TINY if options.tiny else {}) | dict(options.size)
    machine = report.describe_machine(folder)
    outcomes = _saved(options.earlier, machine) if options.earlier else {}
    began = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
    command = shlex.join(["ops/bench", *sys.argv[1:]])
    commit = report.printed_by("git", "describe", "--always", "--dirty")
    build_name = f"a {build.name} build at {commit}"
    runs = plan.runs(options.rows, options.peers, sizes)
    for run, repeat in plan.in_turns(runs, options.repeats, options.peer_repeats):
        if repeat == 0:
            outcomes[run.key] = Outcome(run.sizes, began, command, build_name)
        if not outcomes[run.key].failure:
            _measure(runner, run, outcomes[run.key])
        if options.save:
            options.save.write_text(
                json.dumps(report.as_json(machine, outcomes), indent=1)
            )
    markdown = report.as_markdown(machine, outcomes)
    print(json.dumps(report.as_json(machine, outcomes)) if options.json else markdown)
    if options.write_docs:
        report.write_page(machine, outcomes)
    return int(any(outcome.failure for outcome in outcomes.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
