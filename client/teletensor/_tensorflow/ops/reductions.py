"""Ops that reduce or accumulate along axes. An empty list of axes reduces nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor._tensorflow.data_types import FLOAT, INTEGER, NUMBER, REAL, TypeName
from teletensor._tensorflow.ops._op import op
from teletensor._tensorflow.ops.elementwise import truncated_quotient
from teletensor._tensorflow.values import Value, known, known_int, known_shape
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints


def _reduction(name: str, reduce: Callable[..., Any], allowed: Sequence[str] | None) -> None:
    """With no choice of types, it reduces bools."""
    element, options = ("T", {"T": allowed}) if allowed else ("bool", {})

    @op(name, f"input: {element}, $reduction_indices: Tidx -> output: {element}", **options)
    def kernel(x: Value, indices: Value, *, keep_dims: bool = False) -> Value:
        axes = shapes.axis_indices(known(indices).ravel().tolist(), x.ndim)
        return reduce(x, axis=axes, keepdims=keep_dims) if axes else x


def _sum(x: Value, **where: Any) -> Value:
    return np.sum(x, dtype=np.float32 if x.dtype == np.float16 else x.dtype, **where)


def _mean(x: Value, axis: Ints, keepdims: bool) -> Value:
    is_empty = 0 in x.shape
    if x.dtype.kind in "fc" and not is_empty:
        return np.mean(x, axis=axis, keepdims=keepdims)
    count = math.prod(known_shape(x)[i] for i in axis)
    total = np.sum(x, axis=axis, keepdims=keepdims)
    return total / count if x.dtype.kind in "fc" else truncated_quotient(total, max(count, 1))


def _extreme(reduce: Callable[..., Any], *, is_max: bool) -> Callable[..., Any]:
    """Of no elements it is the other end of the type's range."""

    def extreme(x: Value, **where: Any) -> Value:
        if 0 not in x.shape:
            return reduce(x, **where)
        if x.dtype.kind == "f":
            return reduce(x, initial=-np.inf if is_max else np.inf, **where)
        limits = np.iinfo(x.dtype)
        return reduce(x, initial=limits.min if is_max else limits.max, **where)

    return extreme


_reduction("Sum", _sum, NUMBER)
_reduction("Prod", lambda x, **where: np.prod(x, dtype=x.dtype, **where), NUMBER)
_reduction("Mean", _mean, NUMBER)
_reduction("Max", _extreme(np.max, is_max=True), REAL)
_reduction("Min", _extreme(np.min, is_max=False), REAL)
_reduction("All", np.all, None)
_reduction("Any", np.any, None)


def _search(name: str, search: Callable[..., Any], without_nan: Callable[[Any], Any]) -> None:
    """NumPy finds a NaN first, and TensorFlow passes over it."""
    signature = "input: T, $dimension: Tidx -> output: output_type"

    @op(name, signature, T=("bool", *REAL), output_type=INTEGER)
    def kernel(x: Value, dimension: Value, *, output_type: TypeName = "int64") -> Value:
        x = without_nan(x) if x.dtype.kind == "f" else x
        return search(x, axis=shapes.axis_index(known_int(dimension), x.ndim))


_search("ArgMax", np.argmax, lambda x: np.fmax(x, -np.inf))
_search("ArgMin", np.argmin, lambda x: np.fmin(x, np.inf))


def _scan(name: str, scan: Callable[..., Any], identity: int) -> None:
    @op(name, "x: T, $axis: Tidx -> out: T", T=NUMBER)
    def kernel(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
        along = shapes.axis_index(known_int(axis), x.ndim)
        totals = scan(np.flip(x, along) if reverse else x, axis=along, dtype=x.dtype)
        if exclusive:
            widths = [(int(i == along), 0) for i in range(x.ndim)]
            shifted = np.pad(totals, widths, constant_values=identity)
            totals = shifted[(*[slice(None)] * along, slice(-1))]
        return np.flip(totals, along) if reverse else totals


_scan("Cumsum", np.cumsum, 0)
_scan("Cumprod", np.cumprod, 1)


@op("L2Loss", "t: T -> output: T", T=FLOAT)
def _l2_loss(t: Value) -> Value:
    return _sum(t * t) / 2


@op("TopKV2", "input: T, $k: Tk -> values: T, indices: index_type", ignored="sorted", T=REAL)
def _top_k(x: Value, k: Value, *, index_type: TypeName = "int32") -> list[Value]:
    count = known_int(k)
    if not x.ndim or not 0 <= count <= known_shape(x)[-1]:
        raise InvalidValueError(f"cannot take {count} along the last axis of shape {x.shape}")
    # Of equal elements the first wins. Inverting an integer cannot overflow, as negating can.
    order = np.argsort(-x if x.dtype.kind == "f" else ~x, axis=-1, kind="stable")[..., :count]
    return [np.take_along_axis(x, order, axis=-1), order]
