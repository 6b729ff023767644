"""A stack of images on the server: a Gaussian filter, a threshold, labels and each region's mean.
By turns over a slow link, and in SciPy itself.
"""

import argparse
import statistics
from typing import Any

import harness  # first, since it limits BLAS's threads

# isort: split
import numpy as np
import scipy.ndimage

import teletensor as tt
import teletensor.scipy.ndimage

SIDE, SIGMA, THRESHOLD = 1024, 2, 0.5
TIME_TARGET, TRIPS_TARGET, BYTES_TARGET = 0.8, 5, 1e6


def cells(planes: int) -> Any:
    """Bright cubes in noise."""
    rng = np.random.default_rng(0)
    stack = rng.standard_normal((planes, SIDE, SIDE), np.float32)
    stack *= 0.3
    for z, y, x in rng.integers(0, stack.shape, (100 * planes, 3)):
        stack[z : z + 8, y : y + 8, x : x + 8] += 1
    return stack


def measure(ndimage: Any, stack: Any) -> Any:
    labels, n = ndimage.label(ndimage.gaussian_filter(stack, SIGMA) > THRESHOLD)
    return ndimage.mean(stack, labels, np.arange(1, n + 1))


def on_teletensor(ctx: tt.Context, stack: tt.TensorHandle) -> tuple[Any, int, int]:
    """Gives the means, the round trips and the bytes."""
    before = ctx.stats()
    means = measure(teletensor.scipy.ndimage, stack).resolve()
    after = ctx.stats()
    moved = after.bytes_sent + after.bytes_received - before.bytes_sent - before.bytes_received
    return means, after.round_trips - before.round_trips, moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=512, help="of the stack")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    stack, ratios = cells(max(args.megabytes // 4, 1)), []
    with (
        harness.server() as (_, address),
        harness.slow_link(address, 30, 3600) as (_, relay),
        tt.connect(address, name="images") as near,
    ):
        near["stack"] = tt.asarray(stack)
        near.sync()
        with tt.connect(relay, name="images") as ctx:
            handle = ctx["stack"]
            for _ in range(args.rounds):
                ours, (means, trips, moved) = harness.timed(lambda: on_teletensor(ctx, handle))
                theirs, expected = harness.timed(lambda: measure(scipy.ndimage, stack))
                np.testing.assert_array_equal(means, expected, strict=True)
                print(
                    f"teletensor {ours:5.2f} s, SciPy {theirs:5.2f} s; {len(means):,} regions, "
                    f"{trips} round trips (at most {TRIPS_TARGET}), {moved / 1e6:.2f} MB "
                    f"(at most {BYTES_TARGET / 1e6:.0f})"
                )
                ratios.append(ours / theirs)
    print(f"median ratio {statistics.median(ratios):.2f} (target: at most {TIME_TARGET})")


if __name__ == "__main__":
    main()
