"""NumPy's kernels on parts of arrays, in forms that can be sent. None writes into an input."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs
from teletensor_server.backends.on_numpy import kernels

# Such as "Mean of empty slice". They do not travel, and would fill the workers' logs.
warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"teletensor_server\.")


class OpKernel:
    """The NumPy kernel of an op of the catalogue, in a form that can be sent."""

    def __init__(self, name: str, attrs: Attrs, output: int | None = None) -> None:
        self._name, self._attrs, self._output = name, attrs, output

    def __call__(self, *operands: Any) -> Any:
        result = kernels.bind(ops.CATALOGUE[self._name], self._attrs)(*operands)
        return result if self._output is None else result[self._output]


class OnBlocks:
    """Holds the Python scalars among the operands, which keep their weak types that way."""

    def __init__(
        self, function: Callable[..., Any], scalars: dict[int, Any], dtype: DType, dropped: Ints
    ) -> None:
        self._function, self._scalars = function, scalars
        self._dtype, self._dropped = dtype, dropped

    def __call__(self, *blocks: Any) -> Array:
        operands = [np.asarray(block) for block in blocks]
        for position, scalar in self._scalars.items():
            operands.insert(position, scalar)
        with np.errstate(all="ignore"):
            result = np.asarray(self._function(*operands), self._dtype)
        return np.expand_dims(result, self._dropped) if self._dropped else result


def same(x: Any) -> Any:
    return x


def updated(old: Array, operand: Any, **how: str) -> Array:
    new = np.array(old)
    kernels.KERNELS[ops.strided.strided_update](new, 0, operand, **how)
    return new


def assigned_where(old: Array, mask: Array, operand: Any) -> Array:
    new = np.array(old)
    new[np.broadcast_to(mask, new.shape)] = operand
    return new


def counted(first_two: Array, ranges: Sequence[range]) -> Array:
    """Part of an `arange`. NumPy goes on from its first two elements, in their own precision."""
    [part], dtype = ranges, first_two.dtype
    first, second = first_two.astype(np.float32) if dtype == np.float16 else first_two
    with np.errstate(all="ignore"):
        positions = np.arange(part.start, part.stop, part.step).astype(first.dtype)
        result: Array = (first + positions * (second - first)).astype(dtype)
    given = first_two[part.start : part.stop : part.step]
    result[: len(given)] = given
    return result


def spaced(start: Any, stop: Any, last: int, dtype: DType, ranges: Sequence[range]) -> Array:
    """Part of a `linspace` of floats, whose element at the position `last` is `stop`."""
    [part] = ranges
    result: Array = np.arange(part.start, part.stop, part.step, dtype=float)
    result = result * step if (step := (stop - start) / last) else result / last * (stop - start)
    result += start
    if part[-1] == last:
        result[-1] = stop
    return np.asarray(result, dtype)


def diagonal(k: int, dtype: DType, ranges: Sequence[range]) -> Array:
    rows, columns = (np.arange(x.start, x.stop, x.step) for x in ranges)
    return np.equal.outer(rows + k, columns).astype(dtype)


def filled(fill: Array, ranges: Sequence[range]) -> Array:
    return np.full([len(x) for x in ranges], fill)
