"""Ops that make arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._mirror import mirror, ranked
from teletensor_protocol.ops._op import op
from teletensor_protocol.ops._traits import Signals, can_raise
from teletensor_protocol.specs import Spec


def _new(shape: Ints, dtype: DType, order: Ints | None) -> Spec:
    return specs.dense(shape, dtype, order and shapes.permutation(order, len(shape)))


@op(signals=Signals.NEVER)
def constant(*, value: Array) -> Spec:
    return specs.spec_of(value, value.dtype)


@op(signals=Signals.NEVER, only_copies=True)
def zeros(*, shape: Ints, dtype: DType = dtypes.FLOAT64, order: Ints | None = None) -> Spec:
    return _new(shape, dtype, order)


@op(signals=Signals.NEVER, only_copies=True, kernel=np.ones)
def ones(*, shape: Ints, dtype: DType = dtypes.FLOAT64) -> Spec:
    return specs.dense(shape, dtype)


@op(probe=lambda fill, dtype=None, **_: np.full((0,), fill, dtype), only_copies=True)
def full(
    fill_value: Spec, *, shape: Ints, dtype: DType | None = None, order: Ints | None = None
) -> Spec:
    shapes.check_broadcast_to(fill_value.shape, shape)
    return _new(shape, fill_value.dtype if dtype is None else dtype, order)


@op(
    probe=lambda like, fill, dtype=None: np.full(
        (0,), fill, like.dtype if dtype is None else dtype
    ),
    takes_any_shape=True,
    kernel=np.full_like,
    accepts=dtypes.ANY_KIND,
)
def full_like(x: Spec, fill_value: Spec, *, dtype: DType | None = None) -> Spec:
    """For an x whose shape depends on data."""
    if x.form == specs.PYTHON_SCALAR:
        raise InvalidTypeError("x must be a tensor")
    shapes.check_broadcast_to(fill_value.shape, x.shape)
    return specs.dense(x.shape, x.dtype if dtype is None else dtype, x.order)


@op()
def arange(
    *, start: Scalar = 0, stop: Scalar, step: Scalar = 1, dtype: DType | None = None
) -> Spec:
    if isinstance(start, complex) or isinstance(stop, complex) or isinstance(step, complex):
        raise InvalidTypeError("complex bounds are not supported")
    steps = (stop - start) / step
    if not math.isfinite(steps):
        raise InvalidValueError(f"cannot compute the length from {start} to {stop} by {step}")
    # A quotient that underflows to +0.0 still spans one step.
    size = (
        max(math.ceil(steps), 0) if steps else int(stop != start and (stop > start) == (step > 0))
    )
    if dtype is None:
        dtype = dtypes.canonical(np.result_type(np.int64, *map(np.asarray, (start, stop, step))))
    if dtype.kind == "b" and size > 2:
        raise InvalidTypeError("a range of bools has at most two elements")
    np.array([start, start + step][:size], dtype)  # NumPy refuses these two if they overflow
    return specs.dense((size,), dtype)


def _spaced(function: Callable[..., Any], *ends: Spec, num: int, axis: int, **options: Any) -> Spec:
    batch = shapes.broadcast(*(x.shape for x in ends)) or ()
    axis = shapes.axis_index(axis, len(batch) + 1)
    shape = (*batch[:axis], num, *batch[axis:])
    return mirror(function, *ends, num=min(num, 2), axis=axis, shapes=[shape], **options)[0]


@ranked(np.linspace)
def linspace(
    start: Spec,
    stop: Spec,
    *,
    num: int,
    endpoint: bool = True,
    dtype: DType | None = None,
    axis: int = 0,
) -> Spec:
    return _spaced(np.linspace, start, stop, num=num, axis=axis, dtype=dtype)


@ranked(np.geomspace, raises=can_raise(InvalidValueError))
def geomspace(
    start: Spec,
    stop: Spec,
    *,
    num: int,
    endpoint: bool = True,
    dtype: DType | None = None,
    axis: int = 0,
) -> Spec:
    return _spaced(np.geomspace, start, stop, num=num, axis=axis, dtype=dtype)


@op(signals=Signals.NEVER)
def eye(
    *, n_rows: int, n_cols: int | None = None, k: int = 0, dtype: DType = dtypes.FLOAT64
) -> Spec:
    return specs.dense((n_rows, n_rows if n_cols is None else n_cols), dtype)
