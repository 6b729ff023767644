"""Times the programs of a copy of spcl/npbench: with NumPy, with teletensor.numpy, and with Numba.

Each program runs in a process of its own, with one BLAS thread. A speed is NumPy's best time over
the other's, in up to three turns each. Inputs are in place before the clock starts, and results are
computed, but not fetched, before it stops.
"""

import argparse
import copy
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

TURNS = 3
ENOUGH_SECONDS = 8  # after these, a program gets no further turn
FLOOR = 0.01  # what a slower, wrong or failed program counts as in the mean
NUMBA_VARIANTS = ("numba_np", "numba_n")  # the first that exists: with threads, or without


class Program:
    def __init__(self, suite: Path, name: str, preset: str) -> None:
        package = sys.modules["npbench"] = types.ModuleType("npbench")  # its own loads a database
        package.__path__ = [str(suite / "npbench")]
        about = json.loads((suite / f"bench_info/{name}.json").read_bytes())["benchmark"]
        folder = about["relative_path"].replace("/", ".")
        self._stem = f"npbench.benchmarks.{folder}.{about['module_name']}"
        self._function = about["func_name"]
        values = dict(about["parameters"][preset])
        if setup := about.get("init"):
            make = getattr(importlib.import_module(self._stem), setup["func_name"])
            made, names = make(*[values[x] for x in setup["input_args"]]), setup["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=False))
        self._arguments = [values[x] for x in about["input_args"]]

    def module(self, variant: str) -> types.ModuleType:
        return importlib.import_module(f"{self._stem}_{variant}")

    def run(
        self, variant: str, put: Callable[[Any], Any] = np.copy, wait: Callable[[], Any] = int
    ) -> tuple[float, list[Any]]:
        """The seconds, and all the arrays that it returned or could have changed."""
        function = getattr(self.module(variant), self._function)
        given = [put(x) if isinstance(x, np.ndarray) else copy.copy(x) for x in self._arguments]
        wait()
        start = time.perf_counter()
        result = function(*given)
        wait()
        seconds = time.perf_counter() - start
        results = list(result) if isinstance(result, tuple | list) else [result]
        return seconds, [x for x in results + given if hasattr(x, "dtype")]


def on_teletensor(program: Program) -> dict[str, Any]:
    import teletensor as tt
    import teletensor.numpy

    ctx, module = tt.connect(), program.module("numpy")
    local: list[float] = []
    remote: list[float] = []
    trips: list[int] = []

    def wait() -> None:
        ctx.sync()
        trips.append(ctx.stats().round_trips)

    while len(remote) < TURNS and sum(remote) < ENOUGH_SECONDS:
        vars(module)["np"] = np
        seconds, expected = program.run("numpy")
        local.append(seconds)
        vars(module)["np"] = teletensor.numpy
        seconds, results = program.run("numpy", tt.asarray, wait)
        remote.append(seconds)
    is_same = all(
        x.dtype == y.dtype and np.array_equal(np.asarray(x), y, equal_nan=True)
        for x, y in zip(results, expected, strict=True)
    )
    if not is_same:
        return {"problem": "its results are not NumPy's"}
    return {
        "seconds": min(local),
        "speed": min(local) / min(remote),
        "waits": trips[-1] - trips[-2],
    }


def on_numba(program: Program) -> dict[str, Any]:
    """NPBench's own rewriting of the program, without its first run, which compiles it."""
    for variant in NUMBA_VARIANTS:
        try:
            program.run(variant)
        except ModuleNotFoundError:
            continue
        local: list[float] = []
        compiled: list[float] = []
        while len(local) < TURNS and sum(local) < ENOUGH_SECONDS:
            local.append(program.run("numpy")[0])
            compiled.append(program.run(variant)[0])
        return {"speed": min(local) / min(compiled)}
    return {"problem": "it has no version for Numba"}


def measure(python: str, system: str, name: str, args: argparse.Namespace) -> dict[str, Any]:
    command = [python, __file__, str(args.suite), "--preset", args.preset, "--child", system, name]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=args.timeout)
        return json.loads(child.stdout.splitlines()[-1])  # type: ignore[no-any-return]
    except subprocess.TimeoutExpired:
        return {"problem": f"it took over {args.timeout:g} s"}
    except (IndexError, ValueError):
        return {"problem": f"its process ended with status {child.returncode}"}


def summary(system: str, rows: dict[str, dict[str, Any]], *, counts_failures: bool) -> str:
    speeds = {name: row["speed"] for name, row in rows.items() if "speed" in row}
    if not speeds:
        return f"{system}: no program ran"
    failed = [FLOOR] * (len(rows) - len(speeds)) * counts_failures
    mean = statistics.geometric_mean([max(x, FLOOR) for x in speeds.values()] + failed)
    worst, *_, best = sorted([*speeds, *speeds], key=speeds.__getitem__)
    return (
        f"{system}: {len(speeds)} of {len(rows)} ran, at {mean:.2f} times NumPy's speed; best "
        f"{best} {speeds[best]:.3g}, worst {worst} {speeds[worst]:.3g}; "
        f"{sum(x >= 1 for x in speeds.values())} at 1 or more"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--preset", default="M")
    parser.add_argument("--only", help="names of programs, with commas between them")
    parser.add_argument("--numba", metavar="PYTHON", help="a Python that has Numba and SciPy")
    parser.add_argument("--timeout", type=float, default=90, help="seconds for each program")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        warnings.simplefilter("ignore")
        system, name = args.child
        try:
            run = on_numba if system == "numba" else on_teletensor
            print(json.dumps(run(Program(args.suite, name, args.preset))))
        except Exception as error:
            print(json.dumps({"problem": f"{type(error).__name__}: {error}"[:100]}))
        return
    names = sorted(path.stem for path in args.suite.glob("bench_info/*.json"))
    if not names:
        parser.error(f"{args.suite} is no copy of spcl/npbench: it has no bench_info folder")
    ours, numba = {}, {}
    print("| Program | NumPy, s | teletensor | Its waits | Numba |\n|---|---:|---:|---:|---:|")
    for name in args.only.split(",") if args.only else names:
        row = ours[name] = measure(sys.executable, "teletensor", name, args)
        other = numba[name] = measure(args.numba, "numba", name, args) if args.numba else {}
        cells = [row.get("seconds"), row.get("speed", row.get("problem")), row.get("waits")]
        cells.append(other.get("speed", other.get("problem")))
        texts = [
            f"{x:.3g}" if isinstance(x, float) else "" if x is None else repr(x) for x in cells
        ]
        print("|", " | ".join([name, *texts]), "|", flush=True)
    print(f"\n{summary('teletensor', ours, counts_failures=True)}")
    if args.numba:
        print(summary("Numba", numba, counts_failures=False))


if __name__ == "__main__":
    main()
