"""Measures the memory that transfers and long runs of ops take at each end. Linux only."""

import functools
import os
from collections.abc import Callable
from typing import Any

import harness
from harness import mebibytes

# isort: split
import numpy as np

import teletensor as tt

ARRAY_MIB = 512


def report(title: str, pids: tuple[int, int], work: Callable[[], Any]) -> Any:
    """Prints how far each process's peak rose above where it stood."""
    for pid in pids:
        harness.reset_peak(pid)
    before = [mebibytes(pid, "VmRSS") for pid in pids]
    result = work()
    rises = (mebibytes(pid, "VmHWM") - start for pid, start in zip(pids, before, strict=True))
    print(f"{title:44}" + "".join(f"{rise:10.0f}" for rise in rises), flush=True)
    return result


def unread_ops(count: int) -> None:
    x = tt.zeros(16)
    for _ in range(count):
        x = x + 1.0
    assert x[0] == count


def training(*, as_function: bool) -> Callable[[int], None]:
    rng = tt.random.default_rng(0)
    weights = [tt.Variable(rng.normal(0, 0.1, shape)) for shape in ((256, 128), (128, 10))]

    def step() -> None:
        x = rng.normal(size=(64, 256))
        with tt.GradientTape() as tape:
            scores = tt.nn.relu(x @ weights[0]) @ weights[1]
            loss = tt.nn.sparse_softmax_cross_entropy(scores, x[:, :10].argmax(axis=1)).mean()
        for w, g in zip(weights, tape.gradient(loss, weights), strict=True):
            w.assign_sub(0.1 * g)

    run = tt.function(step) if as_function else step

    def train(count: int) -> None:
        for _ in range(count):
            run()
        assert tt.isfinite(weights[0]).all()

    return train


def main() -> None:
    print(f"{'rise of peak memory, MiB':44}{'client':>10}{'server':>10}")
    with harness.server() as (server_pid, address), tt.connect(address):
        pids = os.getpid(), server_pid
        report("the first million ops, never read", pids, lambda: unread_ops(1_000_000))
        report("five million more", pids, lambda: unread_ops(5_000_000))
        for title, as_function in (("as a function", True), ("op by op", False)):
            train = training(as_function=as_function)
            train(1000)
            report(f"10,000 training steps, {title}", pids, functools.partial(train, 10_000))
        source = np.ones((ARRAY_MIB * 128, 2048))[:, ::2]
        x = report(f"upload of {ARRAY_MIB} MiB, strided", pids, lambda: tt.asarray(source))
        assert report(f"download of {ARRAY_MIB} MiB, reversed", pids, x[::-1].resolve).all()


if __name__ == "__main__":
    main()
