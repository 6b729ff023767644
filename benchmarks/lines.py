"""What a line of indexing costs, as a multiple of `x = x + y` on 16 floats.

Each line is a loop over `i`, timed through to `sync()`. The lines take turns, and a figure is the
median of the rounds' ratios. `--lengths N` then reduces windows of N shapes, for the memory.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

import teletensor as tt

BASE = "x = x + y"
TARGETS = {
    "A[i, 3]": 1,
    "A[i, 1:-1] + B[i, 2:]": 2,
    "A[i, 3] += B[i, 4]": 3,
    "A[i, 1:-1] = 0.5 * (B[i, 2:] + B[i, :-2])": 4,
    "np.dot(v[:i], v[:i])": 2.5,
    "np.sum(A[i])": 2,
}
TURNS = 10_000


def loop_of(line: str) -> Callable[..., None]:
    space: dict[str, Any] = {"np": np}
    exec(f"def loop(turns, x, y, A, B, v):\n    for i in turns:\n        {line}", space)
    return space["loop"]  # type: ignore[no-any-return]


def operands() -> list[tt.TensorHandle]:
    return [tt.ones(16), tt.ones(16), tt.ones((TURNS, 16)), tt.ones((TURNS, 16)), tt.ones(TURNS)]


def compare(ctx: tt.Context, rounds: int) -> None:
    loops = {line: loop_of(line) for line in (BASE, *TARGETS)}
    seconds: dict[str, list[float]] = {line: [] for line in loops}
    clients: dict[str, list[float]] = {line: [] for line in loops}
    arrays = operands()
    for _ in range(rounds):
        for line, loop in loops.items():
            ctx.sync()
            began, busy = time.perf_counter(), time.thread_time()
            loop(range(TURNS), *arrays)
            clients[line].append(time.thread_time() - busy)
            ctx.sync()
            seconds[line].append(time.perf_counter() - began)
    print(f"{'line':44}{'µs':>7}{'client':>8}{'ratio':>7}{'target':>8}")
    for line, times in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(times, seconds[BASE], strict=True))
        whole, client = (statistics.median(x) / TURNS * 1e6 for x in (times, clients[line]))
        print(f"{line:44}{whole:7.1f}{client:8.1f}{ratio:7.2f}{TARGETS.get(line, ''):>8}")


def lengths(ctx: tt.Context, count: int) -> None:
    """Four axes give a million shapes with small arrays. They are shuffled, or sizes would grow."""
    processes = [psutil.Process(), *psutil.Process().children()]
    x = tt.ones((32,) * 4, np.float32)
    shapes = np.random.default_rng(0).permutation(x.size)[:count]
    for done, number in enumerate(shapes):
        a, b, c, d = ((int(number) >> shift) % 32 + 1 for shift in (0, 5, 10, 15))
        np.max(x[:a, :b, :c, :d], axis=0)
        if (done + 1) % (count // 5) == 0:
            ctx.sync()
            used = [f"{x.memory_info().rss / 2**20:.0f} MiB" for x in processes]
            print(f"after {done + 1:,} shapes, client and server:", *used)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--lengths", type=int, default=0)
    options = parser.parse_args()
    context = tt.connect()
    compare(context, options.rounds)
    if options.lengths:
        lengths(context, options.lengths)
