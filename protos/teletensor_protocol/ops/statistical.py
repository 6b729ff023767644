"""Reductions and running totals."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._op import op
from teletensor_protocol.specs import Spec


def _result_dtype(function: Callable[..., Any], x: Spec, dtype: DType | None = None) -> DType:
    # NumPy warns when it discards imaginary parts, and the stand-in has none to discard.
    sample = x.stand_in(1) if dtype is None or dtype.kind == "c" else x.stand_in(1).real
    return dtypes.canonical(function(sample, dtype=dtype).dtype)


def _reduce(
    x: Spec, dtype: DType, axis: Ints | None, keepdims: bool, *, needs_elements: bool = False
) -> Spec:
    if x.shape is None:
        return specs.computed(() if axis is None and not keepdims else None, dtype)
    rank = len(x.shape)
    reduced = range(rank) if axis is None else shapes.axis_indices(axis, rank)
    if needs_elements and builtins.any(x.shape[a] == 0 for a in reduced):
        raise InvalidValueError("zero-size array to a reduction operation which has no identity")
    kept = [a for a in range(rank) if keepdims or a not in reduced]
    order = specs.iteration_order(x.shape, x)
    return specs.computed(
        tuple(1 if a in reduced else x.shape[a] for a in kept),
        dtype,
        order and tuple(kept.index(a) for a in order if a in kept),
    )


@op()
def sum(
    x: Spec, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Spec:
    return _reduce(x, _result_dtype(np.sum, x, dtype), axis, keepdims)


@op()
def prod(
    x: Spec, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Spec:
    return _reduce(x, _result_dtype(np.prod, x, dtype), axis, keepdims)


@op()
def mean(
    x: Spec, *, axis: Ints | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Spec:
    return _reduce(x, _result_dtype(np.mean, x, dtype), axis, keepdims)


@op()
def var(
    x: Spec,
    *,
    axis: Ints | None = None,
    dtype: DType | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Spec:
    return _reduce(x, _result_dtype(np.var, x, dtype), axis, keepdims)


@op()
def std(
    x: Spec,
    *,
    axis: Ints | None = None,
    dtype: DType | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Spec:
    return _reduce(x, _result_dtype(np.std, x, dtype), axis, keepdims)


@op()
def min(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    return _reduce(x, x.dtype, axis, keepdims, needs_elements=True)


@op()
def max(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    return _reduce(x, x.dtype, axis, keepdims, needs_elements=True)


@op()
def all(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    return _reduce(x, dtypes.BOOL, axis, keepdims)


@op()
def any(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    return _reduce(x, dtypes.BOOL, axis, keepdims)


def _position(x: Spec, axis: int | None, keepdims: bool) -> Spec:
    axes = None if axis is None else (axis,)
    row_major = specs.dense(x.shape, x.dtype)
    return _reduce(row_major, dtypes.INT64, axes, keepdims, needs_elements=True)


@op()
def argmin(x: Spec, *, axis: int | None = None, keepdims: bool = False) -> Spec:
    return _position(x, axis, keepdims)


@op()
def argmax(x: Spec, *, axis: int | None = None, keepdims: bool = False) -> Spec:
    return _position(x, axis, keepdims)


@op()
def cumsum(x: Spec, *, axis: int | None = None, dtype: DType | None = None) -> Spec:
    """With no axis, the array is flattened first."""
    dtype = _result_dtype(np.cumsum, x, dtype)
    if axis is None or x.shape == ():
        shapes.axis_index(axis or 0, 1)
        whole = shapes.known(x.shape)
        return specs.dense((None if whole is None else math.prod(whole),), dtype)
    if x.shape is not None:
        shapes.axis_index(axis, len(x.shape))
    return specs.dense(x.shape, dtype, specs.iteration_order(x.shape, x))
