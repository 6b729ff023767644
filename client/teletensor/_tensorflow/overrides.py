"""Nodes and functions whose gradient, in TensorFlow, is not that of the ops that they run.

Mostly the file only names the gradient, which stayed behind as Python. Then it is refused.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from teletensor._gradients import custom
from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow import values
from teletensor._tensorflow.values import Value

Run: TypeAlias = Callable[..., list[Value]]
# From the inputs and the outputs' gradients, to gradients by their input's position.
Backward: TypeAlias = Callable[[Sequence[Value], Sequence[Value]], dict[int, Value]]

_REMEDY = (
    "Wrap the call in tt.custom_gradient, export a function that computes the gradient, or pass "
    "ignore_custom_gradients=True to from_tensorflow for the gradient of the ops that run"
)


def _is_float(x: Value) -> bool:
    return isinstance(x, TensorHandle | np.ndarray) and x.dtype.kind in "fc"


def _floats(xs: Sequence[Value]) -> list[int]:
    return [i for i, x in enumerate(xs) if _is_float(x) and values.is_array(x)]


def _replaced(xs: Sequence[Value], positions: Sequence[int], new: Sequence[Value]) -> list[Value]:
    by_position = dict(zip(positions, new, strict=True))
    return [by_position.get(i, x) for i, x in enumerate(xs)]


def refusing(run: Run, problem: str) -> Run:
    """It runs as ever, until a gradient has to pass through it."""

    def overridden(*inputs: Value) -> list[Value]:
        used = [x for x in inputs if isinstance(x, TensorHandle) and _is_float(x)]
        outputs = run(*inputs)
        positions = _floats(outputs)
        if not (used and positions):
            return outputs
        results = [values.remote(outputs[i]) for i in positions]
        return _replaced(
            outputs, positions, custom.refusing(results, used, f"{problem}. {_REMEDY}")
        )

    return overridden


def applying(run: Run, backward: Backward) -> Run:
    def overridden(*inputs: Value) -> list[Value]:
        if not any(isinstance(x, TensorHandle) and _is_float(x) for x in inputs):
            return run(*inputs)
        taken, outputs = _floats(inputs), []

        def forward(*floats: Value) -> tuple[list[Value], Callable[..., Value]]:
            given = _replaced(inputs, taken, floats)
            outputs.extend(run(*given))

            def gradient(*seeds: Value) -> tuple[Value, ...]:
                by_position = dict(zip(_floats(outputs), seeds, strict=True))
                filled = [
                    by_position[i] if i in by_position else np.zeros_like(values.unpacked(y))
                    for i, y in enumerate(outputs)
                ]
                found = backward(given, filled)
                return tuple(values.remote(found[i]) if i in found else None for i in taken)

            return [values.remote(outputs[i]) for i in _floats(outputs)], gradient

        results = custom.custom_gradient(forward)(*(values.remote(inputs[i]) for i in taken))
        return _replaced(outputs, _floats(outputs), results)

    return overridden


def straight_through(inputs: Sequence[Value], seeds: Sequence[Value]) -> dict[int, Value]:
    return dict(enumerate(seeds))


def stopped(inputs: Sequence[Value], seeds: Sequence[Value]) -> dict[int, Value]:
    return {}
