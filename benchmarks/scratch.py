"""Measures each kernel's peak memory against what the server reserves for it. Linux only.

The samples of tests/support/op_samples.py, and more, run on large arrays of several shapes, dtypes
and layouts. The peak is the greater of tracemalloc's and of the resident set's, which also sees
LAPACK, pocketfft and the buffers of sorts. It fails if a kernel takes more than was reserved.

With --seconds it times the kernels instead, and fails if one takes so much longer than its estimate
that a stop could be over two seconds late.
"""

import argparse
import collections
import contextlib
import ctypes
import itertools
import json
import math
import os
import re
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np

import teletensor as tt
from teletensor_protocol import ops

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.op_samples import GRADIENT_ROWS, ROWS  # type: ignore[import-not-found]
from support.scratch_samples import LAYOUTS, MORE_ROWS, arrays_for, evaluate  # type: ignore[import-not-found]

MIB = 1 << 20
SLACK = MIB  # NumPy's buffers of a fixed size, and the resident set's rounding
LARGE = 4 * MIB  # ratios are reported from here on
TIMED_SECONDS = 0.01  # and times from here on
MAX_LATENESS = 1.6  # two seconds, over the longest estimate that is not given a process
# With each shape, the samples that would take minutes.
SHAPES = {
    (2, 500, 540): r"apply_along|piecewise",
    (2, 2, 300_007): r"apply_along|convolve\(u|correlate\(u,|poly(val\(u,|mul\(u|div|int|der|\()|"
    r"roots|reduceat\([uc]|tolist|split|insert\(c|range\(|(quantile|percentile).*t / |kron|"
    r"nan(quantile|percentile)|"
    r"j / j.size|:, i|i\[:, None\]|ix_|histogram\w*\(.*\bt\b.*\bt\b|unique\(c\[0\],",
    (70_000, 3, 4): r"apply_along|nan(quantile|percentile)|weights=t\)|inverted_cdf|tolist|"
    r"unstack|split|place|concatenate\(a\)|cov|(dot|inner)\(c, c",
}
CASES = [
    ("f8", "dense"),
    ("f8", "transposed"),
    ("f4", "strided"),
    ("c16", "dense"),
    ("c8", "broadcast"),
    ("i8", "dense"),
    ("i2", "transposed"),
    ("f2", "dense"),
    ("?", "strided"),
]


def resident() -> dict[str, int]:
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {line[0][:-1]: int(line[1]) << 10 for line in lines if line[-1] == "kB"}


def serve_measuring(log_path: str, is_threaded: bool, is_timed: bool) -> None:
    """The real server, which logs the peak and the reservation of each step."""
    from teletensor_server import cli
    from teletensor_server.backends.on_numpy import durations, scratch, steps, stoppable
    from teletensor_server.runtime import memory

    prepare, initialize, most = steps.prepare, memory.Value.__init__, [0]
    with_threads = steps.with_threads
    libc = ctypes.CDLL(None)

    def noting(value: Any, account: Any, *arguments: Any) -> None:
        initialize(value, account, *arguments)
        most[0] = max(most[0], account.used)

    def measured(step: steps.Step) -> steps.Step:
        op = step.op
        is_view = op.effect is ops.Effect.DENSE_VIEW  # it can replace its input's array

        def run(job: Any, operands: list[Any]) -> Any:
            most[0] = used = job.account.used
            libc.malloc_trim(0)  # or freed pages could be used again without showing
            tracemalloc.start()
            Path("/proc/self/clear_refs").write_text("5")
            before = resident()
            try:
                results = step.run(job, operands)
                kept, traced = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
            after = resident()
            code = after["RssFile"] - before["RssFile"]
            record = {
                "op": op.name,
                "peak": max(traced, after["VmHWM"] - before["VmRSS"] - code),
                "reserved": most[0] - used,
                "uncounted": 0 if is_view else kept - (job.account.used - used),
            }
            with open(log_path, "a") as log:
                print(json.dumps(record), file=log)
            if op.name in ("zeros", "eye"):  # else an update would be the first to touch its pages
                results[0].array *= True
            return results

        return steps.Step(op, step.outputs, run)

    def timed(op: ops.Op, attrs: Any, inputs: Any, outputs: Any) -> steps.Step:
        step = prepare(op, attrs, inputs, outputs)
        if op.effect not in (ops.Effect.NEW, ops.Effect.UPDATE):
            return step
        estimate = durations.estimate(op, attrs, inputs, outputs).seconds

        def run(job: Any, operands: list[Any]) -> Any:
            began = time.thread_time()
            results = step.run(job, operands)
            late = sum(x.nbytes for x, y in zip(results, outputs, strict=True) if not y.is_known)
            record = {"op": op.name, "seconds": time.thread_time() - began}
            record["estimate"] = estimate + 2 * late * durations.PER_BYTE / 1e9
            with open(log_path, "a") as log:
                print(json.dumps(record), file=log)
            return results

        return steps.Step(op, step.outputs, run)

    for dtype in "fdFD":  # BLAS keeps the buffers that it has touched
        np.linalg.inv(np.ones((1200, 1200), dtype) @ np.eye(1200, dtype=dtype) + np.eye(1200))
    formulas = [op.kernel for op in ops.CATALOGUE.values() if op.formula and op.kernel]
    for function in (*formulas, np.median, np.unique):  # they import more at first use
        function(np.ones(2))
    vars(scratch)["NEGLIGIBLE_BYTES"] = 0
    vars(stoppable).update(LONG_SECONDS=math.inf, NOTICEABLE_SECONDS=math.inf)
    if is_threaded:
        vars(steps)["with_threads"] = lambda *arguments: measured(with_threads(*arguments))
    else:
        vars(steps)["prepare"] = timed if is_timed else lambda *given: measured(prepare(*given))
        vars(steps)["with_threads"] = lambda step, *arguments: step
    memory.Value.__init__ = noting  # type: ignore[method-assign, assignment]
    listen = f"{harness.HOST}:0"
    flags = ["--no-auth", "--no-state", "--listen", listen, "--memory-limit", "1GiB"]
    flags += ["--fusion-threads", "4", "--fusion-block-size", "8192"] * is_threaded
    sys.argv[1:] = ["serve", *flags]
    cli.main()


def sweep(
    expressions: list[str], cases: list[Any], every: int, flags: list[str]
) -> Iterator[dict[str, Any]]:
    if "--seconds" not in flags:
        # So that what is freed leaves the resident set, and what is not touched never enters it.
        os.environ.update(MALLOC_MMAP_THRESHOLD_="32768", MALLOC_TRIM_THRESHOLD_="32768")
        os.environ.update(NUMPY_MADVISE_HUGEPAGE="0")
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", ".* does not run on the server")
    with (
        tempfile.NamedTemporaryFile("r") as log,
        harness.process(__file__, "--serve", log.name, *flags) as (
            _,
            address,
        ),
        tt.connect(address) as context,
    ):
        for turn, (shape, (dtype, layout)) in enumerate(cases):
            sources = {name: tt.asarray(x) for name, x in arrays_for(shape, dtype).items()}
            context.sync()
            for expression in expressions[turn % every :: every]:
                if re.search(SHAPES[shape], expression):
                    continue
                # Many samples do not fit a shape or dtype, or the limit.
                with contextlib.suppress(Exception):
                    evaluate(expression, sources, layout)
                for _ in range(100):
                    with contextlib.suppress(tt.Error):
                        context.sync()
                        break
                where = f"{expression} on {shape} {np.dtype(dtype)} {layout}"
                yield from ({**json.loads(line), "where": where} for line in log.readlines())


def report(records: list[dict[str, Any]]) -> bool:
    """Prints each op's worst cases, and says whether every peak was covered."""
    short, ratios = collections.defaultdict(list), collections.defaultdict(list)
    for x in records:
        if max(x["peak"] - x["reserved"], x["uncounted"]) > SLACK:
            short[x["op"]].append(x)
        if x["reserved"] >= LARGE:
            ratios[x["op"]].append((x["reserved"] / max(x["peak"], MIB), x["where"]))
    for op, found in sorted(short.items()):
        for x in sorted(found, key=lambda x: x["reserved"] / x["peak"])[:3]:
            sizes = (f"{key} {x[key] / MIB:.1f}" for key in ("peak", "reserved", "uncounted"))
            print(f"SHORT {op} ({len(found)}): {', '.join(sizes)} MiB: {x['where']}")
    for op, pairs in sorted(ratios.items()):
        if max(pairs)[0] > 2.2:
            middle, (ratio, where) = sorted(pairs)[len(pairs) // 2][0], max(pairs)
            print(f"loose {op}: median {middle:.1f}, worst {ratio:.1f}: {where}")
    every = np.array([ratio for pairs in ratios.values() for ratio, _ in pairs] or [1])
    print(
        f"NumPy {np.__version__}: {len(records):,} runs of {len({x['op'] for x in records})} ops, "
        f"{sum(map(len, short.values()))} short. Of {len(every):,} large ones, reserved / peak has "
        f"median {np.median(every):.2f}, and is at most 2 in {np.mean(every <= 2.05):.1%}"
    )
    return not short


def report_seconds(records: list[dict[str, Any]]) -> bool:
    """Prints the ops that took longer than their estimates, and says whether none was far over."""
    ratios = collections.defaultdict(list)
    for x in records:
        if x["seconds"] > TIMED_SECONDS:
            ratios[x["op"]].append((x["seconds"] / max(x["estimate"], 1e-6), x["where"]))
    for op, pairs in sorted(ratios.items()):
        if max(pairs)[0] > 1:
            print(f"slow {op}: {max(pairs)[0]:.1f} times its estimate: {max(pairs)[1]}")
    every = np.array([ratio for pairs in ratios.values() for ratio, _ in pairs] or [0])
    print(
        f"{len(every):,} long runs of {len(ratios)} ops: time / estimate has median "
        f"{np.median(every):.2f}, and is at most {every.max():.2f}"
    )
    return bool(every.max() <= MAX_LATENESS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the samples that match it")
    parser.add_argument("--all", action="store_true", help="each dtype in each layout")
    parser.add_argument("--every", type=int, default=1, help="samples take turns: 1 in so many")
    parser.add_argument("--threaded", action="store_true", help="let threads share the ops")
    parser.add_argument("--seconds", action="store_true", help="measure time, and not memory")
    parser.add_argument("--records", type=Path, help="write every measurement here")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve_measuring(args.serve, args.threaded, args.seconds)
    rows = itertools.chain(*ROWS.values(), *GRADIENT_ROWS.values(), MORE_ROWS)
    expressions = [row for row in dict.fromkeys(rows) if re.search(args.pattern, row)]
    kinds = list(itertools.product(dict(CASES), LAYOUTS)) if args.all else CASES
    cases, records = [(shape, kind) for kind in kinds for shape in SHAPES], []
    flags = ["--threaded"] * args.threaded + ["--seconds"] * args.seconds
    with open(args.records or os.devnull, "w", buffering=1) as file:
        for record in sweep(expressions, cases, args.every, flags):
            records.append(record)
            print(json.dumps(record), file=file)
    sys.exit(not (report_seconds if args.seconds else report)(records))


if __name__ == "__main__":
    main()
