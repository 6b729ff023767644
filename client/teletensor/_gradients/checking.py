"""Compares gradients with central differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array import creation
from teletensor._core.device import device_of
from teletensor._gradients.tape import PrivateTape
from teletensor._handles import reading
from teletensor._handles.apply import find_target
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.tracing import TracedFunction
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import FailedAssertionError, InvalidValueError

_STEP = 1e-6  # of each element
_LEAST_SCALE = 1e-2  # for the step of an element near zero
_DIRECTIONS = 2
_ROUNDING = 64 * np.finfo(np.float64).eps

Flat = Callable[..., list[TensorHandle]]


def check_gradients(
    function: Callable[..., Any],
    /,
    *args: Any,
    order: int = 1,
    traced: bool = False,
    rtol: float = 1e-5,
) -> None:
    """Raises an AssertionError unless `function`'s gradients agree with central differences.

    Every float or complex array among the arguments, which can be nests, is taken in double
    precision and moved along random directions. `order=2` checks the gradient's gradient too.
    With `traced`, the gradients are taken through `tt.function(function)`.
    """
    if order < 1:
        raise InvalidValueError(f"the order is 1 or more, not {order}")
    leaves, structure = _tree.flatten(args)
    positions = [i for i, x in enumerate(leaves) if _is_inexact(x)]
    if not positions:
        raise InvalidValueError("check_gradients: no argument is a float or complex array")
    device = device_of(find_target(leaves))
    points = [creation.asarray(leaves[i], device=device) for i in positions]
    points = [x.astype(np.result_type(x.dtype, np.float64)) for x in points]

    def flat(*xs: TensorHandle) -> list[TensorHandle]:
        moved = dict(zip(positions, xs, strict=True))
        arguments = _tree.unflatten(structure, [moved.get(i, x) for i, x in enumerate(leaves)])
        results = _tree.flatten(function(*arguments))[0]
        return [creation.asarray(y, device=device) for y in results if _is_inexact(y)]

    checked: Flat = TracedFunction(flat, watches=False) if traced else flat
    rng = np.random.default_rng(0)
    for level in range(1, order + 1):
        checked = _check(checked, points, rng, rtol, f"the gradient of order {level}")


def _is_inexact(x: Any) -> bool:
    if isinstance(x, TensorHandle):
        return x.dtype is None or x.dtype.kind in "fc"
    return isinstance(x, np.ndarray | np.generic | float | complex) and (
        np.result_type(x).kind in "fc"
    )


def _random_like(x: Array, rng: "np.random.Generator") -> Array:
    """No element is near zero, where a fault would not show."""
    real, imag = rng.uniform(0.5, 1.5, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape))
    return np.asarray(real + 1j * imag if x.dtype.kind == "c" else real)


def _check(
    function: Flat,
    points: Sequence[TensorHandle],
    rng: "np.random.Generator",
    rtol: float,
    subject: str,
) -> Flat:
    """Checks one order, and returns the gradient as a function, for the next."""

    def evaluate(xs: Sequence[TensorHandle]) -> list[TensorHandle]:
        return function(*(x.copy("K") for x in xs))  # it may update its arguments

    results = reading.resolve(*evaluate(points))
    # An element that is not finite has no difference to compare with.
    weights = [_random_like(y, rng) * np.isfinite(y) for y in results]

    def pull(*xs: TensorHandle) -> list[TensorHandle]:
        with PrivateTape() as tape:
            tape.watch(xs)
            ys = evaluate(xs)
        found = zip(xs, tape.gradient(ys, xs, weights), strict=True)
        return [creation.zeros_like(x) if g is None else g for x, g in found]

    fetched = reading.resolve(*points, *pull(*points))
    for index, (x, g) in enumerate(zip(fetched, fetched[len(points) :], strict=False)):
        moves = np.isfinite(x)
        scale = _STEP * np.maximum(abs(np.where(moves, x, 0)), _LEAST_SCALE) * moves
        for _ in range(_DIRECTIONS):
            step = _random_like(x, rng) * scale
            ahead, behind = (
                evaluate([*points[:index], points[index] + sign * step, *points[index + 1 :]])
                for sign in (1, -1)
            )
            ends = reading.resolve(*ahead, *behind)
            with np.errstate(all="ignore"):
                changes = [(a - b) / 2 for a, b in zip(ends, ends[len(ahead) :], strict=False)]
                measured = sum(map(_dot, weights, changes))
                noise = _ROUNDING * sum(map(_dot, map(abs, weights), map(abs, results)))
                expected, size = _dot(step, g), _dot(abs(step), abs(g))
            if not abs(measured - expected) <= rtol * size + noise or not np.isfinite(size):
                raise FailedAssertionError(
                    f"{subject} is wrong for float argument {index}: along a random direction it "
                    f"gives {expected / _STEP:.9g}, and central differences {measured / _STEP:.9g}"
                )
    return pull


def _dot(weights: Array, x: Array) -> float:
    """Leaves out the elements of no weight, which may be NaN."""
    return float(np.sum((np.conj(weights) * x).real, where=weights != 0))
