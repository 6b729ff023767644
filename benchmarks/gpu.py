"""Large products and a training step on a server's GPU, beside plain torch on the same one.

`--device cpu:0 --scale 0.1` tries it out on a machine that has none.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
import torch

import teletensor as tt

ROUNDS = 7
REPEATS = 20
TARGET = 1.1
Work = Callable[[], float]


def products(xp: Any, put: Callable[[np.ndarray], Any], side: int, dtype: str) -> Work:
    x = put(np.random.default_rng(0).random((side, side)).astype(dtype) * 2 / side)

    def work() -> float:
        y = x
        for _ in range(REPEATS):
            y = y @ x
        return float(y.sum())

    return work


def training(xp: Any, put: Callable[[np.ndarray], Any], width: int, wrap: Any) -> Work:
    """Plain gradient descent on four dense layers, with a batch of twice their width."""
    rng = np.random.default_rng(0)
    x, target = (put(rng.standard_normal((2 * width, width), "f4")) for _ in range(2))
    start = [put(rng.standard_normal((width, width), "f4") / width**0.5) for _ in range(4)]

    def loss(weights: list[Any]) -> Any:
        hidden = x
        for w in weights:
            hidden = xp.tanh(hidden @ w)
        return xp.square(hidden - target).mean()

    def gradient(weights: list[Any]) -> Any:
        if xp is tt:
            return tt.grad(loss)(weights)
        leaves = [w.detach().requires_grad_() for w in weights]
        return torch.autograd.grad(loss(leaves), leaves)

    step = wrap(lambda ws: [w - 0.1 * g for w, g in zip(ws, gradient(ws), strict=True)])

    def work() -> float:
        weights = start
        for _ in range(REPEATS):
            weights = step(weights)
        return float(loss(weights))

    return work


def compare(title: str, ours: Work, plain: Work) -> bool:
    np.testing.assert_allclose(ours(), plain(), rtol=1e-3)  # this also compiles
    pairs = [(harness.timed(ours)[0], harness.timed(plain)[0]) for _ in range(ROUNDS)]
    ratio = statistics.median(a / b for a, b in pairs)
    times = (
        f"{statistics.median(side) / REPEATS * 1e3:.2f} ms" for side in zip(*pairs, strict=True)
    )
    print(f"{title}: {' against '.join(times)}, a ratio of {ratio:.2f}", flush=True)
    return ratio <= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["torch", "jax"], default="torch")
    parser.add_argument("--device", choices=["gpu:0", "cpu:0"], default="gpu:0")
    parser.add_argument("--scale", type=float, default=1, help="of the matrices' sides")
    args = parser.parse_args()
    place = "cuda:0" if args.device == "gpu:0" else "cpu"
    if place != "cpu" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU")
    print(torch.cuda.get_device_name() if place != "cpu" else "the CPU", "with", args.backend)
    side, width = int(8192 * args.scale), int(4096 * args.scale)

    def put(array: np.ndarray) -> Any:
        return torch.from_numpy(array).to(place)

    def as_it_is(step: Any) -> Any:
        return step

    server = harness.server("--backend", args.backend)
    with server as (_, address), tt.connect(address), tt.device(args.device):
        met = [
            compare(
                f"{dtype} products of side {side}",
                products(tt, tt.asarray, side, dtype),
                products(torch, put, side, dtype),
            )
            for dtype in ("float32", "float64")
        ]
        for title, wrap in (("op by op", as_it_is), ("as a function", tt.function)):
            ours, plain = (
                training(tt, tt.asarray, width, wrap),
                training(torch, put, width, as_it_is),
            )
            met.append(compare(f"a training step {title}", ours, plain))
    print(f"the target of {TARGET} is {'met' if all(met) else 'missed'}")


if __name__ == "__main__":
    main()
