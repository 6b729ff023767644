"""Trains a small network on a teletensor server, and checks it against local NumPy.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits"
(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import teletensor as tt

EPOCHS, BATCH, HIDDEN, RATE = 40, 100, 64, 0.5
TRAINING_ROWS = 1500


def step(w1: Any, w2: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """One step of gradient descent. It is plain NumPy code, and runs on handles unchanged."""
    hidden = np.tanh(x @ w1)
    scores = hidden @ w2
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    error = (odds / odds.sum(axis=1, keepdims=True) - y) / BATCH
    back = (error @ w2.T) * (1 - hidden * hidden)
    return w1 - RATE * (x.T @ back), w2 - RATE * (hidden.T @ error)


def train(run_step: Callable[..., Any], w1: Any, w2: Any, x: Any, y: Any) -> tuple[Any, Any]:
    for _ in range(EPOCHS):
        for start in range(0, TRAINING_ROWS, BATCH):
            rows = slice(start, start + BATCH)
            w1, w2 = run_step(w1, w2, x[rows], y[rows])
    return w1, w2


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.1, (64, HIDDEN)), rng.normal(0, 0.1, (HIDDEN, 10))
    local = (*weights, images / 16, np.eye(10)[labels])

    print(f"{'':22}{'seconds':>9}{'round trips':>13}{'bytes sent':>12}{'received':>10}")
    started = time.perf_counter()
    expected = train(step, *local)
    print(f"{'local NumPy':22}{time.perf_counter() - started:9.3f}")

    with tt.connect() as ctx:  # with no address, this starts a private server

        def measured(title: str, work: Callable[[], Any]) -> Any:
            before, started = ctx.stats(), time.perf_counter()
            result = work()
            after, seconds = ctx.stats(), time.perf_counter() - started
            print(
                f"{title:22}{seconds:9.3f}{after.round_trips - before.round_trips:13}"
                f"{after.bytes_sent - before.bytes_sent:12,}"
                f"{after.bytes_received - before.bytes_received:10,}"
            )
            return result

        remote = measured("upload", lambda: [tt.asarray(array) for array in local])
        w1, w2, x, y = remote
        ctx.register_function(tt.function(step).trace(w1, w2, x[:BATCH], y[:BATCH]))
        ways: dict[str, Callable[..., Any]] = {
            "op by op": step,
            "registered function": lambda *inputs: ctx.execute("step", *inputs),
        }
        for title, way in ways.items():
            trained = measured(title, lambda way=way: tt.resolve(*train(way, *remote)))
            for actual, wanted in zip(trained, expected, strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=1e-9)

        held_out = slice(TRAINING_ROWS, None)
        guesses = (np.tanh(x[held_out] @ trained[0]) @ trained[1]).argmax(axis=1)
        accuracy = float((guesses == labels[held_out]).mean())
    print(f"\nBoth runs match local NumPy. Accuracy on held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
