"""Trains a small network with each batch split over two devices, and checks it against one.

With `teletensor serve --cpu-devices 2`, or two GPUs, set TELETENSOR_ADDRESS to that server. A
private server has one device, which then serves as both components.
"""

from typing import Any

import numpy as np

import teletensor as tt

STEPS, ROWS, FEATURES, HIDDEN, RATE = 100, 512, 16, 32, 0.1


def loss_of(weights: list[tt.Variable], x: Any, y: Any) -> Any:
    return ((np.tanh(x @ weights[0]) @ weights[1] - y) ** 2).mean()


def train(initial: list[Any], x: tt.TensorHandle, y: tt.TensorHandle) -> tuple[Any, list[Any]]:
    """The same code serves one device and many: on one, `all_reduce` changes nothing."""
    weights = [tt.Variable(w, device=x.device) for w in initial]

    @tt.function
    def step(x: Any, y: Any) -> Any:
        loss, gradients = tt.all_reduce(tt.value_and_grad(loss_of)(weights, x, y), "mean")
        for w, g in zip(weights, gradients, strict=True):
            w.assign_sub(RATE * g)
        return loss

    for _ in range(STEPS):
        loss = step(x, y)
    return loss, weights


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, FEATURES))
    y = np.sin(x[:, 0]) + x[:, 1] / 2
    initial = [rng.normal(0, 0.3, (FEATURES, HIDDEN)), rng.normal(0, 0.3, HIDDEN)]

    with tt.connect() as ctx:
        loss, weights = train(initial, tt.asarray(x), tt.asarray(y))
        print(f"loss on one device: {loss:.6f}")

        kind = ctx.devices()[0].partition(":")[0]  # such as "gpu"
        alike = [name for name in ctx.devices() if name.startswith(kind)]
        both = tt.ParallelDevice((alike * 2)[:2])
        before = ctx.stats().round_trips
        losses, replicas = train(initial, both.pack(np.split(x, 2)), both.pack(np.split(y, 2)))
        print(f"round trips while training: {ctx.stats().round_trips - before}")
        print(f"loss on {' and '.join(both.components)}: {both.unpack(losses)[0]:.6f}")

        for w, replicated in zip(weights, replicas, strict=True):
            for copy in both.unpack(replicated):
                np.testing.assert_allclose(copy.resolve(), w.resolve(), rtol=1e-9, atol=1e-12)
    print("Each component's weights match those of one device.")


if __name__ == "__main__":
    main()
