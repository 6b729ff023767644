"""Times teletensor against its limits, local NumPy and bare grpcio, in alternating runs."""

import contextlib
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import harness

# isort: split
import grpc
import numpy as np

import teletensor as tt

ROUNDS = 9
Work = Callable[[], Any]


def compare(title: str, target: str, units: float, ours: Work, limit: Work) -> None:
    """Prints both rates, and the median of each round's ratio. Results must agree."""
    np.testing.assert_allclose(ours(), limit(), atol=1e-4)
    rounds = []
    for _ in range(ROUNDS):
        times = []
        for work in (ours, limit):
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
        rounds.append((units / times[0], units / times[1], times[1] / times[0]))
    rate, best, ratio = map(statistics.median, zip(*rounds, strict=True))
    print(f"{title:44}{rate:12,.0f}{best:12,.0f}{ratio:8.2f}{target:>8}", flush=True)


def chain(x: Any, count: int) -> np.ndarray:
    for _ in range(count):
        x = x + 1.0
    return np.asarray(x)


def step(xp: Any, w1: Any, w2: Any, x: Any, y: Any) -> tuple[Any, Any]:
    h = xp.tanh(x @ w1)
    error = h @ w2 - y
    back = (error @ w2.mT) * (1.0 - h * h)
    return w1 - (x.mT @ back) * 1e-3, w2 - (h.mT @ error) * 1e-3


def train(run_step: Callable[..., Any], xp: Any, arrays: list[Any], count: int) -> np.ndarray:
    w1, w2, x, y = arrays
    for _ in range(count):
        w1, w2 = run_step(xp, w1, w2, x, y)
    return np.asarray(w2)


def compare_training(suffix: str) -> None:
    rng = np.random.default_rng(0)
    shapes = (256, 128), (128, 10), (64, 256), (64, 10)
    local = [rng.standard_normal(shape, np.float32) * 0.1 for shape in shapes]
    remote, count = [tt.asarray(array) for array in local], 3000
    for title, target, run_step in (
        ("op by op", "0.60", step),
        ("as a function", "0.90", tt.function(step)),
    ):
        compare(
            f"training steps/s, {title}{suffix}",
            target,
            count,
            lambda run_step=run_step: train(run_step, tt, remote, count),
            lambda: train(step, np, local, count),
        )


def compare_with_grpc(channel: grpc.Channel) -> None:
    outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    echoes = channel.stream_stream("/B/Echo")(iter(outgoing.get, None))
    small, bulk = np.zeros(16, np.float32), np.ones(harness.BULK_BYTES, np.uint8)
    x, big = tt.asarray(small), tt.asarray(bulk)

    def echo() -> np.ndarray:
        outgoing.put((small + 1.0).tobytes())
        return np.frombuffer(next(echoes), small.dtype)

    def put() -> int:
        channel.stream_unary("/B/Put")(harness.split(bulk))
        return 1

    compare(
        "an op and its fetch, per s",
        "0.57",
        1000,
        lambda: [(x + 1.0).resolve() for _ in range(1000)],
        lambda: [echo() for _ in range(1000)],
    )
    megabytes = bulk.nbytes / 1e6
    compare("upload, MB/s", "0.85", megabytes, lambda: int(tt.asarray(bulk)[-1]), put)
    compare(
        "download, MB/s",
        "0.85",
        megabytes,
        lambda: big.resolve()[-1],
        lambda: harness.join(channel.unary_stream("/B/Get")(b""))[-1],
    )
    outgoing.put(None)


def write_elements(x: tt.TensorHandle) -> int:
    for i in range(5000):
        x[i] = 1.5
    return int(x[:5000].sum())


def time_import() -> None:
    program = (
        "import time, grpc, numpy; started = time.perf_counter(); import teletensor; "
        "print(time.perf_counter() - started)"
    )
    with tempfile.TemporaryDirectory() as cache:  # for the bytecode that an install would have
        env = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", program]
        runs = [float(subprocess.check_output(command, env=env)) for _ in range(ROUNDS)]
    milliseconds = 1000 * statistics.median(runs)
    print(f"{'import after grpcio and NumPy, ms':44}{milliseconds:12.0f}{'':20}{'< 100':>8}")


def main() -> None:
    print(f"{'':44}{'teletensor':>12}{'limit':>12}{'ratio':>8}{'target':>8}")
    time_import()
    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(harness.server())
        _, bare = stack.enter_context(harness.process(harness.__file__, "grpc"))
        _, slow = stack.enter_context(harness.process(harness.__file__, "link", address, "0.03"))
        with tt.connect(address), grpc.insecure_channel(bare) as channel:
            start, count = np.zeros(16, np.float32), 100_000
            ours, limit = (lambda x=x: chain(x, count) for x in (tt.asarray(start), start))
            compare("dependent ops/s", "0.06", count, ours, limit)
            compare_training("")
            compare_with_grpc(channel)
            ours, limit = (lambda x=x: write_elements(x) for x in map(tt.zeros, (2**27, 5000)))
            compare("x[i] = v per s, in 1 GiB (limit: in 40 kB)", "", 5000, ours, limit)
        with tt.connect(slow):
            compare_training(", at 30 ms")


if __name__ == "__main__":
    main()
