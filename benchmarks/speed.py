"""Times teletensor beside NumPy, bare grpcio and the peers that are installed. Linux only.

Systems take turns, every result is checked against NumPy's, and the output is Markdown.

  roundtrip  an op on 16 floats, and the fetch of its result
  chain      dependent ops on 16 floats, fetched once at the end
  train      SGD steps on a 256-128-10 network with a batch of 64, op by op
  call       the same step as one function that the server holds
  formula    18 elementwise ops and a sum on three arrays of 8 million doubles, op by op
  compiled   the same formula as one function
  upload, download   256 MiB
  write      x[i] = v in an array of 1 GiB, and in one of 40 kB
  memory     peak memory in `formula`
  startup    the import, and the time from starting Python to a first embedded result
  heat, kmeans, options, sklearn   whole programs, at two sizes
"""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import harness  # first, since it limits BLAS's threads

# isort: split
from race import startup, tables
from race.contest import Contest, Rules
from race.entrant import SYSTEMS
from race.figures import DELAY_MS, Figures
from race.peers import PEERS
from race.programs import PROGRAMS
from race.systems import Teletensor

RACES = {**{name: (name,) for name in tables.TITLES}, "write": ("write-large", "write-small")}
CHOICES = [*RACES, "memory", "startup", *PROGRAMS]
VERSIONS_OF = (
    *("numpy", "grpcio", "scikit-learn"),
    *("tensorflow", "tensorflow-cpu", "torch", "dask", "rpyc"),
)
STARTED = time.monotonic()


def some_of(choices: Iterable[object]) -> Callable[[str], list]:
    by_name = {str(choice): choice for choice in choices}

    def parse(text: str) -> list:
        if unknown := set(text.split(",")) - set(by_name):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not in {','.join(by_name)}")
        return [choice for name, choice in by_name.items() if name in text.split(",")]

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    for flag, choices in ("systems", SYSTEMS), ("workloads", CHOICES), ("delays", (0, DELAY_MS)):
        names = ",".join(map(str, choices))
        listed = names.replace(",", ", ")
        add(f"--{flag}", type=some_of(choices), default=names, help=f"comma-separated: {listed}")
    add("--rounds", type=int, help="5, or 1 with --quick")
    add("--quick", action="store_true", help="a tenth of the sizes and turns: for a check only")
    add("--server-flags", default="", help="for our TCP server: --server-flags='--backend jax'")
    add(
        "--time-limit", type=float, default=120, help="seconds for a turn, or the system is stopped"
    )
    add("--chart", type=Path, help="writes an SVG, such as docs/performance.svg")
    add("--save", type=Path, help="writes every round's readings as JSON")
    add("--load", type=Path, help="shows saved readings, and measures nothing")
    args = parser.parse_args()
    if args.rounds is None:
        args.rounds = 1 if args.quick else 5
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install '.[bench]'")
    for path in filter(None, (args.chart, args.save)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return args


def version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def describe_run(args: argparse.Namespace) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{name} {v}" for name in VERSIONS_OF if (v := version(name))]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}; "
        f"Python {platform.python_version()}, {', '.join(versions)}. Rounds: {args.rounds}."
        + (f" Server flags: `{args.server_flags}`." if args.server_flags else "")
        + (" A quick run, at a tenth of the sizes named." if args.quick else "")
    )


def progress(what: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {what}", file=sys.stderr, flush=True)


def field(args: argparse.Namespace, workloads: set[str], notes: list[str]) -> list[tuple[str, int]]:
    """The systems and delays that can run some of these."""
    entrants = []
    for name in args.systems:
        kind = SYSTEMS[name]
        if not workloads.intersection(kind.workloads):
            continue
        if not all(map(importlib.util.find_spec, kind.packages)):
            notes.append(f"{kind.title} was skipped: it is not installed.")
        elif kind is Teletensor or (kind.serve and not kind.no_relay):
            entrants += [(name, delay) for delay in args.delays]
        elif 0 in args.delays or name == "numpy":
            entrants.append((name, 0))
            if name == "torch" and DELAY_MS in args.delays:
                notes.append(f"{kind.title} has no figures at {DELAY_MS} ms: {kind.no_relay}.")
    return entrants


def run_races(args: argparse.Namespace, contest: Contest) -> None:
    races = [RACES[name] for name in args.workloads if name in RACES]
    wanted = field(args, {name for race in races for name in race}, contest.figures.notes)
    with contest.entrants(wanted) as processes:
        for race in races:
            progress(", ".join(race))
            contest.race(
                [
                    (process, name)
                    for process in processes
                    for name in race
                    if name in SYSTEMS[process.system].workloads
                    and (name in tables.TITLES or not process.delay)
                ]
            )


def run_alone(args: argparse.Namespace, contest: Contest, workload: str, size: int) -> None:
    """In new processes, since memory that an earlier workload left behind would hide a peak."""
    progress(f"{workload}, size {size}")
    wanted = [(name, 0) for name in ("teletensor", "numpy") if name in args.systems]
    if workload in PROGRAMS and size == 1 and DELAY_MS in args.delays:
        wanted.append(("teletensor", DELAY_MS))
    with contest.entrants(wanted) as processes:
        contest.race([(process, workload) for process in processes], size)


def has_scikit_learn() -> bool:
    return [int(x) for x in re.findall(r"\d+", version("scikit-learn") or "0")[:2]] >= [1, 9]


def measure(args: argparse.Namespace, figures: Figures) -> set[str]:
    """Gives the systems that failed."""
    for name in ("TELETENSOR_ADDRESS", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    os.environ.update(SCIPY_ARRAY_API="1", no_grpc_proxy=f"{harness.HOST},localhost")
    scale = 0.1 if args.quick else 1
    rules = Rules(args.rounds, scale, args.time_limit, shlex.split(args.server_flags))
    contest = Contest(rules, figures)
    run_races(args, contest)
    if "startup" in args.workloads and "embedded" in args.systems:
        progress("startup")
        startup.measure(figures, 2 * args.rounds - 1, args.time_limit)
    for name in args.workloads if "teletensor" in args.systems else ():
        if name == "memory":
            run_alone(args, contest, "formula", 1)
        elif name == "sklearn" and not has_scikit_learn():
            figures.notes.append("The pipeline was skipped: it needs scikit-learn 1.9.")
        elif name in PROGRAMS:
            run_alone(args, contest, name, 1)
            run_alone(args, contest, name, 10)
    progress("done")
    return contest.failed


def main() -> None:
    args, failed = parse_arguments(), set()
    if args.load:
        figures = Figures.load(args.load)
    else:
        figures = Figures(describe_run(args), is_quick=args.quick)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    try:
        if not args.load:
            failed = measure(args, figures)
    finally:  # an interrupted run shows what it has
        if args.save:
            figures.save(args.save)
        print(tables.page(figures))
    if args.chart:
        from race import chart

        chart.draw(figures, args.chart)
    if ours := failed - set(PEERS):
        sys.exit(f"failed: {', '.join(sorted(ours))}")


if __name__ == "__main__":
    main()
