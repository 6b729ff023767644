"""Ops that rearrange, join and split arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, indexing, layout, shapes, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._op import op
from teletensor_protocol.ops._traits import Effect, Signals
from teletensor_protocol.specs import Spec

_MAX_OUTPUTS = 1 << 16


def _copy_sizing(result: Spec, x: Spec, *, order: Ints | None = None) -> _sizing.Sizer | None:
    is_row_major = order is None or order == tuple(range(len(order)))
    return _sizing.like_copy(result, x) if is_row_major else None


@op(sizing=_copy_sizing, only_copies=True, signals=Signals.NEVER, takes_any_shape=True)
def copy(x: Spec, *, order: Ints | None = None) -> Spec:
    if order is None or x.shape is None:
        return specs.compacted(x)
    return specs.dense(x.shape, x.dtype, shapes.permutation(order, len(x.shape)))


@op(effect=Effect.DENSE_VIEW, takes_any_shape=lambda attrs: set(attrs["shape"]) - {1} == {-1})
def reshape(x: Spec, *, shape: Ints) -> Spec:
    return specs.dense(shapes.reshaped(x.shape, shape), x.dtype)


@op(reference=lambda x, like: np.reshape(x, np.shape(like)).copy(), accepts=dtypes.ANY_KIND)
def reshape_like(x: Spec, like: Spec) -> Spec:
    """For a shape that is not known until the op runs."""
    if (shape := shapes.known(like.shape)) is not None:
        shapes.reshaped(x.shape, shape)
    return specs.dense(like.shape, x.dtype)


def _sum_like(x: Any, like: Any) -> Any:
    x, like = np.asarray(x), np.asarray(like)
    whole = np.broadcast_shapes(x.shape, like.shape)
    spread = np.broadcast_to(x if like.dtype.kind == "c" else x.real, whole)
    total = spread.sum(shapes.broadcast_axes(like.shape, whole), np.result_type(spread, np.float32))
    return np.array(total, like.dtype, order="C").reshape(like.shape)


@op(reference=_sum_like)
def sum_like(x: Spec, like: Spec) -> Spec:
    """x with the shape and dtype of `like`, summed over the axes that `like` is broadcast along."""
    shapes.broadcast(x.shape, like.shape)
    return specs.dense(like.shape, like.dtype)


@op(effect=Effect.VIEW, takes_any_shape=True)
def permute_dims(x: Spec, *, axes: Ints | None = None) -> Spec:
    """With no axes, they are reversed."""
    if x.shape is None:
        return specs.dense(None if axes is None else (None,) * len(axes), x.dtype)
    rank = len(x.shape)
    axes = tuple(reversed(range(rank))) if axes is None else shapes.permutation(axes, rank)
    strides = x.strides and tuple(x.strides[axis] for axis in axes)
    return Spec(tuple(x.shape[axis] for axis in axes), x.dtype, strides)


@op(effect=Effect.VIEW)
def broadcast_to(x: Spec, *, shape: Ints) -> Spec:
    result = specs.dense(shape, x.dtype)
    shapes.check_broadcast_to(x.shape, shape)
    if x.strides is None:
        return result
    kept = [0 if n == 1 else stride for n, stride in zip(x.shape, x.strides, strict=True)]
    return result._replace(strides=(*[0] * (len(shape) - len(kept)), *kept))


@op(
    effect=Effect.VIEW,
    takes_any_shape=lambda attrs: not any(t.lstrip("-").isdigit() for t in attrs["index"]),
)
def getitem(x: Spec, *, index: Strings) -> Spec:
    """Each term is spelt as in Python: "2", "1::2", "None" or "..."."""
    terms = indexing.from_text(index)
    if x.shape is None:
        return x
    _, shape, strides = indexing.select(x.shape, x.strides or (0,) * len(x.shape), terms)
    return specs.dense(shape, x.dtype) if x.strides is None else Spec(shape, x.dtype, strides)


@op(effect=Effect.VIEW)
def unstack(x: Spec, *, axis: int = 0) -> list[Spec]:
    count = None if x.shape is None else x.shape[shapes.axis_index(axis, len(x.shape))]
    if count is None:
        raise InvalidValueError(f"the length of axis {axis} must be known")
    if count > _MAX_OUTPUTS:
        raise LimitError(f"an op has at most {_MAX_OUTPUTS} outputs, not {count}")
    index = (":",) * (axis % len(x.shape)) + ("0",)
    return getitem.infer([x], (("index", index),)) * count if count else []


def _join(arrays: Sequence[Spec], axis: int) -> Spec:
    if not arrays:
        raise InvalidValueError("need at least one array")
    given = {x.dtype for x in arrays}
    dtype = np.result_type(*given)
    if dtypes.is_time(dtype):  # dates and durations have a common dtype, but no cast to it
        dtype = dtypes.canonical(np.concatenate([np.empty(0, x) for x in given]).dtype)
    if any(x.shape is None for x in arrays):
        return specs.dense(None, dtype)
    rank = len(arrays[0].shape)
    if rank == 0:
        raise InvalidValueError("zero-dimensional arrays cannot be concatenated")
    axis = shapes.axis_index(axis, rank)
    if any(len(x.shape) != rank for x in arrays):
        raise InvalidValueError("all the input arrays must have the same number of dimensions")
    shape = []
    for position, sizes in enumerate(zip(*(x.shape for x in arrays), strict=True)):
        fixed = sorted(set(sizes) - {None})
        if position == axis:
            shape.append(None if None in sizes else sum(sizes))
        elif len(fixed) > 1:
            raise InvalidValueError(
                f"the inputs must match along axis {position}, but have sizes {fixed[0]} "
                f"and {fixed[1]}"
            )
        else:
            shape.append(fixed[0] if fixed else None)
    if any(x.strides is None for x in arrays):
        return specs.dense(tuple(shape), dtype)
    layouts = list({(x.shape, x.strides) for x in arrays})
    return specs.dense(tuple(shape), dtype, layout.concatenation_order(rank, layouts))


@op(signals=Signals.NEVER, accepts=dtypes.ANY_KIND)
def concat(*arrays: Spec, axis: int = 0) -> Spec:
    return _join(arrays, axis)


@op(signals=Signals.NEVER, accepts=dtypes.ANY_KIND)
def stack(*arrays: Spec, axis: int = 0) -> Spec:
    ranked = [x for x in arrays if x.shape is not None]
    if not all(shapes.compatible(x.shape, ranked[0].shape) for x in ranked):
        raise InvalidValueError("all the input arrays must have the same shape")
    if ranked:
        axis = shapes.axis_index(axis, len(ranked[0].shape) + 1)
    index = (("index", (":",) * (axis if ranked else 0) + ("None",)),)
    expanded = {x: getitem.infer([x], index)[0] for x in set(arrays)}
    return _join([expanded[x] for x in arrays], axis)
