"""How soon long ops stop, what spilling keeps resident, and what idle contexts cost. Linux only."""

import argparse
import contextlib
import random
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import psutil

import teletensor as tt

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.long_ops import ENDLESS  # type: ignore[import-not-found]

MIB = 1 << 20
LIMIT_MIB = 1024
ALLOWANCE_MIB = 256


def proportional_mib(pid: int) -> float:
    """Of all of a server's processes, with each shared page counted once."""
    total = 0
    for process in harness.family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / MIB


def large_ops(folder: str) -> dict[str, Callable[[], tt.TensorHandle]]:
    """These take seconds, on arrays that are really there."""
    rng = tt.random.default_rng(0)
    vector, matrix = rng.random(60_000_000), rng.random((4000, 4000))
    np.savetxt(Path(folder, "table.csv"), np.ones((400_000, 10)))
    return {
        "det of 4,000²": lambda: np.linalg.det(matrix),
        "svd": lambda: np.linalg.svd(matrix)[1],
        "product": lambda: matrix @ matrix @ matrix,
        "sort": lambda: np.sort(vector),
        "argsort": lambda: np.argsort(vector),
        "fft": lambda: np.fft.fft(vector[:30_000_001]),
        "formula": lambda: np.sin(np.exp(vector) ** 1.7),
        "draw": lambda: rng.gamma(2.0, size=60_000_000),
        "file": lambda: tt.load("data/table.csv"),
    }


def stops(count: int) -> bool:
    r, seconds = random.Random(0), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.server("--root", f"data={folder}") as (pid, address),
        tt.connect(address) as ctx,
    ):
        works = ENDLESS | large_ops(folder)
        finished, expected = tt.zeros(100_000), np.zeros(100_000)
        for turn in range(-len(works), count):  # each runs once before the counting starts
            if not turn:
                time.sleep(1)
                before = held_by(pid)
            name = list(works)[turn] if turn < 0 else r.choice(list(works))
            finished, expected = np.sqrt(finished + turn**2), np.sqrt(expected + turn**2)
            ctx.sync()
            stopped: list[float] = []

            def stop() -> None:
                stopped.append(time.perf_counter())  # noqa: B023
                ctx._attachment.outbox.cancel()  # as Ctrl-C does

            (timer := threading.Timer(0.02 + r.random() ** 3 * 0.5, stop)).start()
            with contextlib.suppress(tt.Error):
                result = works[name]()
                ctx._attachment.flush()
                while not stopped:
                    time.sleep(0.002)
                del result
            timer.join()
            ctx._attachment.outbox.cancel()
            np.testing.assert_array_equal(finished.resolve(), expected)
            ctx.stats()
            seconds.setdefault(name, []).append(time.perf_counter() - stopped[0])
        time.sleep(1)
        after = held_by(pid)
    every = np.concatenate(list(seconds.values()))
    slowest = max(seconds, key=lambda name: max(seconds[name]))
    print(
        f"{count:,} stops: median {np.median(every):.2f} s, slowest {every.max():.2f} s ({slowest})"
    )
    print(f"  processes, descriptors and MiB: {before} before, {after} after")
    return bool(every.max() <= 2) and after[:2] == before[:2] and after[2] < before[2] + 128


def held_by(pid: int) -> tuple[int, int, int]:
    family = harness.family(pid)
    return len(family), sum(x.num_fds() for x in family), round(proportional_mib(pid))


def spilling(size_mib: int) -> bool:
    count, peak, is_over = 3 * LIMIT_MIB // size_mib, [0.0], threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        flags = "--no-state=false", "--state-dir", folder, "--memory-limit", f"{LIMIT_MIB}MiB"
        with harness.server(*flags) as (pid, address), tt.connect(address):

            def watch() -> None:
                while not is_over.wait(0.02):
                    peak[0] = max(peak[0], proportional_mib(pid))

            threading.Thread(target=watch, daemon=True).start()
            began = time.perf_counter()
            arrays = [tt.full(size_mib * MIB // 8, float(i)) for i in range(count)]
            for _ in range(2):
                for x in arrays:
                    x += 1
            assert [float(x.mean()) for x in arrays] == [i + 2 for i in range(count)]
            is_over.set()
    print(
        f"{count} arrays of {size_mib} MiB under a limit of {LIMIT_MIB:,}, each used four times: "
        f"{time.perf_counter() - began:.1f} s, and at most {peak[0]:,.0f} MiB resident"
    )
    return peak[0] <= LIMIT_MIB + ALLOWANCE_MIB


def idling(count: int) -> bool:
    with harness.server() as (_, address), contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(tt.connect(address, new=True))
        time.sleep(2)
        share = psutil.Process().cpu_percent(24)
    print(f"{count:,} idle contexts: {share:.1f}% of a core")
    return bool(share < 5)


def main() -> None:
    warnings.filterwarnings("ignore", ".*has waited for the server")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=1000)
    args = parser.parse_args()
    held = [stops(args.stops), spilling(128), spilling(4), idling(1000)]
    sys.exit(None if all(held) else "a target was missed")


if __name__ == "__main__":
    main()
