"""Functions that rearrange and join arrays. They give views exactly where NumPy does."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array import orders
from teletensor._array.creation import Input, ShapeLike, as_handle, as_handles, asarray, ones_along
from teletensor._array.orders import is_column_major
from teletensor._array.outputs import into, one_or_tuple
from teletensor._array.table import implements, register
from teletensor._core.attributes import bind
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._workarounds import libraries
from teletensor_protocol import layout, shapes, specs
from teletensor_protocol.attributes import as_int, as_ints
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.ops import Attrs
from teletensor_protocol.ops import manipulation as ops

AxisLike: TypeAlias = int | Sequence[int]
_ALL = slice(None)
_BACKWARDS = slice(None, None, -1)
_NUMBERS = (int, float, complex)


def chosen_axes(x: TensorHandle, axis: AxisLike | None) -> Sequence[int]:
    """Those that `axis` names, counted from the first, or with None all of them."""
    return range(x.ndim) if axis is None else shapes.axis_indices(as_ints(axis), x.ndim)


def in_order(x: TensorHandle, order: str | None) -> TensorHandle:
    """A view whose row-major order is that order of x."""
    if order in ("K", "k"):
        spec = views.window_of(x).spec
        return permute_dims(x, specs.iteration_order(spec.shape, spec))
    return x.T if is_column_major(order, x) else x


@implements
def shape(a: Any) -> tuple[int, ...]:
    return as_handle(a).shape


@implements
def ndim(a: Any) -> int:
    return as_handle(a).ndim


@implements
def size(a: Input, axis: Any = None) -> Any:
    """A handle, if a dimension is unknown until the function is called."""
    a = as_handle(a)
    axes = chosen_axes(a, axis)
    return math.prod(ones_along(a, i).sum() if a.shape[i] is None else a.shape[i] for i in axes)


def reshape(
    x: Input, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None
) -> TensorHandle:
    """x with another shape, in which -1 stands for what is left. A view where one is possible."""
    x = as_handle(x)
    if order != "C" and is_column_major(order, x):
        with translating("reshape"):
            backwards = as_ints(shape)[::-1]
        return reshape(x.T, backwards, copy=copy).T
    if not views.is_placed(x):
        if copy:
            return apply_all(ops.reshape, x, shape=shape)[0]
        if x._view is None and x._spec.shape == (None,):  # such an array has no gaps
            return views.view_by(ops.reshape, x, shape=shape)
        if not views.infer_shape(x):
            return views.snapshot_by(ops.reshape, x, shape=shape)
    spec = x._spec
    dims = _new_shape(spec, shape)
    if not dims and views.is_scalar(x):
        return x
    strides = None if copy else layout.reshaped_strides(spec.shape, spec.strides, dims)
    if strides is not None:
        return views.view(x, dims, strides)
    if copy is False:
        raise InvalidValueError(f"reshape: cannot give shape {dims} without a copy")
    return views.view(orders.copy(x, "C"), dims, layout.dense_strides(dims))


def _new_shape(spec: specs.Spec, shape: Any) -> layout.Ints:
    """The op's rule is asked only about a shape that does not plainly fit, since it is slow."""
    dims = (shape,) if type(shape) is int else shape
    if type(dims) is tuple and len(dims) <= shapes.MAX_RANK and (size := math.prod(spec.shape)):
        given, free = 1, []
        for axis, n in enumerate(dims):
            if type(n) is not int or not n:
                break
            if n < 0:
                free.append(axis)
            else:
                given *= n
        else:
            if not free and given == size:
                return dims
            if len(free) == 1 and not size % given:
                return (*dims[: free[0]], size // given, *dims[free[0] + 1 :])
    result: layout.Ints = views.result_of(
        ops.reshape, spec, ops.reshape.bind({"shape": shape})
    ).shape
    return result


@implements
def numpy_reshape(
    a: Input, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> TensorHandle:
    return reshape(a, newshape if shape is None else shape, order, copy=copy)


@implements
def ravel(a: Input, order: str = "C") -> TensorHandle:
    """Unlike `reshape`, it copies anything that has gaps."""
    x = in_order(as_handle(a), order)
    has_gaps = x._spec.is_known and not x.flags.c_contiguous
    return reshape(x, -1, copy=has_gaps or None)


def flat(x: Input, *beside: Any) -> TensorHandle:
    """x as one dimension, for reading only. It never waits for a shape."""
    x = x if isinstance(x, TensorHandle) else as_handle(x, *beside)
    if len(x._spec.shape or ()) == 1:
        return x
    return reshape(x, -1, copy=None if views.is_placed(x) else True)


def permute_dims(a: Input, axes: Sequence[int] | None = None) -> TensorHandle:
    """A view with the axes in the given order, or reversed."""
    a = as_handle(a)
    spec = a._spec
    if not spec.shape or not views.is_placed(a):
        return views.view_by(ops.permute_dims, a, axes=axes)
    if axes is None:
        return views.view(a, spec.shape[::-1], spec.strides[::-1])
    order = _permutation(bind(ops.permute_dims, {"axes": axes}), len(spec.shape))
    return views.view(
        a, tuple(map(spec.shape.__getitem__, order)), tuple(map(spec.strides.__getitem__, order))
    )


register("transpose", permute_dims)


@functools.lru_cache(maxsize=256)
def _permutation(attrs: Attrs, rank: int) -> layout.Ints:
    with translating("permute_dims"):
        return shapes.permutation(dict(attrs)["axes"], rank)


@implements
def matrix_transpose(x: Input, /) -> TensorHandle:
    """A view with the last two axes swapped."""
    x = as_handle(x)
    if (rank := x.ndim) < 2:
        raise InvalidValueError(f"matrix_transpose: needs 2 dimensions or more, not {rank}")
    return permute_dims(x, (*range(rank - 2), rank - 1, rank - 2))


@implements
def swapaxes(a: Input, axis1: int, axis2: int) -> TensorHandle:
    x = as_handle(a)
    axes = list(range(x.ndim))
    with translating("swapaxes"):
        first, second = (shapes.axis_index(as_int(axis), x.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return permute_dims(x, tuple(axes))


@implements
def moveaxis(a: Input, source: AxisLike, destination: AxisLike) -> TensorHandle:
    """A view with the `source` axes moved to `destination`, and the rest in their order."""
    x = as_handle(a)
    with translating("moveaxis"):
        moved, positions = (shapes.axis_indices(as_ints(a), x.ndim) for a in (source, destination))
        if len(moved) != len(positions):
            raise InvalidValueError("source and destination must have the same number of axes")
    rest = (axis for axis in range(x.ndim) if axis not in moved)
    moved_to = dict(zip(positions, moved, strict=True))
    return permute_dims(x, [moved_to[i] if i in moved_to else next(rest) for i in range(x.ndim)])


@implements
def expand_dims(a: Input, axis: AxisLike = 0) -> TensorHandle:
    """A view with new axes of length 1 at the given positions."""
    x = as_handle(a)
    with translating("expand_dims"):
        rank = x.ndim + len(as_ints(axis))
        new = shapes.axis_indices(as_ints(axis), rank)
    return x[(*(None if i in new else _ALL for i in range(rank)), ...)]


@implements
def squeeze(a: Input, axis: AxisLike | None = None) -> TensorHandle:
    """A view without the given axes of length 1, or without all of them."""
    x = as_handle(a)
    with translating("squeeze"):
        if axis is None and shapes.known(x.shape) is None:
            raise InvalidValueError(f"name the axes, since the shape {x.shape} is not fully known")
        if x.ndim == 0 and axis in (0, -1):
            return x
        ones = [i for i, n in enumerate(x.shape) if n == 1]
        gone = ones if axis is None else shapes.axis_indices(as_ints(axis), x.ndim)
        if not set(gone) <= set(ones):
            raise InvalidValueError(f"axis {axis} of shape {x.shape} does not have length 1")
    return x if views.is_scalar(x) else x[(*(0 if i in gone else _ALL for i in range(x.ndim)), ...)]


@implements
def flip(m: Input, axis: AxisLike | None = None) -> TensorHandle:
    """A view with the given axes, or all of them, running backwards."""
    x = as_handle(m)
    rank = x.ndim
    if axis is None:
        return x[_BACKWARDS if rank == 1 else (_BACKWARDS,) * rank]
    if type(axis) is int and -rank <= axis < rank:
        return x[(_ALL,) * (axis % rank) + (_BACKWARDS,)]
    with translating("flip"):
        flipped = chosen_axes(x, axis)
    return x[tuple(_BACKWARDS if i in flipped else _ALL for i in range(rank))]


@implements
def flipud(m: Input) -> TensorHandle:
    return flip(m, 0)


@implements
def fliplr(m: Input) -> TensorHandle:
    return flip(m, 1)


def with_rank(x: TensorHandle, least: int) -> TensorHandle:
    """x, or a view of it with axes of length 1 added."""
    rank = x.ndim
    if rank >= least:
        return x
    if least == 3 and rank:  # a row or a matrix gains its depth at the end
        return x[None, :, None] if rank == 1 else x[:, :, None]
    return x[(None,) * (least - rank)]


def _at_least(rank: int, arrays: tuple[Input, ...]) -> Any:
    results: list[Any] = [with_rank(x, rank) for x in as_handles(*arrays)]
    if libraries.is_from_a_solver():  # which takes this for a conversion
        results = [x.resolve() for x in results]
    return one_or_tuple(results)


@implements
def atleast_1d(*arys: Input) -> Any:
    return _at_least(1, arys)


@implements
def atleast_2d(*arys: Input) -> Any:
    return _at_least(2, arys)


@implements
def atleast_3d(*arys: Input) -> Any:
    return _at_least(3, arys)


@implements
def broadcast_to(array: Input, shape: ShapeLike, subok: bool = False) -> TensorHandle:
    """A read-only view that repeats the array to fill `shape`."""
    result = views.view_by(ops.broadcast_to, asarray(array), shape=shape)
    return views.read_only(result, "it is a broadcast view")


def broadcast_shapes(*shapes_: ShapeLike) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    with translating("broadcast_shapes"):
        for shape in shapes_:
            shapes.check(as_ints(shape))
        return shapes.known(shapes.broadcast(*map(as_ints, shapes_))) or ()


@implements
def broadcast_arrays(*arrays: Input, subok: bool = False) -> tuple[TensorHandle, ...]:
    """Views of the arrays, all of one shape."""
    handles = as_handles(*arrays)
    shape = broadcast_shapes(*(x.shape for x in handles))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in handles)


def _with_weak_numbers(parts: Any) -> Any:
    """A Python number takes the arrays' dtype, as it does in a ufunc."""
    if not any(type(x) in _NUMBERS for x in parts):
        return parts
    pairs = zip(parts, as_handles(*parts), strict=True)
    kinds = [x if type(x) in _NUMBERS else handle.dtype for x, handle in pairs]
    return [
        np.asarray(x).astype(np.result_type(*kinds)) if type(x) in _NUMBERS else x for x in parts
    ]


def _cast_all(parts: Sequence[Any], out: Any, dtype: Any, casting: Any) -> Sequence[Any]:
    if out is not None and dtype is not None:
        raise InvalidTypeError("only one of `out` and `dtype` can be given")
    dtype = dtype if out is None else out.dtype
    if dtype is None and casting not in ("no", "equiv"):
        return parts
    handles = as_handles(*parts)
    dtype = np.result_type(*handles) if dtype is None else dtype
    return [x.astype(dtype, "K", casting, copy=False) for x in handles]


def concat(
    arrays: Iterable[Input],
    /,
    axis: int | None = 0,
    out: TensorHandle | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> TensorHandle:
    """The arrays joined along an axis that they have. With `axis=None` they are flattened."""
    parts = list(members(arrays))
    if axis is None:
        parts = _with_weak_numbers(parts) if dtype is None and out is None else parts
        parts = [flat(x) for x in as_handles(*parts)]
    return into(out, apply(ops.concat, *_cast_all(parts, out, dtype, casting), axis=axis))


register("concatenate", concat)


@implements
def stack(
    arrays: Iterable[Input],
    axis: int = 0,
    out: TensorHandle | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> TensorHandle:
    """The arrays joined along a new axis."""
    parts = _cast_all(list(members(arrays)), out, dtype, casting)
    return into(out, apply(ops.stack, *parts, axis=axis))


@implements
def unstack(x: Input, /, *, axis: int = 0) -> tuple[TensorHandle, ...]:
    """The slices of x along an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple(moved[i] for i in range(len(moved)))


def members(arrays: Any) -> Any:
    """A handle that is given for a sequence of arrays stands for its rows."""
    return unstack(arrays) if isinstance(arrays, TensorHandle) else arrays
